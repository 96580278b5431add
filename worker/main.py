"""The worker: it keeps the clock, tidies the store, and starts a process for the nights.

Nights run in a process of their own, so that their memory is returned afterwards and a crash costs one attempt.
"""

import logging
import time
from datetime import UTC

from apscheduler.schedulers.background import BackgroundScheduler
from filelock import FileLock

from app.child import start_child
from app.operations.schedules import queue_due_nights
from app.settings import Settings
from app.store.database import Store
from app.store.tables import now
from worker.housekeeping import tidy
from worker.queue import next_queued, requeue_interrupted

POLL_SECONDS = 0.2
RETRY_SECONDS = 5
NIGHT_ENVIRONMENT = {
    # Without these, glibc returns each step's activations to the kernel and faults them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    # A thread that spins at a barrier would keep its partner off the one core that the API leaves free.
    "GOMP_SPINCOUNT": "2000",
}

log = logging.getLogger(__name__)


def work(settings: Settings) -> None:
    store = Store(settings.data_dir)
    with FileLock(settings.data_dir / "worker.lock"):  # a second worker waits here, and takes over if this one ends
        log.info("The worker is ready")
        clock = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
        # Schedules live in the store, where the API changes them; cron's finest step is a minute.
        clock.add_job(queue_due_nights, "cron", [store], minute="*", next_run_time=now())
        clock.add_job(tidy, "interval", [store, settings], hours=1, next_run_time=now())
        clock.start()
        requeue_interrupted(store, "The worker was stopped")
        while True:
            if next_queued(store) is not None:
                with start_child("worker.runner", settings, NIGHT_ENVIRONMENT) as runner:
                    code = runner.wait()
                if code:
                    log.error("The night's process ended with code %d", code)
                    requeue_interrupted(
                        store, f"The night's process ended with code {code} (-9 can mean out of memory)"
                    )
                    time.sleep(RETRY_SECONDS)
            time.sleep(POLL_SECONDS)
