"""Routes for labels."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from app.api.dependencies import Body, ExpectedCount, Reply, ThePaging, TheService, needs
from app.operations import labels
from app.operations.classifiers import Strictness
from app.operations.keys import Scope
from app.operations.text import clean_label
from app.store.queries import Page

router = APIRouter(prefix="/v1/classifiers/{name}/labels", tags=["labels"], dependencies=needs(Scope.CURATE))


class Label(Reply):
    id: str
    name: str
    sample_count: int
    test_count: int = Field(description="How many of its samples are test samples.")
    strictness: float | None
    archived: bool


class LabelChanges(Body):
    name: str = Field("", description="The name of another label merges this one into it.")
    strictness: Strictness | None = Field(None, description="With null, the classifier's applies.")
    archived: bool = Field(False, description="An archived label is never answered, and keeps its samples.")


@router.get("")
def list_labels(name: str, service: TheService, paging: ThePaging) -> Page[Label]:
    return labels.list_labels(service.store, name, paging).map(Label.model_validate)


@router.patch("/{id}")
def change_label(
    name: str,
    id: str,
    body: LabelChanges,
    service: TheService,
    merge: Annotated[bool, Query(description="With false, the name of another label is a 409.")] = True,
    expected_count: ExpectedCount = None,
) -> Label:
    changes = body.model_dump(exclude_unset=True)
    if "name" in changes:
        changes["name"] = clean_label(body.name, service.settings.max_label_characters)
    return Label.model_validate(
        labels.change_label(service.store, name, id, changes, may_merge=merge, expected_count=expected_count)
    )


@router.delete("/{id}", status_code=204)
def delete_label(name: str, id: str, service: TheService, expected_count: ExpectedCount = None) -> None:
    labels.delete_label(service.store, name, id, expected_count=expected_count)
