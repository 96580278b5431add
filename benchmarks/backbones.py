"""Accuracy by day against speed for each backbone, and how well its export in 8 bits keeps its answers."""

import io
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, load, shots
from benchmarks.server import Classifier, Server, percent_right

BACKBONES = (
    "facebook/dinov2-small",
    "facebook/dinov2-with-registers-small",
    "facebook/dinov2-base",
    "google/siglip-base-patch16-224",
    "google/vit-base-patch16-224",
    "microsoft/resnet-18",
    "microsoft/resnet-50",
)
TAUGHT, ASKED = 5, 6  # photos a label; with more, the larger backbones would take a CPU an hour
MEGABYTE = 1_000_000


def compare(backbone: str, server: Server, data: Path, seed: int) -> Figures:
    classifier = server.create(backbone=backbone)
    classifier.teach(shots(load(data / "grocery.zip", "train"), TAUGHT, seed))
    asked = shots(load(data / "grocery.zip", "test"), ASKED, seed)
    classifier.settled(asked[:1])
    started = time.perf_counter()
    guesses = classifier.guesses(asked)
    figures = {"by day": percent_right(guesses, asked), "images a second": len(asked) / (time.perf_counter() - started)}
    server.call("DELETE", classifier.path)
    return figures


def exported_guesses(classifier: Classifier, asked: list[Sample], bits: int) -> tuple[list[str], int]:
    """Return them with the size of the file."""
    import onnxruntime

    number = classifier.server.call("GET", classifier.path)["version"]
    file = classifier.server.http.get(f"/v1/admin{classifier.path}/versions/{number}/onnx?bits={bits}").content
    session = onnxruntime.InferenceSession(file)
    about, guesses = json.loads(session.get_modelmeta().custom_metadata_map["nightschool"]), []
    for sample in asked:
        picture = Image.open(io.BytesIO(sample.image)).convert("RGB")
        pixels = np.asarray(picture.resize((about["input_size"],) * 2, Image.Resampling.BICUBIC))
        guesses.append(about["labels"][session.run(None, {"image": pixels})[0].argmax()])
    return guesses, len(file)


def export(file: str, server: Server, data: Path, seed: int) -> Figures:
    classifier, figures = server.create(), Figures()
    classifier.teach(shots(load(data / file, "train"), 2 * TAUGHT, seed))
    test = load(data / file, "test")
    asked = shots(test, 500 // len({sample.label for sample in test}), seed)
    served = [Sample(guess, b"") for guess in classifier.guesses(asked)]
    for bits in (32, 8):
        guesses, size = exported_guesses(classifier, asked, bits)
        figures |= {f"MB, {bits} bits": size / MEGABYTE, f"agree, {bits} bits": percent_right(guesses, served)}
    server.call("DELETE", classifier.path)
    return figures


CASES = {name.partition("/")[2]: partial(compare, name) for name in BACKBONES} | {
    f"export-{name}": partial(export, f"{name}.zip") for name in ("grocery", "pacs")
}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, list(CASES))
    print_table("Case", run_all({name: CASES[name] for name in arguments.names}, arguments))
