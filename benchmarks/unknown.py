"""What a classifier says of things that it was not taught: look-alikes, images from elsewhere, and defects."""

import io
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Benchmark, Figures, parse_arguments, print_table, run_all
from benchmarks.image_sets import Sample, by_label, load, shots
from benchmarks.metrics import Answers, auroc, hits, mean_recall, nulls
from benchmarks.peers import nearest_patch_distances
from benchmarks.server import Classifier, Server

SURE = 0.9
ELSEWHERE_IMAGES = 300
GOOD = "good"


def _told_apart(classifier: Classifier, test: list[Sample], taught: set[str], when: str = "") -> Figures:
    known, others = ([sample for sample in test if (sample.label in taught) == wanted] for wanted in (True, False))
    familiar, untaught = classifier.settled(known), classifier.predict(others)
    return {
        f"{when}AUROC": auroc(familiar, untaught),
        f"{when}top-1": 100 * hits(familiar, known).mean(),
        f"{when}taught null": nulls(familiar),
        f"{when}untaught null": nulls(untaught),
        f"{when}untaught sure": 100 * np.mean([a["label"] is not None and a["confidence"] > SURE for a in untaught]),
    }


def look_alikes(server: Server, data: Path, seed: int, *, file: str, elsewhere: str) -> Figures:
    """A fifth of the labels is left untaught."""
    train = [sample for day in by_label(load(data / file, "train"), 5, seed)[1:] for sample in day]
    classifier, test, figures = server.create(), load(data / file, "test"), {}
    classifier.teach(train)
    for when in ("day", "night"):
        if when == "night":
            figures["promoted"] = classifier.night(seed=seed)["state"] == "promoted"
        figures |= _told_apart(classifier, test, {sample.label for sample in train}, f"{when}: ")
        foreign = shots(load(data / elsewhere, "test"), ELSEWHERE_IMAGES // 7, seed)[:ELSEWHERE_IMAGES]
        figures[f"{when}: elsewhere null"] = nulls(classifier.predict(foreign))
    return figures


def small_shop(server: Server, data: Path, seed: int, *, products: int, photos: int) -> Figures:
    """A few of grocery's products are taught, by day, and all are asked."""
    train, classifier = load(data / "grocery.zip", "train"), server.create()
    sold = [sample for day in by_label(train, len({s.label for s in train}), seed)[:products] for sample in day]
    classifier.teach(shots(sold, photos, seed))
    return _told_apart(classifier, load(data / "grocery.zip", "test"), {sample.label for sample in sold})


def _is_on_defect(heatmap: list[list[float]], mask_file: bytes) -> bool:
    """Tell whether the hottest cell, or one beside it, touches the mask."""
    heat = np.array(heatmap)
    mask = Image.open(io.BytesIO(mask_file)).convert("F").resize(heat.shape[::-1], Image.Resampling.BOX)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    return bool(np.asarray(mask)[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2].any())


def _masks(file: Path) -> dict[bytes, bytes]:
    """Return each defective test image's mask."""
    with zipfile.ZipFile(file) as archive:
        names = [Path(name) for name in archive.namelist() if name.startswith("masks/") and name.endswith(".png")]
        return {archive.read(f"test/{n.parent.name}/{n.stem}.jpg"): archive.read(n.as_posix()) for n in names}


def good_parts_alone(server: Server, data: Path, seed: int) -> Figures:
    """Beside it, the peer: plain nearest patches on the same backbone."""
    train, test = (load(data / "magnets.zip", split) for split in ("train", "test"))
    classifier, masks = server.create(), _masks(data / "magnets.zip")
    classifier.teach(taught := [sample for sample in train if sample.label == GOOD])
    good, bad = ([sample for sample in test if (sample.label == GOOD) == wanted] for wanted in (True, False))
    passed, defects = classifier.settled(good), classifier.predict(bad, explain=True)
    peer_maps = nearest_patch_distances(taught, good + bad, seed)
    peer: Answers = [{"novelty": np.sort(cells, axis=None)[-3:].mean()} for cells in peer_maps]

    def on_defect(maps: list[list[list[float]]]) -> float:
        return 100 * np.mean([_is_on_defect(cells, masks[s.image]) for cells, s in zip(maps, bad, strict=True)])

    return {
        "AUROC": auroc(passed, defects),
        "good null": nulls(passed),
        "defects null": nulls(defects),
        "hottest cell on the defect": on_defect([answer["heatmap"] for answer in defects]),
        "peer: AUROC": auroc(peer[: len(good)], peer[len(good) :]),
        "peer: hottest cell": on_defect(peer_maps[len(good) :].tolist()),
    }


def known_defects(server: Server, data: Path, seed: int, *, untaught: str | None = None) -> Figures:
    """Good parts and the kinds of defect are taught, but for one if given."""
    train, test = (load(data / "magnets.zip", split) for split in ("train", "test"))
    classifier, figures = server.create(normal_label=GOOD), {}
    classifier.teach([sample for sample in train if sample.label != untaught])
    known = [sample for sample in test if sample.label != untaught]
    for when in ("day", "night"):
        if when == "night":
            figures["promoted"] = classifier.night(seed=seed)["state"] == "promoted"
        answers = classifier.settled(known)
        good, bad = (
            [a for a, s in zip(answers, known, strict=True) if (s.label == GOOD) == is_good]
            for is_good in (True, False)
        )
        figures |= {
            f"{when}: mean recall": mean_recall(answers, known),
            f"{when}: good null": nulls(good),
            f"{when}: defects called good": 100 * np.mean([answer["label"] == GOOD for answer in bad]),
        }
        if untaught:
            new = classifier.predict([sample for sample in test if sample.label == untaught])
            figures[f"{when}: new kind null"] = nulls(new)
            figures[f"{when}: new kind called good"] = 100 * np.mean([answer["label"] == GOOD for answer in new])
    return figures


RUNS: dict[str, Benchmark] = {
    "grocery": partial(look_alikes, file="grocery.zip", elsewhere="pacs.zip"),
    "eurosat": partial(look_alikes, file="eurosat.zip", elsewhere="pacs.zip"),
    "pacs": partial(look_alikes, file="pacs.zip", elsewhere="eurosat.zip"),
    "9-products": partial(small_shop, products=9, photos=10),
    "2-products": partial(small_shop, products=2, photos=5),
    "1-product": partial(small_shop, products=1, photos=5),
    "good-parts-alone": good_parts_alone,
    "known-defects": known_defects,
    "new-defect": partial(known_defects, untaught="crack"),
}

if __name__ == "__main__":
    for name, figures in run_all(RUNS, parse_arguments(__doc__, list(RUNS))).items():
        print_table("Run", {name: figures})
