"""Routes for webhooks."""

from datetime import datetime

from fastapi import APIRouter, Depends
from pydantic import Field

from app.api.dependencies import Body, Reply, ThePaging, TheService, needs, unlimited
from app.api.keys import ClassifierNames
from app.operations import webhooks
from app.operations.keys import Scope
from app.store.events import Event
from app.store.queries import Page

router = APIRouter(
    prefix="/v1/admin/webhooks", tags=["webhooks"], dependencies=[*needs(Scope.ADMIN), Depends(unlimited)]
)


class NewWebhook(Body):
    url: str = Field(max_length=2000)
    events: list[Event] | None = Field(None, min_length=1, description="By default, all.")
    classifiers: ClassifierNames = None


class Webhook(Reply):
    id: str
    url: str
    events: list[str] | None
    classifiers: list[str] | None
    created_at: datetime


class CreatedWebhook(Webhook):
    secret: str


class Delivery(Reply):
    id: str
    type: str
    classifier: str | None
    has_arrived: bool
    attempts: int
    outcome: str | None = Field(description="Of the last attempt.")
    due_at: datetime | None = Field(description="When it is tried next; null once it has arrived or was given up.")
    created_at: datetime


@router.post("", status_code=201)
def create_webhook(body: NewWebhook, service: TheService) -> CreatedWebhook:
    return CreatedWebhook.model_validate(
        webhooks.create_webhook(service.store, body.url, body.events, body.classifiers)
    )


@router.get("")
def list_webhooks(service: TheService, paging: ThePaging) -> Page[Webhook]:
    return webhooks.list_webhooks(service.store, paging).map(Webhook.model_validate)


@router.delete("/{id}", status_code=204)
def delete_webhook(id: str, service: TheService) -> None:
    webhooks.delete_webhook(service.store, id)


@router.get("/{id}/deliveries")
def list_deliveries(id: str, service: TheService, paging: ThePaging) -> Page[Delivery]:
    return webhooks.list_deliveries(service.store, id, paging).map(Delivery.model_validate)


@router.post("/{id}/trial")
def send_trial(id: str, service: TheService) -> Delivery:
    return Delivery.model_validate(webhooks.send_trial(service.store, id))
