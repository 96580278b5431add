"""The device and the threads that a process computes on."""

import resource
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from app.errors import NightschoolError


def peak_megabytes() -> int:
    """Return the most memory that this process has held. Linux counts it in kilobytes, macOS in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (10**6 if sys.platform == "darwin" else 10**3)


class Hardware:
    def __init__(self, device: str, threads: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise NightschoolError("NIGHTSCHOOL_DEVICE is cuda, but torch finds no GPU. Set it to auto or cpu.")
        self.device = torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="encode")
        self._bulk_places = threading.Semaphore(threads + 1)
        self._calls: set[object] = set()

    @property
    def name(self) -> str:
        return f"cuda ({torch.cuda.get_device_name()})" if self.device.type == "cuda" else "cpu"

    @property
    def has_one_task(self) -> bool:
        return len(self._calls) == 1

    def map[Item, Result](self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Work in parallel. Items after a call's first share a few places in the queue, so bulk starves nothing."""
        futures: list[Future[Result]] = []
        failed = threading.Event()

        def leave_place(future: Future[Result]) -> None:
            if future.exception():
                failed.set()
            self._bulk_places.release()

        self._calls.add(failed)
        try:
            for item in items:
                if futures:
                    self._bulk_places.acquire()
                futures.append(self._pool.submit(work, item))
                if len(futures) > 1:
                    futures[-1].add_done_callback(leave_place)
                if failed.is_set() or (futures[0].done() and futures[0].exception()):
                    break
            return [future.result() for future in futures]
        finally:
            self._calls.remove(failed)
