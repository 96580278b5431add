"""Events for webhooks. Each is stored by the transaction that causes it, so none is lost and none is untrue."""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from app.store.queries import reread_classifier
from app.store.tables import deliveries, nights, now, webhooks


class Event(StrEnum):
    NIGHT_PROMOTED = "night.promoted"
    NIGHT_REJECTED = "night.rejected"
    NIGHT_AWAITING_APPROVAL = "night.awaiting_approval"
    NIGHT_FAILED = "night.failed"
    DRIFT_DETECTED = "drift.detected"


def announce(connection: sa.Connection, classifier_id: str, event: Event, data: dict[str, Any]) -> None:
    name = reread_classifier(connection, classifier_id).name
    for webhook in connection.execute(webhooks.select()).all():
        is_wanted = webhook.events is None or event in webhook.events
        if is_wanted and (webhook.classifiers is None or name in webhook.classifiers):
            delivery = {"webhook_id": webhook.id, "classifier_id": classifier_id, "type": event, "data": data}
            connection.execute(deliveries.insert().values(due_at=now(), **delivery))


def announce_night(connection: sa.Connection, night_id: str) -> None:
    """Announce the state that a night has just reached, if that is an event."""
    night = connection.execute(nights.select().where(nights.c.id == night_id)).one()
    if (name := f"night.{night.state}") in Event:
        data = {"night_id": night.id, "version": night.version, "reason": night.reason}
        announce(connection, night.classifier_id, Event(name), data)
