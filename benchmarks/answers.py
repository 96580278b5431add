"""Answers that people act on: unknown, confidence, corrections, suspects, the review queue and the ONNX file."""

import io
import json
import random
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.harness import Benchmark, Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, flipped, load, shots
from benchmarks.metrics import calibration_error, hits, nulls
from benchmarks.server import Classifier, Server

CORRECTIONS = 40
REVIEW_ROUNDS, REVIEWED_A_ROUND = 3, 10


def grocery(server: Server, data: Path, seed: int) -> Figures:
    """The strangers are the test images of pacs and eurosat."""
    test, classifier, figures = load(data / "grocery.zip", "test"), server.create(), Figures()
    strangers = load(data / "pacs.zip", "test") + load(data / "eurosat.zip", "test")
    classifier.teach(load(data / "grocery.zip", "train"))
    for when in ("day", "night"):
        if when == "night":
            classifier.night(seed=seed)
        answers = classifier.settled(test)
        figures |= {
            f"{when}: accuracy": 100 * hits(answers, test).mean(),
            f"{when}: known null": nulls(answers),
            f"{when}: strangers null": nulls(classifier.predict(strangers)),
            f"{when}: calibration error": calibration_error(answers, test),
        }
    exported = server.http.get(f"/v1/admin{classifier.path}/versions/{answers[0]['version']}/onnx").content
    pairs = zip(_onnx_guesses(exported, test), answers, strict=True)
    return figures | {"ONNX agrees": 100 * np.mean([guess == a["candidates"][0]["label"] for guess, a in pairs])}


def _onnx_guesses(exported: bytes, samples: list[Sample]) -> list[str]:
    model = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    about = json.loads(model.get_modelmeta().custom_metadata_map["nightschool"])
    images = (
        Image.open(io.BytesIO(sample.image)).convert("RGB").resize(2 * [about["input_size"]]) for sample in samples
    )
    return [about["labels"][model.run(None, {"image": np.asarray(image)})[0].argmax()] for image in images]


def corrections(server: Server, data: Path, seed: int) -> Figures:
    """Misjudged test photos of grocery are taught, and then they and near-copies of them are asked."""
    classifier, test = server.create(), load(data / "grocery.zip", "test")
    classifier.teach(load(data / "grocery.zip", "train"))
    wrong = [sample for sample, hit in zip(test, hits(classifier.settled(test), test), strict=True) if not hit]
    classifier.teach(wrong := random.Random(seed).sample(wrong, CORRECTIONS))
    copies = list(map(_near_copy, wrong))
    answers = classifier.predict(copies)
    return {
        "corrected": 100 * hits(classifier.predict(wrong), wrong).mean(),
        "near-copies": 100 * hits(answers, copies).mean(),
        "near-copies null": nulls(answers),
    }


def _near_copy(sample: Sample) -> Sample:
    image, buffer = Image.open(io.BytesIO(sample.image)).convert("RGB"), io.BytesIO()
    image.crop((image.width // 25, image.height // 25, image.width, image.height)).save(buffer, "JPEG", quality=70)
    return sample._replace(image=buffer.getvalue())


def wrong_labels(server: Server, data: Path, seed: int) -> Figures:
    """cifar100, 20 a label, with 5% of the labels flipped. They are then put right, and confidence is measured."""
    train, classifier = shots(load(data / "cifar100.npz", "train", per_label=60), 20, seed), server.create()
    taught = flipped(train, seed)
    ids = classifier.teach(taught)
    flips = {id: right.label for id, right, given in zip(ids, train, taught, strict=True) if right != given}
    suspects = server.call("GET", f"{classifier.path}/insight", params={"suspects": len(train) // 10, "wait": True})[
        "suspects"
    ]
    _decide(classifier, flips)
    answers = classifier.settled(test := load(data / "cifar100.npz", "test", per_label=10))
    return {
        "flips in the top tenth": 100 * sum(suspect["sample_id"] in flips for suspect in suspects) / len(flips),
        "accuracy": 100 * hits(answers, test).mean(),
        "calibration error": calibration_error(answers, test),
    }


def _decide(classifier: Classifier, labels: dict[str, str]) -> None:
    decisions = [{"sample_id": id, "label": label} for id, label in labels.items()]
    classifier.server.call("POST", f"{classifier.path}/review", json={"samples": decisions})


def review(server: Server, data: Path, seed: int, *, file: str) -> Figures:
    """Two samples a label are taught and the rest wait. Three rounds of ten are labelled, by the queue or by chance."""
    train, test, classifier = load(data / file, "train"), load(data / file, "test"), server.create()
    classifier.teach(first := shots(train, 2, seed))
    waiting = [sample for sample in train if sample not in first]
    truth = {id: sample.label for id, sample in zip(classifier.teach(waiting, labelled=False), waiting, strict=True)}
    by_chance = random.Random(seed).sample(sorted(truth), REVIEW_ROUNDS * REVIEWED_A_ROUND)
    _decide(classifier, {id: truth[id] for id in by_chance})
    figures = {"by chance": classifier.accuracy(test)}
    server.call("PATCH", f"{classifier.path}/samples", params={"id": by_chance}, json={"label": None})
    for _ in range(REVIEW_ROUNDS):
        items = server.call("GET", f"{classifier.path}/review", params={"limit": REVIEWED_A_ROUND})["items"]
        _decide(classifier, {item["sample_id"]: truth[item["sample_id"]] for item in items})
    return figures | {"by the queue": classifier.accuracy(test)}


RUNS: dict[str, Benchmark] = {
    "grocery": grocery,
    "corrections": corrections,
    "wrong-labels": wrong_labels,
    **{f"review-{name}": partial(review, file=f"{name}.zip") for name in ("eurosat", "pacs")},
}

if __name__ == "__main__":
    for name, figures in run_all(RUNS, parse_arguments(__doc__, list(RUNS))).items():
        print_table("Run", {name: figures})
