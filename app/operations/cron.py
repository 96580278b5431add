"""When a cron line is next due. CronSim reads it as Debian's cron does."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from app.errors import BadInput

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
RANGE_UP_TO_SUNDAY = re.compile(r"\b(?!(?:sun|0+)-)(\w+)-(?:sun|0+)\b")  # sat-sun, but not sun-sun


def next_run(cron: str, timezone: str, after: datetime) -> datetime:
    """Return the first due time after `after`.

    Cron is read on the wall clock. A time that comes twice when clocks go back is due the first time only, and one
    that is left out when they go forward is due an hour later.
    """
    zone = _zone(timezone)
    # Just after the clocks went forward, a time that they left out is still to come.
    day_before = after - timedelta(days=1)
    start = min(_wall_clock(after, zone), _wall_clock(day_before, zone) + timedelta(days=1))
    for wall_time in _wall_times(cron, start):
        if (due := wall_time.replace(tzinfo=zone, fold=0).astimezone(UTC)) > after:
            return due
    raise BadInput(f"The cron line {cron!r} names a date that never comes.")


def _wall_clock(moment: datetime, zone: ZoneInfo) -> datetime:
    return moment.astimezone(zone).replace(tzinfo=None)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise BadInput(f"{name!r} is not a time zone. Use an IANA name such as 'Europe/Berlin'.") from error


def _wall_times(cron: str, start: datetime) -> Iterator[datetime]:
    remedy = "Give minute, hour, day, month and weekday, as in '0 3 * * *', or a name such as '@daily'."
    line = cron.strip().lower()
    try:
        minute, hour, day, month, weekday = NICKNAMES.get(line, line).split()
    except ValueError as error:
        raise BadInput(f"{cron!r} is not a cron line (it needs five fields). {remedy}") from error
    day, weekday = day.replace("last", "L"), RANGE_UP_TO_SUNDAY.sub(r"\1-7", weekday)
    try:
        # Apart, since CronSim has the same error for the 30th of February as for the 32nd of any month.
        CronSim(f"{minute} {hour} {day} * {weekday}", start)
        CronSim(f"* * * {month} *", start)
    except CronSimError as error:
        fault = str(error).lower().replace("day-of-week", "weekday").replace("day-of-month", "day")
        raise BadInput(f"{cron!r} is not a cron line ({fault}). {remedy}") from error
    try:
        return CronSim(f"{minute} {hour} {day} {month} {weekday}", start)
    except CronSimError:
        return iter(())
