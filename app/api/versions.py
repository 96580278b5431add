"""Routes for versions."""

from datetime import datetime
from enum import IntEnum
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response

from app.api.dependencies import Reply, ThePaging, TheService, needs
from app.operations import versions, views
from app.operations.export import export_version
from app.operations.keys import Scope
from app.store.queries import Page

router = APIRouter(prefix="/v1/admin/classifiers/{name}/versions", tags=["versions"], dependencies=needs(Scope.ADMIN))
Number = Annotated[int, Path(ge=0, lt=2**31)]


class Bits(IntEnum):
    """Of each weight in the file."""

    BYTES = 8
    FLOATS = 32


class Version(Reply):
    number: int
    active: bool
    backbone: str
    crop: list[float] | None
    night_id: str | None
    must_forget: bool
    reason: str | None
    report: dict[str, Any] | None
    created_at: datetime
    activated_at: datetime | None


@router.get("")
def list_versions(name: str, service: TheService, paging: ThePaging) -> Page[Version]:
    return versions.list_versions(service.store, name, paging).map(Version.model_validate)


@router.post("/{number}/activate")
def activate_version(
    name: str,
    number: Number,
    service: TheService,
    expected_active: Annotated[
        int | None, Query(description="If another is active, do nothing and answer 409.")
    ] = None,
    cancel_night: Annotated[bool, Query(description="With false, a running night is a 409.")] = True,
) -> Version:
    activated = versions.activate(service, name, number, expected_active=expected_active, may_cancel=cancel_night)
    return Version.model_validate(activated)


@router.delete("/{number}", status_code=204)
def delete_version(name: str, number: Number, service: TheService) -> None:
    versions.delete_version(service.store, name, number)


@router.get("/{number}/onnx", response_class=Response)
def export_as_onnx(name: str, number: Number, service: TheService, bits: Bits = Bits.FLOATS) -> Response:
    file = export_version(service, name, number, in_8_bits=bits == Bits.BYTES)
    return Response(file, media_type="application/octet-stream")


@router.get("/{number}/map")
def get_map(name: str, number: Number, service: TheService) -> Page[views.Point]:
    return Page(views.sample_map(service.store, name, number), None)


@router.get("/{number}/dreams")
def get_dreams(name: str, number: Number, service: TheService) -> Page[views.Dream]:
    return Page(views.dreams(service.store, name, number), None)
