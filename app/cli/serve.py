"""The API process, with the worker under its supervision."""

import gc
import logging
import signal
import socket
import sys
import threading
import time

import uvicorn

from app.admin_key import ensure_admin_key, key_file, leave_signpost
from app.api.main import create_api
from app.child import start_child
from app.errors import NightschoolError
from app.service import Service
from app.settings import Settings

RESTART_SECONDS = 2  # so that a worker that cannot start does not take a core by trying
DRAIN_SECONDS = 30  # for open requests to end. The Compose file waits 40 before it kills the server.
# A load balancer must be the one to close an idle connection, or it sends a request into one that is closing.
# Most keep theirs for 60 seconds, and Google's for 600.
KEEP_ALIVE_SECONDS = 620

log = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int, *, with_worker: bool) -> None:
    service = Service(settings)
    api = create_api(service, ensure_admin_key(settings))
    if settings.admin_key is None:
        log.info("The admin key is in %s; `nightschool key` prints it", key_file(settings))
    service.start()
    gc.freeze()  # or each full collection would walk every library's objects, and hold up a request
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise NightschoolError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Use --host or --port."
        ) from error
    if settings.admin_key is None:
        leave_signpost(settings, port)
    if with_worker:
        threading.Thread(target=_supervise_worker, args=[settings], daemon=True).start()
    log.info("Serving on http://%s:%d, computing on %s", host, port, service.hardware.name)
    config = uvicorn.Config(
        api,
        log_config=None,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    # After draining, uvicorn raises the signal again, which would make a clean stop look like a kill.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        uvicorn.Server(config).run([listener])
    finally:
        service.stop()


def _supervise_worker(settings: Settings) -> None:
    while True:
        with (worker := start_child("worker", settings)):
            worker.wait()
        time.sleep(RESTART_SECONDS)
        log.warning("The worker ended with code %d; starting it again", worker.returncode)
