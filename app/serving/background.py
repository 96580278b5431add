"""Work that a request starts, and that goes on after the request has been answered."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def in_background[Result](work: Callable[[], Result]) -> Future[Result]:
    """Unlike a pool's thread, this one does not keep the server from stopping."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
