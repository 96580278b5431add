"""On SQLite, the table of nights is the queue."""

import sqlalchemy as sa

from app.store.database import Store
from app.store.tables import OPEN_STATES, nights


def next_open(store: Store) -> str | None:
    """Nights that a user is waiting for go before scheduled ones."""
    waiting = sa.select(nights.c.id).where(nights.c.state.in_(OPEN_STATES))
    with store.read() as connection:
        return connection.scalar(waiting.order_by(nights.c.due_at.is_not(None), nights.c.id).limit(1))
