"""Labelled image sets, and the ways to deal them out over days."""

import functools
import io
import random
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image


class Sample(NamedTuple):
    label: str
    image: bytes
    domain: str = ""


def png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


@functools.cache
def load(path: Path, split: str, *, per_label: int | None = None) -> list[Sample]:
    """Read a split, without exact repeats.

    A zip or folder holds `[domain/]split/label/file`. An npz holds `labels`, `<split>_x` and `<split>_y`,
    and may be cut to its first images `per_label`.
    """
    if path.suffix == ".npz":
        arrays = np.load(path)
        names, pixels, labels = arrays["labels"], arrays[f"{split}_x"], arrays[f"{split}_y"]
        rows = sorted(row for label in np.unique(labels) for row in np.flatnonzero(labels == label)[:per_label])
        samples = [Sample(str(names[labels[row]]), png(pixels[row])) for row in rows]
    else:
        if path.is_dir():
            files = {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}
        else:
            with zipfile.ZipFile(path) as archive:
                files = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
        named = [(PurePosixPath(name).parts, image) for name, image in sorted(files.items())]
        samples = [Sample(at[-2], image, "/".join(at[:-3])) for at, image in named if at[-3:-2] == (split,)]
    return list({sample.image: sample for sample in samples}.values())


def omniglot(path: Path, label_count: int, seed: int) -> list[Sample]:
    """Draw characters from the evaluation alphabets."""
    arrays = np.load(path)
    names, pixels, labels = arrays["labels"], arrays["x"], arrays["y"]
    chosen = random.Random(seed).sample(np.flatnonzero(~arrays["background"]).tolist(), label_count)
    return [Sample(str(names[labels[row]]), png(pixels[row])) for row in np.flatnonzero(np.isin(labels, chosen))]


def shots(samples: list[Sample], count: int, seed: int) -> list[Sample]:
    """Draw `count` samples of each label."""
    by_label = defaultdict(list)
    for sample in random.Random(seed).sample(samples, len(samples)):
        by_label[sample.label].append(sample)
    return [sample for drawn in by_label.values() for sample in drawn[:count]]


def flipped(samples: list[Sample], seed: int) -> list[Sample]:
    """Give 5% of the samples a wrong label."""
    chance, labels, changed = random.Random(seed), sorted({sample.label for sample in samples}), list(samples)
    for row in chance.sample(range(len(samples)), len(samples) // 20):
        changed[row] = samples[row]._replace(label=chance.choice([own for own in labels if own != samples[row].label]))
    return changed


def by_label(samples: list[Sample], day_count: int, seed: int) -> list[list[Sample]]:
    """Deal into days that share no label."""
    labels = sorted({sample.label for sample in samples})
    random.Random(seed).shuffle(labels)
    return [[sample for sample in samples if sample.label in labels[day::day_count]] for day in range(day_count)]


def by_domain(samples: list[Sample]) -> list[list[Sample]]:
    return [[s for s in samples if s.domain == domain] for domain in sorted({s.domain for s in samples})]
