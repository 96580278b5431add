"""On PostgreSQL, each open night has a Procrastinate job, which hands it to one worker."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from app.store.tables import OPEN_STATES, nights

TASK = "night"
_jobs = sa.table("procrastinate_jobs", sa.column("args", JSONB))  # a job that ends is deleted


def hand_out_nights(connection: sa.Connection) -> None:
    """Defer a job for each open night that has none, in the caller's transaction."""
    if connection.dialect.name != "postgresql":
        return
    from procrastinate import App, SyncPsycopgConnector
    from procrastinate.exceptions import ConnectorException

    has_job = sa.exists().where(_jobs.c.args["night_id"].astext == nights.c.id)
    waiting = nights.select().where(nights.c.state.in_(OPEN_STATES), ~has_job).order_by(nights.c.id)
    for night in connection.execute(waiting).all():
        job = App(connector=SyncPsycopgConnector()).configure_task(
            TASK,
            priority=int(night.due_at is None),  # a user is waiting for it
            connection=connection.connection.driver_connection,
        )
        try:
            job.defer(night_id=night.id)
        except ConnectorException as error:  # raised as SQLAlchemy would, so that its cause is named like any other
            cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
            raise sa.exc.DBAPIError.instance(None, None, cause, connection.dialect.loaded_dbapi.Error) from error
