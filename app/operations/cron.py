"""Unix cron on top of APScheduler's trigger, whose own reading of a crontab differs from it."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from apscheduler.triggers.cron import CronTrigger

from app.errors import BadInput

WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
WEEKDAY_RANGE = re.compile(r"(?:\*|([0-7])(?:-([0-7]))?)(?:/([1-7]))?")
CALENDAR_CYCLE = timedelta(days=29 * 366)  # every date falls on every weekday within it


def next_run(cron: str, timezone: str, after: datetime) -> datetime:
    """Return the first due time after `after`.

    Cron is read on the wall clock. A time that comes twice when clocks go back is due the first time only, and one
    that is left out when they go forward is due an hour later.
    """
    zone = _zone(timezone)
    wall = after.astimezone(zone).replace(tzinfo=UTC, fold=0)
    triggers = _triggers(cron, until=wall + CALENDAR_CYCLE)
    while True:
        fires = [trigger.get_next_fire_time(None, wall + timedelta(microseconds=1)) for trigger in triggers]
        if not any(fires):
            raise BadInput(f"The cron line {cron!r} names a date that never comes.")
        wall = min(filter(None, fires))
        if (due := wall.replace(tzinfo=zone).astimezone(UTC)) > after:
            return due


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise BadInput(f"{name!r} is not a time zone. Use an IANA name such as 'Europe/Berlin'.") from error


def _triggers(cron: str, *, until: datetime) -> list[CronTrigger]:
    try:
        minute, hour, day, month, weekday = cron.split()
        dates = {"day": day, "day_of_week": _weekday_names(weekday)}
        # When both are restricted, cron runs on either.
        either = not day.startswith("*") and not weekday.startswith("*")
        choices = [{field: value} for field, value in dates.items()] if either else [dates]
        return [CronTrigger(minute=minute, hour=hour, month=month, timezone=UTC, end_date=until, **c) for c in choices]
    except ValueError as error:
        raise BadInput(
            f"{cron!r} is not a cron line ({error}). Give minute, hour, day, month and weekday, as in '0 3 * * *'."
        ) from error


def _weekday_names(field: str) -> str:
    """Spell weekdays out: to cron 0 and 7 are Sunday, but to APScheduler 0 is Monday."""
    numbered = field.lower().replace("-sun", "-7")
    for number, name in enumerate(WEEKDAYS):
        numbered = numbered.replace(name, str(number))
    days: set[int] = set()
    for part in numbered.split(","):
        if not (found := WEEKDAY_RANGE.fullmatch(part)):
            raise ValueError(f"bad weekday {field!r}")
        first, last, step = found.groups()
        end = int(last) if last else int(first) if first and not step else 7
        if not (span := range(int(first or 0), end + 1, int(step or 1))):
            raise ValueError(f"weekdays {field!r} run backwards")
        days |= {day % 7 for day in span}
    return ",".join(WEEKDAYS[day] for day in sorted(days))
