"""The worker: it keeps the clock, tidies the store, and takes nights one at a time."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC
from functools import partial

from apscheduler.schedulers.background import BackgroundScheduler

from app.errors import StoreUnavailable
from app.operations.schedules import queue_due_nights
from app.settings import Settings
from app.store.database import Store
from app.store.tables import now
from worker.process.attempts import Runner, see_through
from worker.process.housekeeping import tidy
from worker.process.queue import next_open

POLL_SECONDS = 0.2  # between looks at the queue, so that a night seems to start at once
OUTAGE_SECONDS = 2  # a further pause after an error, so that an outage does not flood the log

log = logging.getLogger(__name__)


def work(settings: Settings) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # a night takes too long to wait for, and is tried again
        signal.signal(stop, lambda *_: os._exit(0))
    store, runner = Store(settings), Runner(settings)
    run = partial(see_through, store, settings, run=runner)
    if settings.database_url:
        from worker.process.cluster import take_nights

        _keep_working(
            store, settings, runner, partial(take_nights, store, run, timeout_seconds=settings.worker_timeout_seconds)
        )
    else:
        with store.database.lock("worker"):  # a second worker waits here, and takes over if this one ends
            _keep_working(store, settings, runner, partial(_take_next_night, store, run))


def _take_next_night(store: Store, run: Callable[[str], None]) -> None:
    if (night_id := next_open(store)) is not None:
        run(night_id)


def _keep_working(store: Store, settings: Settings, runner: Runner, take_nights: Callable[[], None]) -> None:
    clock = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
    # Schedules live in the store, where the API changes them; cron's finest step is a minute.
    clock.add_job(_outlasting_outages()(queue_due_nights), "cron", [store], minute="*", next_run_time=now())
    clock.add_job(_outlasting_outages()(tidy), "interval", [store, settings], hours=1, next_run_time=now())
    clock.add_job(store.purge, "interval", minutes=1)
    clock.add_job(runner.stop_if_idle, "interval", seconds=5)
    clock.start()
    log.info("The worker is ready")
    while True:
        with _outlasting_outages():
            take_nights()
        time.sleep(POLL_SECONDS)


@contextmanager
def _outlasting_outages() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable as error:
        log.error("%s", error)
        time.sleep(OUTAGE_SECONDS)
