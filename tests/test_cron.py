import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import BadInput
from app.operations.cron import next_run
from app.operations.schedules import get_schedule, queue_due_nights
from app.settings import Settings
from app.store.database import Store
from app.store.tables import nights, now, schedules
from tests.checks import in_process, teach_in
from tests.pictures import shapes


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
        ("0 0 3 * * *", "UTC", "five fields"),
        ("@reboot", "UTC", "not a cron line"),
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


@pytest.mark.parametrize(
    ("cron", "times"),
    [
        ("0 0 * * sun-sun", ["01-06 00:00", "01-13 00:00"]),
        ("0 0 * * 0-0", ["01-06 00:00", "01-13 00:00"]),
        ("0 0 * * 01", ["01-07 00:00", "01-14 00:00"]),
        ("0 0 1 jan-dec/3 *", ["04-01 00:00", "07-01 00:00"]),
        ("0 0 1 jan-3 *", ["02-01 00:00", "03-01 00:00", "01-01 00:00"]),
        ("0 0 1 2-MAR *", ["02-01 00:00", "03-01 00:00", "02-01 00:00"]),
        ("*/60 */24 * * *", ["01-04 00:00", "01-05 00:00"]),
        ("0 0 */10 * mon", ["01-21 00:00", "02-11 00:00"]),  # after a star, both must hold
        ("0 0 30 2 mon", ["02-04 00:00", "02-11 00:00"]),
        ("0 0 last * *", ["01-31 00:00", "02-28 00:00"]),
        ("@daily", ["01-04 00:00", "01-05 00:00"]),
        ("@weekly", ["01-06 00:00", "01-13 00:00"]),
    ],
)
def test_names_steps_and_nicknames(cron, times):
    assert runs(cron, "2030-01-03T12:00", len(times)) == times


def test_a_time_that_was_left_out_is_still_due_just_after_the_clocks_went_forward():
    assert runs("0,30 2 * * *", "2030-03-30T12:00", 3, "Europe/Berlin") == ["03-31 01:00", "03-31 01:30", "04-01 00:00"]


@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
    st.integers(0, 3),
    st.sampled_from([0, 15, 30]),
)
def test_a_daily_line_is_due_once_on_each_day_of_a_year(zone, hour, minute):
    due, days = datetime(2030, 1, 1, 12, tzinfo=ZoneInfo(zone)), []
    for _ in range(365):
        due = next_run(f"{minute} {hour} * * *", zone, due)
        days.append(due.astimezone(ZoneInfo(zone)).date())
    assert days == [date(2030, 1, 2) + timedelta(days=offset) for offset in range(365)]


PIECES = st.sampled_from([*"*/-,#L0127²", "31", "60", "sun", "feb", "last"])


@given(st.integers(0, 4), st.lists(PIECES, min_size=1, max_size=5).map("".join))
def test_any_field_gives_a_later_time_or_a_refusal(position, field):
    after, fields = datetime(2030, 1, 1, tzinfo=UTC), ["*"] * 5
    fields[position] = field
    with suppress(BadInput):
        assert next_run(" ".join(fields), "UTC", after) > after


@pytest.mark.any_store
@pytest.mark.parametrize("stored", [{"cron": "0 3 * jan-13 *"}, {"timezone": "Mars/Olympus"}])
def test_a_stored_schedule_that_cannot_be_read_stops_nobodys_nights(tmp_path, caplog, stored):
    with in_process(tmp_path) as service:
        teach_in(service, shapes(1), "unreadable")
        with service.store.write() as connection:
            connection.execute(schedules.update().values(stored))
        teach_in(service, shapes(1), "readable")
        with service.store.write() as connection:
            connection.execute(schedules.update().values(next_run=now() - timedelta(days=3, hours=1)))
        queue_due_nights(service.store)
        with service.store.read() as connection:
            assert len(connection.execute(nights.select()).all()) == 2
        assert now() < get_schedule(service.store, "unreadable").next_run < now() + timedelta(days=1)
    assert "until its schedule is set again" in caplog.text


def test_a_due_time_that_an_earlier_release_misread_is_mended(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "released/0.3.0.zip", tmp_path)
    with closing(sqlite3.connect(tmp_path / "nightschool.db")) as database, database:
        database.execute(
            "REPLACE INTO schedules (classifier_id, cron, timezone, method, next_run) "
            "SELECT id, '0 3 * jan-12 *', 'UTC', 'auto', '2999-01-01 03:00:00.000000' FROM classifiers"
        )
    with closing(Store(Settings(data_dir=tmp_path))) as store:
        assert get_schedule(store, "shapes").next_run <= now() + timedelta(days=1)
