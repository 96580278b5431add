"""Seeing a night through its attempts.

They run in a process of their own, so that their memory is returned afterwards and a crash costs one attempt.
"""

import json
import logging
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from app.child import start_child
from app.errors import NotFound, StoreUnavailable
from app.operations.nights import NightRequest
from app.operations.readiness import Skipped, check_counts
from app.settings import Settings
from app.store.database import Store
from app.store.erasure import erase_old_images
from app.store.schema import MARKER
from app.store.tables import NightState
from worker.night.attempt import NO_MEMORY, Attempt
from worker.process.housekeeping import prune_versions

IDLE_SECONDS = 20  # before the training process ends and frees its memory. Nights that follow each other share one.
RETRY_SECONDS = 2  # between looks at a store that did not answer
ENVIRONMENT = {
    # Without these, glibc returns each step's activations to the kernel and faults them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    # A thread that spins at a barrier would keep its partner off the one core that the API leaves free.
    "GOMP_SPINCOUNT": "2000",
}

log = logging.getLogger(__name__)


def see_through(store: Store, settings: Settings, night_id: str, run: Callable[[Attempt], str | None]) -> None:
    """Return when the night has ended, or another worker has taken it. `run` gives the cause of a failure."""
    attempt = Attempt.claim(store, night_id)
    if attempt is None:
        return
    classifier_id = attempt.night.classifier_id
    try:
        check_counts(store, attempt.night.classifier_id, NightRequest.model_validate(attempt.night.request))
    except (Skipped, NotFound) as reason:  # the latter if the classifier was deleted just now
        attempt.give_up(NightState.SKIPPED, str(reason))
        attempt = None
    while attempt and (cause := run(attempt)):
        log.error("Attempt %d of night %s failed. %s", attempt.night.attempt, night_id, cause)
        attempt = _claim_again(store, attempt, cause)
    prune_versions(store, classifier_id, keep=settings.keep_versions)
    erase_old_images(store, timedelta(days=settings.max_image_age_days))  # those that waited for the night


def _claim_again(store: Store, failed: Attempt, cause: str) -> Attempt | None:
    """Wait until rows and files answer, so that an outage does not use up the attempts."""
    while True:
        time.sleep(RETRY_SECONDS)
        with suppress(StoreUnavailable):
            store.blobs.files.get(MARKER)
            return Attempt.claim(store, failed.night.id, after=failed, cause=cause)


class Runner:
    """The process of `runner.py`, which stays for a while after a night, since it takes seconds to start."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._used_at = 0.0

    def __call__(self, attempt: Attempt) -> str | None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._stop()
                self._process = start_child(
                    "worker.process.runner", self._settings, ENVIRONMENT, stdout=subprocess.PIPE
                )
            process = self._process
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(f"{json.dumps([attempt.night.id, attempt.night.attempt])}\n".encode())
                process.stdin.flush()
            if reply := process.stdout.readline():
                cause = json.loads(reply)
            elif (code := process.wait()) == -signal.SIGKILL:
                cause = NO_MEMORY
            else:
                cause = f"The night's process ended with code {code}. The worker's log has the cause."
            if cause:
                self._stop()
            self._used_at = time.monotonic()
            return cause

    def stop_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if time.monotonic() - self._used_at > IDLE_SECONDS:
                    self._stop()
            finally:
                self._lock.release()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()
