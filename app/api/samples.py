"""Routes for samples."""

from dataclasses import asdict, replace
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from app.api.bodies import OPENAPI_BODY, Submissions
from app.api.dependencies import Body, ExpectedCount, Reply, TheCaller, ThePaging, TheService, needs
from app.api.filters import TheFilter
from app.errors import BadInput
from app.operations import samples
from app.operations.forgetting import forget_matching
from app.operations.keys import Scope
from app.operations.submissions import Split
from app.operations.teach import OnConflict, Taught, teach
from app.operations.text import clean_label
from app.operations.views import THUMBNAIL_SIZE, thumbnail
from app.service import Service
from app.store.queries import Page

router = APIRouter(prefix="/v1/classifiers/{name}/samples", tags=["samples"])
PictureSize = Annotated[int, Query(ge=16, le=2048, description="The pixels along its longer side.")]
IMAGE_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


class TaughtSamples(Reply):
    samples: list[Taught]


class Alias(Reply):
    external_id: str | None
    metadata: dict[str, Any] | None


class Sample(Reply):
    id: str
    label: str | None
    split: Split
    external_id: str | None
    metadata: dict[str, Any] | None
    also_sent_as: list[Alias] = Field(description="The other external ids and metadata that this image came with.")
    media_type: str
    has_image: bool
    captured: bool
    held_out: bool | None
    created_at: datetime


class Count(Reply):
    count: int


class Deleted(Count):
    night_id: str | None = Field(default=None, description="With `forget`: when this night has ended, it is done.")


class SampleChanges(Body):
    label: str | None = Field(None, description="With null, the label is taken away.")
    split: Split = "train"

    def given(self, service: Service) -> dict[str, Any]:
        if not (changes := self.model_dump(exclude_unset=True)):
            raise BadInput("Send a `label`, a `split` or both.")
        if self.label is not None:
            changes["label"] = clean_label(self.label, service.settings.max_label_characters)
        return changes


@router.post("", status_code=201, dependencies=needs(Scope.TEACH), openapi_extra=OPENAPI_BODY)
def add_samples(
    name: str,
    submissions: Submissions,
    service: TheService,
    caller: TheCaller,
    on_conflict: OnConflict = "error",
    label_id: Annotated[
        str | None, Query(description="In place of `label`: this label, however it is renamed.")
    ] = None,
    create: Annotated[bool, Query(description="With false, a classifier that does not exist is a 404.")] = True,
) -> TaughtSamples:
    if on_conflict == "relabel":
        caller.require(Scope.CURATE)
    may_create = create and label_id is None and caller.has(Scope.ADMIN)
    return TaughtSamples(
        samples=teach(service, name, submissions, on_conflict=on_conflict, may_create=may_create, label_id=label_id)
    )


@router.get("", dependencies=needs(Scope.CURATE))
def list_samples(name: str, service: TheService, which: TheFilter, paging: ThePaging) -> Page[Sample]:
    return samples.list_samples(service.store, name, which, paging).map(Sample.model_validate)


@router.patch("", dependencies=needs(Scope.CURATE))
def change_samples(
    name: str, body: SampleChanges, service: TheService, which: TheFilter, expected_count: ExpectedCount = None
) -> Count:
    which = replace(which, expected_count=expected_count)
    return Count(count=samples.change_matching(service.store, name, which, body.given(service)))


@router.delete("", dependencies=needs(Scope.CURATE), response_model_exclude_unset=True)
def delete_samples(
    name: str,
    service: TheService,
    caller: TheCaller,
    which: TheFilter,
    forget: Annotated[bool, Query(description="Also remove them from the weights, by a rebuild.")] = False,
    expected_count: ExpectedCount = None,
) -> Deleted:
    which = replace(which, expected_count=expected_count)
    if not forget:
        return Deleted(count=samples.delete_matching(service.store, name, which))
    caller.require(Scope.ADMIN)
    return Deleted(**asdict(forget_matching(service, name, which)))


@router.get("/{id}", dependencies=needs(Scope.CURATE))
def get_sample(name: str, id: str, service: TheService) -> Sample:
    return Sample.model_validate(samples.get_sample(service.store, name, id))


@router.get("/{id}/image", dependencies=needs(Scope.CURATE), response_class=Response)
def get_image(name: str, id: str, service: TheService) -> Response:
    data, media_type = samples.get_image(service.store, name, id)
    return Response(data, media_type=media_type, headers=IMAGE_HEADERS)


@router.get("/{id}/thumbnail", dependencies=needs(Scope.CURATE), response_class=Response)
def get_thumbnail(name: str, id: str, service: TheService, size: PictureSize = THUMBNAIL_SIZE) -> Response:
    return Response(thumbnail(service, name, id, size), media_type="image/jpeg", headers=IMAGE_HEADERS)


@router.patch("/{id}", dependencies=needs(Scope.CURATE))
def change_sample(name: str, id: str, body: SampleChanges, service: TheService) -> Sample:
    samples.change_matching(service.store, name, samples.Filter(ids=[id]), body.given(service))
    return get_sample(name, id, service)


@router.delete("/{id}", status_code=204, dependencies=needs(Scope.CURATE))
def delete_sample(name: str, id: str, service: TheService) -> None:
    samples.delete_matching(service.store, name, samples.Filter(ids=[get_sample(name, id, service).id]))
