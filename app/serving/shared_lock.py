"""A lock that many readers hold at once, or one writer alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """A waiting writer keeps new readers out, so that a stream of predictions cannot hold teaching off.

    It is not reentrant, for readers either.
    """

    def __init__(self) -> None:
        self._entrance = threading.Lock()  # a reader passes through it, and a writer holds it
        self._reader_left = threading.Condition()
        self._reader_count = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._entrance, self._reader_left:
            self._reader_count += 1
        try:
            yield
        finally:
            with self._reader_left:
                self._reader_count -= 1
                self._reader_left.notify()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._entrance:
            with self._reader_left:
                self._reader_left.wait_for(lambda: not self._reader_count)
            yield
