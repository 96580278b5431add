"""The process that runs nights, at low priority, until none has come for a while."""

import os
import signal
import time

from app.child import exit_with_parent
from app.logs import configure_logging
from app.settings import Settings
from app.store.database import Store
from worker.queue import next_queued

NICENESS = 10
IDLE_SECONDS = 20
POLL_SECONDS = 0.1


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.nice(NICENESS)  # before torch or anything else starts a thread, since Linux keeps priority per thread
    exit_with_parent()
    configure_logging()
    from worker.night import run_night

    settings = Settings()
    store = Store(settings.data_dir)
    idle_since = time.monotonic()
    while time.monotonic() - idle_since < IDLE_SECONDS:
        if (night_id := next_queued(store)) is not None:
            run_night(store, settings, night_id)
            idle_since = time.monotonic()
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main()
