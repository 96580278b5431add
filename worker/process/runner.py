"""The process that runs attempts, at low priority. It reads each from a line, and answers with one."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from app.child import exit_with_parent, lasting_imports
from app.errors import StoreUnavailable
from app.logs import configure_logging, log_context
from app.settings import Settings
from app.store.database import Store
from worker.night.attempt import Attempt

NICENESS = 10  # where a night and a prediction want one core, Linux then gives the prediction nine tenths of it


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.nice(NICENESS)  # before torch or anything else starts a thread, since Linux keeps priority per thread
    with suppress(OSError):  # when memory runs out, Linux is to kill this process and not the API
        Path("/proc/self/oom_score_adj").write_text("1000")
    orders: SimpleQueue[bytes] = SimpleQueue()
    exit_with_parent(orders.put)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that whatever a library prints is not taken for a reply
    settings, store = Settings(), None
    configure_logging(settings)
    with lasting_imports():
        import torch._dynamo  # noqa: F401  torch would import it later, for its optimisers and for compiling

        from worker.process.endings import run_attempt

    while True:
        night_id, number = json.loads(orders.get())
        log_context.set({"night_id": night_id})
        try:
            store = store or Store(settings)
            attempt = Attempt.find(store, night_id, number)
            cause = run_attempt(store, settings, attempt) if attempt else None
        except StoreUnavailable as error:
            cause = str(error)
        print(json.dumps(cause), file=replies)


if __name__ == "__main__":
    main()
