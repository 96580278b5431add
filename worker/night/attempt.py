"""One attempt's hold on a night."""

import logging
import time
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from app.errors import StoreUnavailable
from app.store.database import Store
from app.store.endings import end_nights
from app.store.events import announce_night
from app.store.tables import OPEN_STATES, NightState, Row, nights, now

MAX_ATTEMPTS = 3  # outlasts a restart or two, but gives up on a night that kills its worker every time
PROGRESS_SECONDS = 0.5  # between reports; each is a write, for which teaching has to wait on SQLite
NO_MEMORY = "The night ran out of memory, or was killed. Give the worker more memory, or lower `input_size`."

log = logging.getLogger(__name__)


class Superseded(Exception):
    """The night was cancelled, deleted, or given to a later attempt."""


class Attempt:
    """Every write of a night goes through `update`, which fails once the night is no longer this attempt's."""

    def __init__(self, store: Store, night: Row) -> None:
        self.night, self._store = night, store
        self._reported_at = 0.0

    @classmethod
    def claim(
        cls, store: Store, night_id: str, *, after: Attempt | None = None, cause: str = "The worker was stopped."
    ) -> Attempt | None:
        """Take an open night over from any earlier attempt, or only from `after`, which failed for this `cause`."""
        is_claimable = sa.and_(
            nights.c.id == night_id, sa.true() if after is None else nights.c.attempt == after.night.attempt
        )
        reason = f"{cause} That was the last of {MAX_ATTEMPTS} attempts. The active version is unchanged."
        running = {"state": NightState.RUNNING, "attempt": nights.c.attempt + 1, "progress": 0, "started_at": now()}
        with store.write() as connection:
            end_nights(connection, sa.and_(is_claimable, nights.c.attempt >= MAX_ATTEMPTS), NightState.FAILED, reason)
            claiming = nights.update().where(is_claimable, nights.c.state.in_(OPEN_STATES)).values(running)
            night = connection.execute(claiming.returning(nights)).first()
        return None if night is None else cls(store, night)

    @classmethod
    def find(cls, store: Store, night_id: str, number: int) -> Attempt | None:
        with store.read() as connection:
            night = connection.execute(
                nights.select().where(nights.c.id == night_id, nights.c.attempt == number)
            ).first()
        return None if night is None else cls(store, night)

    def update(self, connection: sa.Connection, **values: Any) -> None:
        updating = nights.update().where(
            nights.c.id == self.night.id, nights.c.attempt == self.night.attempt, nights.c.state == NightState.RUNNING
        )
        if not connection.execute(updating.values(values)).rowcount:
            raise Superseded

    def progress(self, fraction: float) -> None:
        if time.monotonic() - self._reported_at >= PROGRESS_SECONDS:
            with suppress(StoreUnavailable), self._store.write() as connection:  # training outlasts an outage
                self.update(connection, progress=round(fraction, 3))
            self._reported_at = time.monotonic()

    def end(self, connection: sa.Connection, state: NightState, reason: str, **values: Any) -> None:
        self.update(connection, state=state, reason=reason, progress=1.0, finished_at=now(), **values)
        announce_night(connection, self.night.id)

    def give_up(self, state: NightState, reason: str) -> None:
        """End the night without a version, unless it is no longer this attempt's."""
        with suppress(Superseded), self._store.write() as connection:
            self.end(connection, state, reason)
            log.info("The night ended: %s. %s", state, reason)
