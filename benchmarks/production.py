"""A classifier in use: how honest its own estimate is, how soon it notices drift, and what its log costs."""

import io
import random
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from app.learning.evidence.drift import MOST_PAST, RECENT, Answered, drift_scores
from app.serving.drift import BEGINS_AT, ENDS_AT
from app.serving.recorder import CHECK_DRIFT_EVERY, WRITE_SECONDS
from app.store.prediction_log import append
from app.store.queries import get_classifier
from app.store.tables import first_id_at, now, predictions
from benchmarks.accuracy import STREAMS
from benchmarks.harness import Benchmark, Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, load, png, shots
from benchmarks.server import Classifier, Server
from benchmarks.timing import milliseconds, sender

STEADY, CHANGED = 200, 200  # predictions before a change, and the most after it
STEADY_STREAM = 100_000
LOGGED = 1_000_000
COST_PAIRS, COST_RUN = 20, 30  # runs with and without the log, and the requests in each


def estimate(server: Server, data: Path, seed: int, *, stream: str) -> Figures:
    (days, test), classifier = STREAMS[stream](data, seed), server.create()
    classifier.teach([sample for day in days for sample in day])
    classifier.teach(test, split="test")
    insight, evaluation = server.call("GET", f"{classifier.path}/insight?wait=true"), classifier.judged(0)
    return {
        "insight": 100 * insight["accuracy"],
        "it says that it cannot know": insight["doubt"] is not None,
        "evaluation": 100 * evaluation["accuracy"],
        "test samples like taught ones": evaluation["like_taught"],
    }


def _until_noticed(classifier: Classifier, steady: list[Sample], changed: list[Sample]) -> Figures:
    def has_drifted(samples: list[Sample]) -> bool:
        classifier.predict(samples)
        time.sleep(3 * WRITE_SECONDS)
        return classifier.server.call("GET", f"{classifier.path}/stats")["drift"]["detected"]

    classifier.settled(steady[:1], record=False)
    has_drifted(steady)
    false_alarms, count = _false_alarms(classifier), 0
    for part in batched(changed, CHECK_DRIFT_EVERY, strict=False):
        count += len(part)
        if has_drifted(list(part)):
            return {"noticed after": count, "false alarms in 10,000": false_alarms}
    return {"noticed after": float("inf"), "false alarms in 10,000": false_alarms}


def _false_alarms(classifier: Classifier) -> float:
    """Draw a long steady stream from the answers logged so far, and check it as the server would."""
    with closing(classifier.server.open_store()) as store, store.read() as connection:
        own = predictions.c.classifier_id == get_classifier(connection, classifier.name).id
        rows = connection.execute(predictions.select().where(own)).all()
    columns = [np.array([getattr(row, name) for row in rows]) for name in Answered._fields[:-1]]
    columns.append(np.unique([row.label_id for row in rows], return_inverse=True)[1])
    drawn, alarms, is_drifting = np.random.default_rng(0).integers(len(rows), size=STEADY_STREAM), 0, False
    for end in range(0, STEADY_STREAM, CHECK_DRIFT_EVERY):
        latest = drawn[:end][-RECENT - MOST_PAST :]
        if scores := drift_scores(Answered(*(column[latest] for column in columns)), was_taught=False):
            was_drifting, is_drifting = is_drifting, max(scores.values()) >= (ENDS_AT if is_drifting else BEGINS_AT)
            alarms += is_drifting and not was_drifting
    return alarms * 10_000 / STEADY_STREAM


def to_sketches(server: Server, data: Path, seed: int, *, taught: tuple[str, ...]) -> Figures:
    train, test = (load(data / "pacs.zip", split) for split in ("train", "test"))
    classifier, chance = server.create(), random.Random(seed)
    classifier.teach(shots([sample for sample in train if sample.domain in taught], 15, seed))
    photos, sketches = ([sample for sample in test if sample.domain == domain] for domain in ("photo", "sketch"))
    return _until_noticed(classifier, chance.choices(photos, k=STEADY), chance.choices(sketches, k=CHANGED))


def worse_camera(server: Server, data: Path, seed: int, *, spoil: Callable[[Image.Image], Image.Image]) -> Figures:
    classifier = server.create()
    classifier.teach(shots(load(data / "grocery.zip", "train"), 3, seed))
    asked = random.Random(seed).sample(load(data / "grocery.zip", "test"), STEADY + CHANGED)
    spoilt = [Sample(s.label, png(np.asarray(spoil(Image.open(io.BytesIO(s.image)))))) for s in asked[STEADY:]]
    return _until_noticed(classifier, asked[:STEADY], spoilt)


def log_cost(server: Server, data: Path, seed: int) -> Figures:
    """Short runs of requests, with and without the log in turns, since a shared machine's speed wanders.

    A run is long enough for several writes and about one check for drift.
    """
    classifier, test = server.create(), load(data / "eurosat.zip", "test")
    classifier.teach(shots(load(data / "eurosat.zip", "train"), 5, seed))
    classifier.settled(test[:CHECK_DRIFT_EVERY], record=False)
    _fill_log(classifier, MOST_PAST + RECENT)

    def mean_ms(*, record: bool) -> float:
        send = sender(server.http, f"/v1{classifier.path}/predict?record={record}")
        mean = statistics.mean(milliseconds(send, sample.image) for sample in test[:COST_RUN])
        time.sleep(WRITE_SECONDS)  # so that its last write does not fall into the next run
        return mean

    pairs = []
    for turn in range(COST_PAIRS):
        times = {record: mean_ms(record=record) for record in ((True, False) if turn % 2 else (False, True))}
        pairs.append((times[True], times[False]))
    costs = [100 * (logged / unlogged - 1) for logged, unlogged in pairs]
    return {
        "a prediction, ms": statistics.mean(logged for logged, _ in pairs),
        "cost, %": statistics.mean(costs),
        "its standard error": statistics.stdev(costs) / len(costs) ** 0.5,
    }


def _fill_log(classifier: Classifier, count: int, span: timedelta = timedelta(days=1)) -> None:
    chance, start = random.Random(0), now() - span
    with closing(classifier.server.open_store()) as store:
        for part in batched(range(count), 20_000, strict=False):
            rows = [
                {"id": f"{first_id_at(start + span * number / count)}{number:010x}", "version": 0, "template_count": 1}
                | {"label_id": f"{chance.randrange(10):024}", "is_unknown": chance.random() < 0.1}
                | {name: chance.random() for name in Answered._fields[:-1]}
                for number in part
            ]
            with store.write() as connection:
                append(connection, get_classifier(connection, classifier.name).id, rows)


def million(server: Server, data: Path, seed: int) -> Figures:
    """They are logged within ten hours, so a time that cuts an hour has up to 100,000 of them to count."""
    classifier, path = server.create(backbone="pixels"), server.data_dir / "nightschool.db"
    size = path.stat().st_size
    _fill_log(classifier, LOGGED, timedelta(hours=10))
    between = {"after": (now() - timedelta(hours=8)).isoformat(), "before": (now() - timedelta(hours=1)).isoformat()}
    ask = partial(server.call, "GET", f"{classifier.path}/stats")
    assert ask()["predictions"] == LOGGED
    return {
        "all, ms": milliseconds(ask),
        "between two times, ms": milliseconds(partial(ask, params=between)),
        "MB": (path.stat().st_size - size) / 1e6,
    }


ESTIMATED = ("grocery", "grocery-5-each", "eurosat", "eurosat-5-each", "pacs", "pacs-5-each", "cifar100-10-nights")
RUNS: dict[str, Benchmark] = {
    **{f"estimate-{stream}": partial(estimate, stream=stream) for stream in ESTIMATED},
    "sketches": partial(to_sketches, taught=("photo",)),
    "taught-sketches": partial(to_sketches, taught=("photo", "sketch")),
    "blurred": partial(worse_camera, spoil=lambda image: image.filter(ImageFilter.GaussianBlur(2))),
    "darkened": partial(worse_camera, spoil=lambda image: ImageEnhance.Brightness(image).enhance(0.4)),
    "log-cost": log_cost,
    "million": million,
}

if __name__ == "__main__":
    for name, figures in run_all(RUNS, parse_arguments(__doc__, list(RUNS))).items():
        print_table("Run", {name: figures})
