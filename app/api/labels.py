"""Routes for labels."""

from fastapi import APIRouter

from app.api.dependencies import Body, Reply, ThePaging, TheService, needs
from app.operations import labels
from app.operations.keys import Scope
from app.operations.text import clean_label
from app.store.queries import Page

router = APIRouter(prefix="/v1/classifiers/{name}/labels", tags=["labels"], dependencies=needs(Scope.CURATE))


class Label(Reply):
    id: str
    name: str
    sample_count: int


class Renaming(Body):
    name: str


@router.get("")
def list_labels(name: str, service: TheService, paging: ThePaging) -> Page[Label]:
    return labels.list_labels(service.store, name, paging).map(Label.model_validate)


@router.patch("/{id}")
def rename_label(name: str, id: str, body: Renaming, service: TheService) -> Label:
    new_name = clean_label(body.name, service.settings.max_label_characters)
    return Label.model_validate(labels.rename_label(service.store, name, id, new_name))


@router.delete("/{id}", status_code=204)
def delete_label(name: str, id: str, service: TheService) -> None:
    labels.delete_label(service.store, name, id)
