"""The queue of jobs as Procrastinate 3.12 has it, and the schedules' due times as Unix cron has them."""

from contextlib import suppress

import sqlalchemy as sa
from alembic import op

from app.errors import BadInput
from app.operations.cron import next_run
from app.store.tables import UtcTime, now

revision = "0004"
down_revision = "0003"

# Only in the service's own schema, since another program may use Procrastinate in the same database.
DROP_STATEMENTS = """
    WITH here AS (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    SELECT 'DROP TABLE IF EXISTS ' || oid::regclass || ' CASCADE' FROM pg_class
    WHERE relkind = 'r' AND starts_with(relname, 'procrastinate_') AND relnamespace = (SELECT oid FROM here)
    UNION ALL
    SELECT 'DROP FUNCTION IF EXISTS ' || oid::regproc || ' CASCADE' FROM pg_proc
    WHERE starts_with(proname, 'procrastinate_') AND pronamespace = (SELECT oid FROM here)
    UNION ALL
    SELECT 'DROP TYPE IF EXISTS ' || oid::regtype || ' CASCADE' FROM pg_type
    WHERE starts_with(typname, 'procrastinate_') AND typnamespace = (SELECT oid FROM here)
"""


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        _replace_queue(connection)
    _recompute_due_times(connection)


def _replace_queue(connection: sa.Connection) -> None:
    """Replace any schema of Procrastinate's with the installed one. Workers give each open night a new job.

    Procrastinate does not record its schema's version, so it is pinned, and a newer one needs a revision like this.
    """
    from procrastinate.schema import SchemaManager

    for statement in connection.exec_driver_sql(DROP_STATEMENTS).scalars().all():
        connection.exec_driver_sql(statement)
    connection.exec_driver_sql(SchemaManager.get_schema(), execution_options={"no_parameters": True})


def _recompute_due_times(connection: sa.Connection) -> None:
    """Earlier releases misread lines such as `0 3 * jan-3 *`. A time that is already due stays, and gets its night."""
    schedules = sa.table(
        "schedules", *map(sa.column, ("classifier_id", "cron", "timezone")), sa.column("next_run", UtcTime)
    )
    moment = now()
    for schedule in connection.execute(schedules.select().where(schedules.c.next_run > moment)).all():
        with suppress(BadInput):  # the clock reports it when it is due
            due = next_run(schedule.cron, schedule.timezone, moment)
            is_this_schedule = schedules.c.classifier_id == schedule.classifier_id
            connection.execute(schedules.update().where(is_this_schedule).values(next_run=due))
