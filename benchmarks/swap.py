"""Teach and predict without pause through a default night on grocery and a rollback, and count what goes wrong."""

import io
import itertools
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, load, png
from benchmarks.server import Server

PREDICTIONS_PER_SAMPLE = 9


def under_load(server: Server, data: Path, seed: int) -> Figures:
    """Any failed request ends the run with its error."""
    train = load(data / "grocery.zip", "train")
    classifier, stop = server.create(), threading.Event()
    taught: dict[str, Sample] = {}
    timings: list[tuple[float, float]] = []
    classifier.teach(train)

    def client() -> int:
        unseen = 0
        for number, sample in enumerate(itertools.cycle(train)):
            if stop.is_set():
                break
            if number % (PREDICTIONS_PER_SAMPLE + 1) == 0:
                sample = sample._replace(image=mirrored(sample.image, number))
                [sample_id] = classifier.teach([sample])
                taught[sample_id] = sample
                unseen += classifier.predict([sample])[0]["neighbors"][0]["sample_id"] != sample_id
            else:
                started = time.monotonic()
                classifier.predict([sample])
                timings.append((started, time.monotonic() - started))
        return unseen

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(client)
        try:
            time.sleep(20)
            dusk = time.monotonic()
            night = classifier.night(seed=seed)
            dawn = time.monotonic()
            time.sleep(5)
            classifier.activate(0)
            time.sleep(5)
        finally:
            stop.set()
    figures: Figures = {"night, minutes": (dawn - dusk) / 60, "predictions": len(timings), "samples": len(taught)}
    figures["unseen by the next request"] = running.result()
    for number in (0, night["version"]):
        classifier.activate(number)
        nearest = [answer["neighbors"][0]["sample_id"] for answer in classifier.predict(list(taught.values()))]
        figures[f"lost under version {number}"] = sum(found != id for found, id in zip(nearest, taught, strict=True))
    for when, start, end in (("by day", 0, dusk), ("in the night", dusk, dawn)):
        cuts = statistics.quantiles([1000 * seconds for at, seconds in timings if start <= at < end], n=100)
        figures |= {f"median ms {when}": cuts[49], f"p99 ms {when}": cuts[98]}
    return figures | {"longest ms": 1000 * max(seconds for _, seconds in timings)}


def mirrored(image: bytes, number: int) -> bytes:
    """Make a photo that was never taught."""
    picture = ImageOps.mirror(Image.open(io.BytesIO(image))).rotate(random.Random(number).uniform(-20, 20))
    return png(np.asarray(picture))


if __name__ == "__main__":
    print_table("Run", run_all({"grocery": under_load}, parse_arguments(__doc__, ["grocery"])))
