"""Kill the API, the worker and the night's process at random, under teaching, predicting and nights.

It uses the database and the storage that the environment names, which must be empty, or else a new data folder.
"""

import argparse
import io
import json
import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from typing import Any

import httpx
from PIL import Image

from app.store.blobs import CLASSIFIERS
from benchmarks.image_sets import Sample
from benchmarks.processes import descendants, have_ended, is_alive
from benchmarks.server import Classifier, Server, running, wait_for
from worker.process.housekeeping import sweep_orphans

NIGHT = {"gate": False, "options": {"initial_steps": 5, "steps": 5}}
SETTINGS: dict[str, Any] = {
    "NIGHTSCHOOL_BACKBONE": "pixels",
    "NIGHTSCHOOL_DEVICE": "cpu",
    "NIGHTSCHOOL_WORKER_TIMEOUT_SECONDS": "6",
    "NIGHTSCHOOL_TEMPLATES_PER_LABEL": "100000",  # so that every sample stays a neighbour
}
LONGEST_PAUSE_SECONDS = 3


class Client:
    """Teaches, deletes, predicts and asks for nights, and remembers what it was told."""

    def __init__(self, classifier: Classifier, seed: int) -> None:
        self.classifier, self._chance = classifier, random.Random(seed)
        self.sent: set[Sample] = set()
        self.acknowledged: dict[str, Sample] = {}
        self.deleted: set[str] = set()
        self.answers = self.mixed = 0

    def teach(self, count: int = 1) -> None:
        samples = []
        for _ in range(count):
            blotches = Image.frombytes("RGB", (3, 3), self._chance.randbytes(27))
            blotches.resize((32, 32)).save(file := io.BytesIO(), "PNG")
            samples.append(Sample(self._chance.choice("abc"), file.getvalue()))
        self.sent.update(samples)
        self.acknowledged |= zip(self.classifier.teach(samples), samples, strict=True)

    def work(self) -> None:
        self.teach(self._chance.choice((1, 1, 3)))
        id, sample = self._chance.choice(list(self.acknowledged.items()))
        if self._chance.random() < 0.5:
            self.answers += 1
            self.mixed += not is_own_neighbor(id, sample, self.classifier.predict([sample])[0])
        else:
            del self.acknowledged[id]  # until the reply, either outcome is right
            self.classifier.server.call("DELETE", f"{self.classifier.path}/samples/{id}")
            self.deleted.add(id)

    def ask_for_a_night(self) -> None:
        reply = self.classifier.server.http.post(f"/v1/admin{self.classifier.path}/nights", json=NIGHT)
        assert reply.status_code in (202, 409), reply.text


def is_own_neighbor(id: str, sample: Sample, answer: dict[str, Any]) -> bool:
    """It is not, if the image and its template went through different versions."""
    return any((n["sample_id"], n["label"]) == (id, sample.label) for n in answer["neighbors"][:2])


def kill_at_random(server: Server, kills: int, chance: random.Random) -> Counter[str]:
    """Each kill is of one process alone. Those under it must end by themselves."""
    counts: Counter[str] = Counter()
    worker = server.start_worker()
    for _ in range(kills):
        victim = chance.choice(("api", "worker", "night"))
        if victim == "night" or (victim == "worker" and chance.random() < 0.5):
            _wait_for_training(server)
        time.sleep(chance.uniform(0, LONGEST_PAUSE_SECONDS))
        if victim == "night" and (found := descendants(worker.pid)):
            os.kill(found[0], signal.SIGKILL)
        else:
            victim, process = ("api", server.process) if victim == "api" else ("worker", worker)
            children = descendants(process.pid)
            process.kill()
            process.wait()
            with suppress(TimeoutError):
                wait_for(partial(have_ended, children), seconds=20)
            counts["orphaned"] += sum(map(is_alive, children))
            if victim == "api":
                server.start("--no-worker")
            else:
                worker = server.start_worker()
        counts[f"kills: {victim}"] += 1
    return counts


def _wait_for_training(server: Server) -> None:
    [classifier] = server.items("/classifiers")
    path = f"/admin/classifiers/{classifier['name']}/nights?limit=1"
    wait_for(lambda: any(night["progress"] for night in server.call("GET", path)["items"]), seconds=300)


def audit(client: Client) -> dict[str, int]:
    classifier, server = client.classifier, client.classifier.server
    with suppress(TimeoutError):
        classifier.finish_night(server.items(f"/admin{classifier.path}/nights")[0]["id"], timeout_seconds=300)
    nights = server.items(f"/admin{classifier.path}/nights")
    stored = {
        row["id"]: Sample(row["label"], server.http.get(f"/v1{classifier.path}/samples/{row['id']}/image").content)
        for row in server.items(f"{classifier.path}/samples")
    }
    answers = zip(stored.items(), classifier.predict(list(stored.values())), strict=True)
    unknown = sum(not is_own_neighbor(id, sample, answer) for (id, sample), answer in answers)
    promoted = [night["version"] for night in nights if night["state"] == "promoted"]
    for worker in server.workers:
        server.kill(worker)
    with closing(server.open_store()) as store:
        before = len(list(store.blobs.files.list(CLASSIFIERS)))
        sweep_orphans(store, timedelta(seconds=-2))  # S3 rounds its times
        files = [key.split("/") for key, _ in store.blobs.files.list(CLASSIFIERS)]
    kept_versions = len(server.items(f"/admin{classifier.path}/versions")) - 1
    return {
        "acknowledged": len(client.acknowledged) + len(client.deleted),
        "answers": client.answers,
        "nights promoted": len(promoted),
        "nights out of attempts": sum("attempts" in (night["reason"] or "") for night in nights),
        "files swept": before - len(files),
        "lost": sum(stored.get(id) != sample for id, sample in client.acknowledged.items()),
        "invented": sum(id in client.deleted or sample not in client.sent for id, sample in stored.items()),
        "mixed": client.mixed + unknown,
        "nights stuck": sum(night["state"] in ("queued", "running") for night in nights),
        "nights failed otherwise": sum(n["state"] == "failed" and "attempts" not in n["reason"] for n in nights),
        "promoted twice": server.call("GET", classifier.path)["version"] - len(set(promoted)),
        "files amiss": len({key[3] for key in files if key[2] == "images"} ^ stored.keys())
        + abs(len({key[3] for key in files if key[2] == "versions"}) - kept_versions),
    }


FAULTS = (
    *("lost", "invented", "mixed", "orphaned", "files amiss"),
    *("nights stuck", "nights failed otherwise", "promoted twice"),
)


def run(kills: int, seed: int, *, pause_seconds: float = 0.5) -> dict[str, int]:
    """Return counts, of which those named in `FAULTS` must be 0. Any reply that is an error raises."""
    stop = threading.Event()

    def repeat(step: Callable[[], None]) -> None:
        while not stop.wait(pause_seconds):
            with suppress(httpx.TransportError):
                step()

    with running("--no-worker", **SETTINGS) as server, ThreadPoolExecutor(2) as pool:
        client = Client(server.create(input_size=16), seed)
        client.teach(24)
        loops = [pool.submit(repeat, step) for step in (client.work, client.ask_for_a_night)]
        try:
            counts = kill_at_random(server, kills, random.Random(seed))
        finally:
            stop.set()
        for loop in loops:
            loop.result()
        return {"orphaned": 0, **counts, **audit(client)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(json.dumps(found := run(arguments.kills, arguments.seed), indent=2))
    raise SystemExit(any(found[fault] for fault in FAULTS))
