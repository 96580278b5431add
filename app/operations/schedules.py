"""When each classifier sleeps."""

import logging
from datetime import datetime, timedelta

import sqlalchemy as sa
from tzlocal import get_localzone_name

from app.errors import BadInput, NotFound
from app.operations.cron import next_run
from app.operations.nights import NightRequest, open_night
from app.store.database import Store
from app.store.jobs import hand_out_nights
from app.store.queries import active_version, get_classifier, reread_classifier
from app.store.tables import Row, nights, now, schedules

DEFAULT_CRON = "0 3 * * *"

log = logging.getLogger(__name__)


def write_schedule(
    connection: sa.Connection,
    classifier_id: str,
    cron: str = DEFAULT_CRON,
    timezone: str | None = None,
    method: str = "auto",
) -> Row:
    timezone = timezone or get_localzone_name() or "UTC"
    values = {"cron": cron, "timezone": timezone, "method": method, "next_run": next_run(cron, timezone, now())}
    connection.execute(schedules.delete().where(schedules.c.classifier_id == classifier_id))
    return connection.execute(
        schedules.insert().values(classifier_id=classifier_id, **values).returning(schedules)
    ).one()


def set_schedule(store: Store, name: str, cron: str, timezone: str | None, method: str) -> Row:
    with store.write() as connection:
        return write_schedule(connection, get_classifier(connection, name).id, cron, timezone, method)


def get_schedule(store: Store, name: str) -> Row:
    with store.read() as connection:
        query = schedules.select().where(schedules.c.classifier_id == get_classifier(connection, name).id)
        if (schedule := connection.execute(query).first()) is None:
            raise NotFound(f"Classifier {name!r} has no schedule. PUT one to /v1/admin/classifiers/{name}/schedule.")
        return schedule


def delete_schedule(store: Store, name: str) -> None:
    with store.write() as connection:
        connection.execute(schedules.delete().where(schedules.c.classifier_id == get_classifier(connection, name).id))


def queue_due_nights(store: Store) -> None:
    """Queue one night for each schedule that is due, however many times were missed."""
    with store.write() as connection:
        for schedule in connection.execute(schedules.select().where(schedules.c.next_run <= now())).all():
            # A clock that is behind, or was set back, can make a time due that has had its night.
            had = nights.c.classifier_id == schedule.classifier_id, nights.c.due_at == schedule.next_run
            if not (
                open_night(connection, schedule.classifier_id) or connection.scalar(sa.select(nights.c.id).where(*had))
            ):
                active = active_version(connection, reread_classifier(connection, schedule.classifier_id))
                request = NightRequest(method=schedule.method).for_version(active).model_dump()
                night = {"classifier_id": schedule.classifier_id, "method": schedule.method, "request": request}
                connection.execute(nights.insert().values(due_at=schedule.next_run, **night))
            is_this_schedule = schedules.c.classifier_id == schedule.classifier_id
            connection.execute(schedules.update().where(is_this_schedule).values(next_run=_following_run(schedule)))
        hand_out_nights(connection)


def _following_run(schedule: Row) -> datetime:
    """A stored line or time zone that cannot be read here must stop neither the clock nor its classifier's nights."""
    try:
        return next_run(schedule.cron, schedule.timezone, now())
    except BadInput as error:
        log.error("Classifier %s sleeps daily until its schedule is set again. %s", schedule.classifier_id, error)
        days_missed = (now() - schedule.next_run).days
        return schedule.next_run + timedelta(days=days_missed + 1)
