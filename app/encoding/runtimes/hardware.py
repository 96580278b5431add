"""The device and the threads that a process computes on."""

import logging
import resource
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from app.errors import NightschoolError

log = logging.getLogger(__name__)


def peak_megabytes() -> int:
    """Return the most memory that this process has held. Linux counts it in kilobytes, macOS in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (10**6 if sys.platform == "darwin" else 10**3)


def choose_device(wanted: str) -> torch.device:
    """Return the device for the setting `auto`, `cpu` or `cuda`."""
    if wanted == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if wanted == "cuda":
            raise NightschoolError("NIGHTSCHOOL_DEVICE is cuda, but torch finds no GPU. Set it to auto or cpu.")
        return torch.device("cpu")
    try:
        _try_gpu()
    except Exception as error:  # torch raises several kinds here, AssertionError among them
        cause = str(error).strip().partition("\n")[0]
        if wanted == "cuda":
            raise NightschoolError(
                f"NIGHTSCHOOL_DEVICE is cuda, but torch cannot use the GPU ({cause}). Set it to auto or cpu."
            ) from error
        log.warning("torch finds a GPU but cannot use it (%s). Computing on the CPU instead.", cause)
        # Or torch's optimisers would call on the GPU at each step, even with every weight on the CPU.
        torch.cuda.is_available = lambda: False
        return torch.device("cpu")
    return torch.device("cuda")


def _try_gpu() -> None:
    """Run a kernel each of torch, cuDNN and cuBLAS. Any of them may not suit the GPU or its driver."""
    images = torch.ones(2, 3, 8, 8, device="cuda")
    features = torch.nn.functional.conv2d(images, images).flatten(1)
    (features @ features).cpu()  # errors show only once the result is waited for


class Hardware:
    def __init__(self, device: str, threads: int) -> None:
        self.device = choose_device(device)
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
