"""Setting webhooks, trying them, and seeing what was sent."""

from contextlib import suppress

import sqlalchemy as sa

from app.errors import Conflict, NotFound
from app.store.database import Store
from app.store.events import Event
from app.store.queries import Page, Paging, read_page, scrub_later
from app.store.tables import Row, classifiers, deliveries, webhooks
from app.webhooks.addresses import parse_url, resolve
from app.webhooks.courier import attempt
from app.webhooks.sending import new_secret

MOST_WEBHOOKS = 100  # each may take a thread
TRIAL_EVENT = "webhook.trial"


def create_webhook(store: Store, url: str, events: list[Event] | None, names: list[str] | None) -> Row:
    with suppress(OSError):  # a name that cannot be resolved yet is checked at each delivery anyway
        resolve(parse_url(url))
    with store.write() as connection:
        if connection.execute(sa.select(sa.func.count()).select_from(webhooks)).scalar_one() >= MOST_WEBHOOKS:
            raise Conflict(f"There are {MOST_WEBHOOKS} webhooks, which is the limit. Delete one first.")
        added = webhooks.insert().values(url=url, secret=new_secret(), events=events, classifiers=names)
        return connection.execute(added.returning(webhooks)).one()


def list_webhooks(store: Store, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        return read_page(connection, webhooks.select(), paging)


def delete_webhook(store: Store, webhook_id: str) -> None:
    with store.write() as connection:
        _require(connection, webhook_id)
        connection.execute(webhooks.delete().where(webhooks.c.id == webhook_id))
        scrub_later(connection, webhooks)


def list_deliveries(store: Store, webhook_id: str, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        _require(connection, webhook_id)
        return read_page(connection, _deliveries_of(webhook_id), paging, newest_first=True)


def send_trial(store: Store, webhook_id: str) -> Row:
    """Return the delivery once it has been tried."""
    with store.write() as connection:
        _require(connection, webhook_id)
        added = deliveries.insert().values(webhook_id=webhook_id, type=TRIAL_EVENT, data={})
        delivery_id = connection.execute(added.returning(deliveries.c.id)).scalar_one()
    attempt(store, delivery_id)
    with store.read() as connection:
        _require(connection, webhook_id)
        return connection.execute(_deliveries_of(webhook_id).where(deliveries.c.id == delivery_id)).one()


def _deliveries_of(webhook_id: str) -> sa.Select[*tuple[object, ...]]:
    query = sa.select(deliveries, classifiers.c.name.label("classifier")).select_from(deliveries.outerjoin(classifiers))
    return query.where(deliveries.c.webhook_id == webhook_id)


def _require(connection: sa.Connection, webhook_id: str) -> None:
    if not connection.scalar(sa.select(webhooks.c.id).where(webhooks.c.id == webhook_id)):
        raise NotFound(f"There is no webhook with the id {webhook_id!r}. GET /v1/admin/webhooks lists them.")
