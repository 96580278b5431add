"""Nightschool beside LitServe, on the same cores and images, by day and after a night.

It needs the `benchmarks` extra. A name is a zip or folder of `train/<label>/<file>` and `test/<label>/<file>`.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from app.encoding.bases import ensure_base
from app.encoding.decoding.decode import Upload
from app.encoding.encoder import Encoder
from app.encoding.reading import Reading
from app.encoding.runtimes.hardware import Hardware
from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, load, shots
from benchmarks.peers import embed
from benchmarks.served_peer import serving, tunings
from benchmarks.server import REFIT_SECONDS, Classifier, Server, log, percent_right, wait_for
from benchmarks.timing import Send, median_ms, milliseconds, percentiles, phone_photo, sender, throughput


class Trial:
    def __init__(self, test: list[Sample]) -> None:
        self.asked = shots(test, 3, 0)
        self.images = [sample.image for sample in self.asked]
        self._photos = [phone_photo(image) for image in self.images[:8]] * 4

    def speeds(self, send: Send) -> tuple[Figures, list[dict[str, Any]]]:
        rate, replies = throughput(send, self.images)
        return {
            "a second": rate,
            "median ms": median_ms(send, self.images[:40]),
            "12 MP a second": throughput(send, self._photos)[0],
            "12 MP median ms": median_ms(send, self._photos[:8]),
        }, replies

    def peer(self, train: list[Sample]) -> Figures:
        """Return the best of each figure over the peer's tunings."""
        names, found = sorted({sample.label for sample in train}), []
        labels = torch.tensor([names.index(sample.label) for sample in train])
        with tempfile.NamedTemporaryFile() as index:
            save_file({"embeddings": embed(train).cpu(), "labels": labels}, index.name)
            for tuning in tunings():
                with serving(Path(index.name), tuning) as http:
                    figures, replies = self.speeds(sender(http, "/predict"))
                found.append(figures | {"top-1": percent_right([names[r["label"]] for r in replies], self.asked)})
                log.info("The peer, %s: %s", tuning, found[-1])
        return {name: (min if name.endswith("ms") else max)(own[name] for own in found) for name in found[0]}

    def ours(self, classifier: Classifier) -> Figures:
        time.sleep(2 * REFIT_SECONDS)
        figures, replies = self.speeds(predictor(classifier))
        guesses = [reply["predictions"][0]["candidates"][0]["label"] for reply in replies]
        return figures | {"top-1": percent_right(guesses, self.asked)}


def predictor(classifier: Classifier) -> Send:
    return sender(classifier.server.http, f"/v1{classifier.path}/predict")


def encoder_rate(server: Server, images: list[bytes]) -> float:
    settings = server.settings
    encoder = Encoder(ensure_base(server.open_store(), settings.backbone, None), Hardware("auto", settings.threads))
    uploads = [Upload("", image) for image in images]
    return 1000 * len(images) / milliseconds(encoder.encode, uploads, Reading(None))


def teach_by_command(classifier: Classifier, train: list[Sample]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number, sample in enumerate(train):
            (own := Path(folder, sample.label)).mkdir(exist_ok=True)
            (own / f"{number:06}.jpg").write_bytes(sample.image)
        return 1000 * len(train) / milliseconds(classifier.server.command_line, "teach", classifier.name, folder)


def beside_a_night(classifier: Classifier, images: list[bytes]) -> Figures:
    send, server = predictor(classifier), classifier.server
    idle = [milliseconds(send, image) for image in images]
    path = f"/admin/nights/{classifier.start_night()}"
    wait_for(lambda: server.call("GET", path)["progress"] > 0.02, seconds=600)
    busy = [milliseconds(send, image) for image in images]
    server.call("DELETE", path)
    return percentiles("idle", idle) | percentiles("in a night", busy)


def race(server: Server, data: Path, seed: int, *, file: str, arguments: argparse.Namespace) -> Figures:
    train, test = load(data / file, "train"), load(data / file, "test")
    trial, classifier, spare = Trial(test), server.create(input_size=arguments.input_size), server.create()
    spare.teach(shots(train, 1, seed))
    own = {
        "encoder, a second": encoder_rate(server, trial.images),
        "`nightschool teach`, a second": teach_by_command(classifier, train),
    }
    rows = {"peer": trial.peer(train), "by day": trial.ours(classifier)}
    teach = sender(server.http, f"/v1{spare.path}/samples", label=train[0].label)
    own["teaching one, median ms"] = median_ms(teach, trial.images[:40])
    log.info("%s", rows)
    if not arguments.no_night:
        night = classifier.night(seed=seed)
        own |= {"night, minutes": night["report"]["seconds"] / 60, "input size": night["report"]["input_size"]}
        rows["after a night"] = trial.ours(classifier)
        own["top-1 on the whole test set"] = classifier.accuracy(test)
    print_table(file, rows)
    log.info("%s", own)
    return own | beside_a_night(classifier, trial.images)


def more_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input-size", type=int)
    parser.add_argument("--no-night", action="store_true")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["grocery.zip"], more=more_arguments)
    runs = {file: partial(race, file=file, arguments=arguments) for file in arguments.names}
    print_table("Run", run_all(runs, arguments))
