"""Taking stored deliveries to their webhooks, until each arrives or is given up. Every server does this."""

import json
import logging
import threading
from datetime import timedelta

import sqlalchemy as sa

from app.errors import StoreUnavailable
from app.store.database import Store
from app.store.reports import label_names, spell_out
from app.store.tables import Row, classifiers, deliveries, now, webhooks
from app.webhooks.sending import TIMEOUT_SECONDS, send

RETRY_SECONDS = (5, 60, 300, 1800, 7200, 18_000, 36_000, 36_000)  # in all, a day and a few hours
# A delivery is put off by this much while it is being sent, so it goes out again if its server is killed meanwhile.
CLAIM = timedelta(seconds=2 * TIMEOUT_SECONDS)
KEPT_DELIVERIES = 100  # of those that have ended, for each webhook

log = logging.getLogger(__name__)


class Courier:
    """Each webhook with something due gets a thread, so one that is slow holds up no other."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._threads: dict[str, threading.Thread] = {}  # by webhook id

    def dispatch(self) -> None:
        with self._store.read() as connection:
            due = connection.scalars(sa.select(deliveries.c.webhook_id).where(deliveries.c.due_at <= now()).distinct())
            webhook_ids = due.all()
        self._threads = {id: thread for id, thread in self._threads.items() if thread.is_alive()}
        for webhook_id in set(webhook_ids) - self._threads.keys():
            self._threads[webhook_id] = threading.Thread(target=self._serve, args=[webhook_id], daemon=True)
            self._threads[webhook_id].start()

    def _serve(self, webhook_id: str) -> None:
        due = sa.select(deliveries.c.id).where(deliveries.c.webhook_id == webhook_id).order_by(deliveries.c.id)
        try:
            while True:
                with self._store.write() as connection:
                    if (delivery_id := connection.scalar(due.where(deliveries.c.due_at <= now()).limit(1))) is None:
                        return
                    connection.execute(_changing(delivery_id).values(due_at=now() + CLAIM))
                attempt(self._store, delivery_id)
        except StoreUnavailable as error:
            log.warning("Could not send the deliveries of webhook %s. %s", webhook_id, error)


def _changing(delivery_id: str) -> sa.Update:
    return deliveries.update().where(deliveries.c.id == delivery_id)


def attempt(store: Store, delivery_id: str) -> None:
    """Send a delivery once, and store what came of it. One that was not due, such as a trial, is not tried again."""
    query = sa.select(deliveries, webhooks.c.url, webhooks.c.secret, classifiers.c.name.label("classifier"))
    query = query.select_from(deliveries.join(webhooks).outerjoin(classifiers)).where(deliveries.c.id == delivery_id)
    with store.read() as connection:
        if (delivery := connection.execute(query).first()) is None:
            return
        body = _body(connection, delivery)
    result = send(delivery.url, delivery.secret, delivery.id, body)
    has_ended = result.has_arrived or delivery.due_at is None or delivery.attempts >= len(RETRY_SECONDS)
    due_at = None if has_ended else now() + timedelta(seconds=RETRY_SECONDS[delivery.attempts])
    if not result.has_arrived:
        log.warning("Webhook %s did not get %s. %s", delivery.webhook_id, delivery.type, result.outcome)
    ended = sa.select(deliveries.c.id).where(
        deliveries.c.webhook_id == delivery.webhook_id, deliveries.c.due_at.is_(None)
    )
    excess = ended.order_by(deliveries.c.id.desc()).offset(KEPT_DELIVERIES).correlate(None)
    with store.write() as connection:
        connection.execute(
            _changing(delivery_id).values(attempts=delivery.attempts + 1, due_at=due_at, **result._asdict())
        )
        connection.execute(deliveries.delete().where(deliveries.c.id.in_(excess)))


def _body(connection: sa.Connection, delivery: Row) -> bytes:
    data = {"classifier": delivery.classifier} | delivery.data
    if reason := data.get("reason"):
        data["reason"] = spell_out(reason, label_names(connection, delivery.classifier_id))
    return json.dumps({"type": delivery.type, "timestamp": delivery.created_at.isoformat(), "data": data}).encode()
