"""What a night gains from unlabelled images, when 5 samples of each label are taught and the rest have no label."""

import random
from functools import partial
from pathlib import Path

from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import load, shots
from benchmarks.server import Server

LABELLED = 5


def night_with(server: Server, data: Path, seed: int, *, file: str, elsewhere: str | None = None) -> Figures:
    """With `elsewhere`, as many unlabelled images again come from that set."""
    train, classifier = load(data / file, "train"), server.create()
    classifier.teach(labelled := shots(train, LABELLED, seed))
    unlabelled = sorted(set(train) - set(labelled))
    if elsewhere:
        unlabelled += random.Random(seed).sample(load(data / elsewhere, "train"), len(unlabelled))
    classifier.teach(random.Random(seed).sample(unlabelled, len(unlabelled)), labelled=False)
    night = classifier.night(seed=seed)
    return {
        "after a night": classifier.accuracy(load(data / file, "test")),
        "promoted": night["state"] == "promoted",
        "unlabelled images used": night["report"]["samples"]["unlabelled"],
    }


RUNS = {
    "eurosat": partial(night_with, file="eurosat.zip"),
    "eurosat-half-from-elsewhere": partial(night_with, file="eurosat.zip", elsewhere="pacs.zip"),
    "grocery": partial(night_with, file="grocery.zip"),
    "grocery-half-from-elsewhere": partial(night_with, file="grocery.zip", elsewhere="cifar100.npz"),
}

if __name__ == "__main__":
    print_table("Run", run_all(RUNS, parse_arguments(__doc__, list(RUNS))))
