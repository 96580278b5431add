"""Routes for samples."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from app.api.bodies import OPENAPI_BODY, Submissions
from app.api.dependencies import Body, Reply, TheCaller, ThePaging, TheService, needs
from app.api.filters import TheFilter
from app.operations import samples
from app.operations.keys import Scope
from app.operations.teach import OnConflict, Taught, teach
from app.operations.text import clean_label
from app.operations.views import thumbnail
from app.service import Service
from app.store.queries import Page

router = APIRouter(prefix="/v1/classifiers/{name}/samples", tags=["samples"])
IMAGE_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


class TaughtSamples(Reply):
    samples: list[Taught]


class Alias(Reply):
    external_id: str | None
    metadata: dict[str, Any] | None


class Sample(Reply):
    id: str
    label: str | None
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


class Relabelling(Body):
    label: str | None


def _label(service: Service, text: str | None) -> str | None:
    return None if text is None else clean_label(text, service.settings.max_label_characters)


@router.post("", status_code=201, dependencies=needs(Scope.TEACH), openapi_extra=OPENAPI_BODY)
def add_samples(
    name: str, submissions: Submissions, service: TheService, caller: TheCaller, on_conflict: OnConflict = "error"
) -> TaughtSamples:
    if on_conflict == "relabel":
        caller.require(Scope.CURATE)
    may_create = caller.has(Scope.ADMIN)
    return TaughtSamples(samples=teach(service, name, submissions, on_conflict=on_conflict, may_create=may_create))


@router.get("", dependencies=needs(Scope.CURATE))
def list_samples(name: str, service: TheService, which: TheFilter, paging: ThePaging) -> Page[Sample]:
    return samples.list_samples(service.store, name, which, paging).map(Sample.model_validate)


@router.patch("", dependencies=needs(Scope.CURATE))
def relabel_samples(name: str, body: Relabelling, service: TheService, which: TheFilter) -> Count:
    return Count(count=samples.relabel_matching(service.store, name, which, _label(service, body.label)))


@router.delete("", dependencies=needs(Scope.CURATE))
def delete_samples(name: str, service: TheService, which: TheFilter) -> Count:
    return Count(count=samples.delete_matching(service.store, name, which))


@router.get("/{id}", dependencies=needs(Scope.CURATE))
def get_sample(name: str, id: str, service: TheService) -> Sample:
    return Sample.model_validate(samples.get_sample(service.store, name, id))


@router.get("/{id}/image", dependencies=needs(Scope.CURATE), response_class=Response)
def get_image(name: str, id: str, service: TheService) -> Response:
    data, media_type = samples.get_image(service.store, name, id)
    return Response(data, media_type=media_type, headers=IMAGE_HEADERS)


@router.get("/{id}/thumbnail", dependencies=needs(Scope.CURATE), response_class=Response)
def get_thumbnail(name: str, id: str, service: TheService) -> Response:
    return Response(thumbnail(service, name, id), media_type="image/jpeg", headers=IMAGE_HEADERS)


@router.patch("/{id}", dependencies=needs(Scope.CURATE))
def relabel_sample(name: str, id: str, body: Relabelling, service: TheService) -> Sample:
    samples.relabel_each(service.store, name, {id: _label(service, body.label)})
    return get_sample(name, id, service)


@router.delete("/{id}", status_code=204, dependencies=needs(Scope.CURATE))
def delete_sample(name: str, id: str, service: TheService) -> None:
    samples.delete_matching(service.store, name, samples.Filter(ids=[get_sample(name, id, service).id]))
