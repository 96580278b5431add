"""Drive a server through days and nights, and print its top-1 accuracy beside frozen-model peers.

A name may also be the path of your own zip or folder of `train/<label>/<file>` and `test/<label>/<file>`.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, by_domain, by_label, flipped, load, omniglot, shots
from benchmarks.metrics import calibration_error, hits, nulls
from benchmarks.peers import peer_accuracies
from benchmarks.server import Server, log

Days = list[list[Sample]]
Deal = Callable[[list[Sample], int], Days]  # samples and a seed
Stream = Callable[[Path, int], tuple[Days, list[Sample]]]  # the data folder and a seed -> the days and the test set

SPLITS = ("train", "test")
TILES = ("AnnualCrop", "HerbaceousVegetation", "Highway", "Pasture", "PermanentCrop", "River")


def dealt(file: str, deal: Deal = lambda train, seed: [train]) -> Stream:
    return lambda data, seed: (deal(load(data / file, "train"), seed), load(data / file, "test"))


def few(count: int) -> Deal:
    return lambda train, seed: [shots(train, count, seed)]


def tiles(deal: Deal) -> Stream:
    """Six of eurosat's labels, which are easily confused, so that many seeds are affordable."""

    def stream(data: Path, seed: int) -> tuple[Days, list[Sample]]:
        train, test = ([s for s in load(data / "eurosat.zip", split) if s.label in TILES] for split in SPLITS)
        return deal(train, seed), test

    return stream


def unequal(train: list[Sample], seed: int) -> Days:
    labels = by_label(train, len({sample.label for sample in train}), seed)
    return [[s for rank, own in enumerate(labels) for s in shots(own, (2, 5, 10, 25, 60)[rank % 5], seed)]]


def characters(data: Path, seed: int) -> tuple[Days, list[Sample]]:
    drawings = omniglot(data / "omniglot.npz", 100, seed)
    train = shots(drawings, 5, seed)
    return by_label(train, 5, seed), sorted(set(drawings) - set(train))


def objects(data: Path, seed: int) -> tuple[Days, list[Sample]]:
    train, test = load(data / "cifar100.npz", "train", per_label=60), load(data / "cifar100.npz", "test", per_label=10)
    return by_label(shots(train, 20, seed), 10, seed), test


STREAMS: dict[str, Stream] = {
    "cifar100-10-nights": objects,
    "grocery-5-nights": dealt("grocery.zip", lambda train, seed: by_label(train, 5, seed)),
    "omniglot-5-nights": characters,
    "pacs-4-nights": dealt("pacs.zip", lambda train, seed: by_domain(train)),
    "grocery": dealt("grocery.zip"),
    "grocery-5-each": dealt("grocery.zip", few(5)),
    "eurosat": dealt("eurosat.zip"),
    "eurosat-5-each": dealt("eurosat.zip", few(5)),
    "pacs": dealt("pacs.zip"),
    "pacs-5-each": dealt("pacs.zip", few(5)),
    **{f"tiles-{count}-each": tiles(few(count)) for count in (1, 2, 5, 50)},
    "tiles-unequal": tiles(unequal),
    "tiles-mislabelled": tiles(lambda train, seed: [flipped(shots(train, 20, seed), seed)]),
}


def live(stream: Stream, server: Server, data: Path, seed: int, *, peers: bool) -> Figures:
    """Each night is tested on the labels taught so far. Among the `peers` is a twin that never sleeps."""
    days, test = stream(data, seed)
    classifier, twin = server.create(), server.create()
    taught: list[Sample] = []
    changes, new_label_gains, seconds, promoted = [], [], 0.0, 0
    teaching_seconds = 0.0
    for day in days:
        new_labels = {sample.label for sample in day} - {sample.label for sample in taught}
        started = time.monotonic()
        classifier.teach(day)
        teaching_seconds += time.monotonic() - started
        taught += day
        known = {sample.label for sample in taught}
        asked = [sample for sample in test if sample.label in known]
        evening = classifier.settled(asked)
        if peers and new_labels and len(days) > 1:
            twin.teach(day)
            if promoted:
                slept = hits(evening, asked)[[sample.label in new_labels for sample in asked]].mean()
                new_label_gains.append(100 * slept - twin.accuracy([s for s in asked if s.label in new_labels]))
        started = time.monotonic()
        is_promoted = classifier.night(seed=seed)["state"] == "promoted"
        seconds += time.monotonic() - started
        morning = classifier.settled(asked) if is_promoted else evening
        before, after = (100 * hits(answers, asked).mean() for answers in (evening, morning))
        changes.append(after - before)
        promoted += is_promoted
        log.info("%s went from %.1f to %.1f on test", classifier.name, before, after)
    for own in (classifier, twin):
        server.call("DELETE", own.path)
    return (peer_accuracies(taught, test) if peers else {}) | {
        "last evening": before,
        "last morning": after,
        "worst night": min(changes),
        "promoted": promoted,
        "seconds a night": seconds / len(days),
        "nights in teachings": seconds / teaching_seconds,
        "calibration error, evening": calibration_error(evening, asked),
        "calibration error, morning": calibration_error(morning, asked),
        "null, evening": nulls(evening),
        "null, morning": nulls(morning),
        **({"new labels over frozen": statistics.mean(new_label_gains)} if new_label_gains else {}),
    }


def by_day(stream: Stream, server: Server, data: Path, seed: int, *, peers: bool) -> Figures:
    """Teach every day's samples, and never sleep."""
    (days, test), classifier = stream(data, seed), server.create()
    classifier.teach(taught := [sample for day in days for sample in day])
    figures = {"by day": classifier.accuracy(test)}
    server.call("DELETE", classifier.path)
    return (peer_accuracies(taught, test) if peers else {}) | figures


def more_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True, help="measure the peers too")
    parser.add_argument("--no-night", action="store_true", help="measure only the day")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, list(STREAMS), more=more_arguments)
    measure = by_day if arguments.no_night else live
    streams = {
        name: partial(measure, STREAMS.get(name) or dealt(name), peers=arguments.peers) for name in arguments.names
    }
    print_table("Stream", run_all(streams, arguments))
