"""Routes for nights."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query

from app.api.dependencies import Reply, TheCaller, ThePaging, TheService, needs
from app.operations import classifiers, nights
from app.operations.keys import Scope
from app.operations.nights import NightRequest
from app.operations.outlook import Outlook, outlook
from app.service import Service
from app.store.queries import Page
from app.store.tables import NightState, Row

router = APIRouter(prefix="/v1/admin", tags=["nights"], dependencies=needs(Scope.ADMIN))


class Night(Reply):
    id: str
    classifier: str
    state: NightState
    method: str
    progress: float
    version: int | None
    reason: str | None
    report: dict[str, Any] | None
    due_at: datetime | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


def _reply(service: Service, night: dict[str, Any], classifier: Row) -> Night:
    fields = night | {"classifier": classifier.name}
    # A client that reads "promoted" expects the next answer to come from the new version.
    if night["version"] == classifier.active_version and service.registry.is_swapping(classifier):
        fields |= {"state": NightState.RUNNING, "finished_at": None}
    return Night.model_validate(fields)


@router.post("/classifiers/{name}/nights", status_code=202)
def start_night(name: str, service: TheService, body: NightRequest | None = None) -> Night:
    night, classifier = classifiers.start_night(service.store, name, body or NightRequest())
    return _reply(service, night._asdict(), classifier)


@router.get("/classifiers/{name}/nights")
def list_nights(
    name: str,
    service: TheService,
    paging: ThePaging,
    skipped: Annotated[bool, Query(description="With false, those are left out.")] = True,
) -> Page[Night]:
    page, classifier = nights.list_nights(service.store, name, paging, with_skipped=skipped)
    return page.map(lambda night: _reply(service, night, classifier))


@router.get("/classifiers/{name}/readiness")
def get_readiness(name: str, service: TheService) -> Outlook:
    return outlook(service.store, name)


@router.get("/nights/{id}")
def get_night(id: str, service: TheService, caller: TheCaller) -> Night:
    night, classifier = nights.get_night(service.store, id)
    caller.require(Scope.ADMIN, classifier.name)
    return _reply(service, night, classifier)


@router.delete("/nights/{id}")
def cancel_night(id: str, service: TheService, caller: TheCaller) -> Night:
    get_night(id, service, caller)
    nights.cancel_night(service.store, id)
    return get_night(id, service, caller)
