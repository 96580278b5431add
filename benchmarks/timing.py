"""Timing requests that carry one image each."""

import io
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import numpy as np
from PIL import Image

from benchmarks.harness import Figures

CLIENTS = 8
SHORTEST_SECONDS = 3  # of a timing; a GPU answers every image within a second, which is too short to trust
PHONE_SIZE = (4032, 3024)

Send = Callable[[bytes], Any]


def sender(http: httpx.Client, path: str, **fields: str) -> Send:
    """Bytes after an image's end make each upload new, so that neither a cache nor a duplicate can answer."""

    def send(image: bytes) -> Any:
        files = {"image": ("image", image + os.urandom(8))}
        return http.post(path, files=files, data=fields).raise_for_status().json()

    return send


def milliseconds[*Arguments](work: Callable[[*Arguments], object], *arguments: *Arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - started)


def median_ms(send: Send, images: Sequence[bytes]) -> float:
    return statistics.median(milliseconds(send, image) for image in images)


def percentiles(name: str, times: Sequence[float]) -> Figures:
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return {f"{name}, median ms": cuts[49], f"{name}, p99 ms": cuts[98]}


def throughput(send: Send, images: Sequence[bytes]) -> tuple[float, list[Any]]:
    """Return the requests a second from several clients, and the replies."""
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(send, images[:CLIENTS]))
        started = time.perf_counter()
        replies, passes = list(clients.map(send, images)), 1
        while (seconds := time.perf_counter() - started) < SHORTEST_SECONDS:
            replies, passes = list(clients.map(send, images)), passes + 1
        return passes * len(images) / seconds, replies


def phone_photo(image: bytes) -> bytes:
    """Enlarge to 12 megapixels, with the sensor noise that makes such a JPEG about 3 MB."""
    pixels = np.asarray(Image.open(io.BytesIO(image)).convert("RGB").resize(PHONE_SIZE, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).integers(-7, 8, (*pixels.shape[:2], 1), dtype=np.int16)
    buffer = io.BytesIO()
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()
