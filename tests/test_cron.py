from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import BadInput
from app.operations.cron import next_run


def runs(cron, start, count, zone="UTC"):
    times = [datetime.fromisoformat(start).replace(tzinfo=UTC)]
    for _ in range(count):
        times.append(next_run(cron, zone, times[-1]))
    return [time.strftime("%m-%d %H:%M") for time in times[1:]]


@given(
    st.none() | st.sets(st.integers(1, 28), min_size=1, max_size=3),
    st.none() | st.sets(st.integers(0, 7), min_size=1, max_size=3),
    st.integers(0, 10**6),
)
def test_days_and_weekdays_are_read_as_unix_cron_reads_them(days, weekdays, minutes):
    after = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)
    cron = "15 4 {} * {}".format(*(",".join(map(str, field)) if field else "*" for field in (days, weekdays)))

    def is_due(time):
        tests = [time.day in days] if days else []
        tests += [time.isoweekday() % 7 in {day % 7 for day in weekdays}] if weekdays else []
        return time > after and (any(tests) or not tests)

    dates = (after.replace(hour=4, minute=15) + timedelta(days=offset) for offset in range(40))
    assert next_run(cron, "UTC", after) == next(filter(is_due, dates))


@pytest.mark.parametrize(
    ("weekdays", "days"),
    [("1-5", [4, 7, 8]), ("sat-sun", [5, 6, 12]), ("SUN-tue", [6, 7, 8]), ("*/3", [5, 6, 9]), ("5-7", [4, 5, 6])],
)
def test_ranges_of_weekdays(weekdays, days):
    assert runs(f"0 0 * * {weekdays}", "2030-01-03T12:00", 3) == [f"01-{day:02} 00:00" for day in days]


def test_a_time_is_due_once_when_the_clocks_change():
    assert runs("30 2 * * *", "2030-10-26T12:00", 2, "Europe/Berlin") == ["10-27 00:30", "10-28 01:30"]
    assert runs("30 2 * * *", "2030-10-27T01:10", 1, "Europe/Berlin") == ["10-28 01:30"]
    assert runs("30 2 * * *", "2030-03-30T12:00", 2, "Europe/Berlin") == ["03-31 01:30", "04-01 00:30"]


@pytest.mark.parametrize(
    ("cron", "zone", "words"),
    [
        ("0 3 * *", "UTC", "not a cron line"),
        ("61 3 * * *", "UTC", "not a cron line"),
        ("0 3 * * 8", "UTC", "weekday"),
        ("0 3 30 2 *", "UTC", "never comes"),
        ("0 3 * * *", "Mars/Olympus", "time zone"),
        ("0 3 * * *", "../etc", "time zone"),
    ],
)
def test_a_bad_schedule_names_its_fault(cron, zone, words):
    with pytest.raises(BadInput, match=words):
        next_run(cron, zone, datetime(2030, 1, 1, tzinfo=UTC))
