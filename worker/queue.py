"""Nights as a queue in the store, and one attempt's hold on a night."""

import time
from typing import Any

import sqlalchemy as sa

from app.operations.nights import end_nights
from app.store.database import Store
from app.store.tables import NightState, Row, nights, now

MAX_ATTEMPTS = 3
PROGRESS_SECONDS = 0.5


class Superseded(Exception):
    """The night was cancelled, deleted, or given to a later attempt."""


def next_queued(store: Store) -> str | None:
    """Nights that a user is waiting for go before scheduled ones."""
    queued = sa.select(nights.c.id).where(nights.c.state == NightState.QUEUED)
    with store.read() as connection:
        return connection.scalar(queued.order_by(nights.c.due_at.is_not(None), nights.c.id).limit(1))


def requeue_interrupted(store: Store, cause: str) -> None:
    running = nights.c.state == NightState.RUNNING
    with store.write() as connection:
        reason = f"{cause}, on the last of {MAX_ATTEMPTS} attempts. The active version is unchanged."
        end_nights(connection, sa.and_(running, nights.c.attempt >= MAX_ATTEMPTS), NightState.FAILED, reason)
        connection.execute(nights.update().where(running).values(state=NightState.QUEUED, progress=0))


class Attempt:
    """Every write of a night goes through `update`, which fails once the night is no longer this attempt's."""

    def __init__(self, store: Store, night: Row) -> None:
        self.night, self._store = night, store
        self._reported_at = 0.0

    @classmethod
    def claim(cls, store: Store, night_id: str) -> "Attempt | None":
        queued = nights.update().where(nights.c.id == night_id, nights.c.state == NightState.QUEUED)
        running = queued.values(state=NightState.RUNNING, attempt=nights.c.attempt + 1, started_at=now())
        with store.write() as connection:
            night = connection.execute(running.returning(nights)).first()
        return None if night is None else cls(store, night)

    def update(self, connection: sa.Connection, **values: Any) -> None:
        own = nights.update().where(
            nights.c.id == self.night.id, nights.c.attempt == self.night.attempt, nights.c.state == NightState.RUNNING
        )
        if not connection.execute(own.values(values)).rowcount:
            raise Superseded

    def progress(self, fraction: float) -> None:
        if time.monotonic() - self._reported_at >= PROGRESS_SECONDS:
            with self._store.write() as connection:
                self.update(connection, progress=round(fraction, 3))
            self._reported_at = time.monotonic()

    def end(self, connection: sa.Connection, state: NightState, reason: str, **values: Any) -> None:
        self.update(connection, state=state, reason=reason, progress=1.0, finished_at=now(), **values)
