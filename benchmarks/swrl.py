"""The SWRL paper's three settings and its ablations, keeping no image unless asked.

A name is a file in the data folder, or the path of your own zip or folder of `[domain/]train|test/<label>/<file>`.
With domains, each is a night. Otherwise the labels are dealt out over the nights.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from app.encoding.version_files import MEMORY
from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, by_domain, by_label, load, omniglot, shots
from benchmarks.lending import lend_network
from benchmarks.metrics import hits
from benchmarks.server import Classifier, Server, log

PLAIN = {"replay": False, "ripples_in_drift": False, "retention": 0}
VARIANTS: dict[str, dict[str, Any]] = {  # what each asks of its nights
    "default": {},
    "never-slept": {},
    "ungated": {"gate": False},
    "no-anchoring": {"gate": False, "options": {"anchoring": 0}},
    "no-retention": {"gate": False, "options": {"retention": 0}},
    "no-ripples-in-drift": {"gate": False, "options": {"ripples_in_drift": False}},
    "with-preview": {"gate": False, "options": {"preview": True}},
    "with-learned-pi": {"gate": False, "options": {"integration": "learned"}},
    "plain-fine-tuning": {"gate": False, "options": PLAIN},
    "plain-fine-tuning-gated": {"options": PLAIN},
    "paper": {"gate": False, "recipe": "paper"},
    "paper-preview-only": {"gate": False, "recipe": "paper", "options": {"hippocampus": False}},
    "paper-constant-pi": {"gate": False, "recipe": "paper", "options": {"integration": "constant"}},
    "paper-literal-eq-7": {"gate": False, "recipe": "paper", "options": {"protection": "literal"}},
    "all-at-once": {},
    "sleep": {"method": "sleep"},
}


def splits(path: Path, seed: int, arguments: argparse.Namespace) -> tuple[list[Sample], list[Sample]]:
    if path.name == "omniglot.npz":
        drawings = omniglot(path, 50, seed)
        train = shots(drawings, arguments.per_label or 10, seed)
        return train, sorted(set(drawings) - set(train))
    return load(path, "train", per_label=arguments.per_label), load(path, "test", per_label=arguments.test_per_label)


def expected_change(night: dict[str, Any], labels_by_day: list[list[str]]) -> float:
    """Return the gate's estimate of what a night does to the mean recall of these labels, in points."""
    labels = {label for day in labels_by_day for label in day}
    recalls = [recall for recall in night["report"]["gate"]["labels"] if recall["label"] in labels]
    return 100 * mean([recall["candidate"] - recall["active"] for recall in recalls] or [0])


def memory_megabytes(server: Server) -> float:
    """Return the size of the memory that the server wrote last."""
    files = [file.stat() for file in server.data_dir.rglob(MEMORY)]
    return max(files, key=lambda file: file.st_mtime).st_size / 1e6 if files else 0


def live(server: Server, data: Path, seed: int, *, file: str, variant: str, arguments: argparse.Namespace) -> Figures:
    train, test = splits(data / file, seed, arguments)
    has_domains = len({sample.domain for sample in train}) > 1
    days = by_domain(train) if has_domains else by_label(train, arguments.nights, seed)
    labels = [sorted({sample.label for sample in day}) for day in days]
    tests = by_domain(test) if has_domains else [[s for s in test if s.label in own] for own in labels]
    tracked = [shots(own, arguments.tracked, seed) if arguments.tracked else own for own in tests]
    classifier = server.create(
        backbone=arguments.backbone,
        input_size=arguments.input_size,
        keep_images=arguments.keep_images or variant == "sleep",
    )

    def scores(sets: list[list[Sample]], asked: Classifier = classifier) -> list[float]:
        queries = [{"labels": own} if arguments.tasks else {} for own in labels]
        return [100 * hits(asked.settled(s, **q), s).mean() for s, q in zip(sets, queries, strict=False)]

    def top_1(by_day: list[float]) -> float:
        return sum(accuracy * len(own) for accuracy, own in zip(by_day, tests, strict=True)) / sum(map(len, tests))

    twins: dict[str, Classifier] = {}  # each has the network of one moment, and is taught everything at the end

    def make_twin(name: str) -> None:
        twins[name] = server.create(backbone=arguments.backbone, input_size=arguments.input_size)
        lend_network(classifier, [twins[name]])

    sleeping = {"never-slept": [], "all-at-once": [len(days) - 1]}.get(variant, range(len(days)))
    request = {"method": "swrl", "seed": seed} | VARIANTS[variant]
    request["options"] = arguments.options | request.get("options", {})
    history: list[list[float]] = []  # after each night, the accuracy on each day so far
    seconds, promoted = [], 0
    changes: list[tuple[float, float]] = []  # what a promotion did to the earlier days, and what the gate expected
    for number, day in enumerate(days):
        classifier.teach(day)
        before, night = scores(tracked[:number]) if number in sleeping else [], None
        if number in sleeping:
            started = time.monotonic()
            night = classifier.night(**request)
            promoted += night["state"] == "promoted"
            seconds.append(time.monotonic() - started)
            log.info("%s: %s %s", night["state"], night["reason"], (night["report"] or {}).get("training"))
            log.info("The memory takes %.1f MB", memory_megabytes(server))
            if arguments.first_night_only and number == 0:
                make_twin("first night only")
        history.append(scores(tracked[: number + 1]))
        log.info("%s scores %s", classifier.name, " ".join(f"{accuracy:.1f}" for accuracy in history[-1]))
        if before and night and night["state"] == "promoted" and night["report"]["gate"]:
            changes.append((mean(history[-1][:number]) - mean(before), expected_change(night, labels[:number])))
            log.info("Earlier days changed by %.1f, and the gate expected %.1f", *changes[-1])
    last, earlier = history[-1], range(max(1, len(days) - 1))
    final = scores(tests) if arguments.tracked else last
    log.info("%s ends at %s", classifier.name, " ".join(f"{accuracy:.1f}" for accuracy in final))
    figures = {"top-1": top_1(final), "the first day's labels": final[0]}
    if changes:
        figures["earlier days' worst change in a promotion"] = min(change for change, _ in changes)
        figures["the gate's mean error on that change"] = mean(abs(change - expected) for change, expected in changes)
    if arguments.encode_again and promoted:
        make_twin("encoded again")
    for name, twin in twins.items():
        twin.teach(train)
        by_day = scores(tests, twin)
        figures |= {f"top-1, {name}": top_1(by_day), f"the first day's labels, {name}": by_day[0]}
        server.call("DELETE", twin.path)
    server.call("DELETE", classifier.path)
    return figures | {
        "average accuracy": mean(final),
        "backward transfer": mean(last[day] - history[day][day] for day in earlier),
        "forgetting": mean(max(after[day] for after in history[day:]) - last[day] for day in earlier),
        "promoted": promoted,
        "seconds a later night": mean(seconds[1:] or [0]),
    }


def more_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--nights", type=int, default=5, help="for a set without domains")
    parser.add_argument("--tasks", action="store_true", help="task-incremental: choose among the day's own labels")
    parser.add_argument("--keep-images", action="store_true", help="to encode templates again; training reads none")
    parser.add_argument(
        "--encode-again",
        action="store_true",
        help="also score a pretrained network with templates from the erased images, to see what carrying them loses",
    )
    parser.add_argument(
        "--first-night-only",
        action="store_true",
        help="also score a pretrained network as the first night left it, to see what the later nights add",
    )
    parser.add_argument("--backbone")
    parser.add_argument("--input-size", type=int)
    parser.add_argument("--per-label", type=int, help="cut an npz to its first training images of each label")
    parser.add_argument("--test-per-label", type=int, help="and its test images")
    parser.add_argument("--tracked", type=int, help="test images a label for backward transfer and forgetting")
    parser.add_argument("--options", type=json.loads, default={}, help="of every night, as JSON")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["grocery.zip", "pacs.zip"], more=more_arguments)
    runs = {
        f"{file}, {variant}": partial(live, file=file, variant=variant, arguments=arguments)
        for file in arguments.names
        for variant in arguments.variants
    }
    arguments.names = list(runs)
    print_table("Run", run_all(runs, arguments))
