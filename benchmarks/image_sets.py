"""Labelled image sets, and the ways to deal them out over days."""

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


def load(path: Path, split: str) -> list[Sample]:
    """Read a split, without exact repeats.

    A zip or folder holds `[domain/]split/label/file`. An npz holds `labels`, `<split>_x` and `<split>_y`.
    """
    if path.suffix == ".npz":
        arrays = np.load(path)
        labels = arrays["labels"][arrays[f"{split}_y"]]
        samples = [Sample(str(label), png(pixels)) for label, pixels in zip(labels, arrays[f"{split}_x"], strict=True)]
    else:
        if path.is_dir():
            files = {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}
        else:
            with zipfile.ZipFile(path) as archive:
                files = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
        named = [(PurePosixPath(name).parts, image) for name, image in sorted(files.items())]
        samples = [Sample(at[-2], image, "/".join(at[:-3])) for at, image in named if at[-3:-2] == (split,)]
    return list({sample.image: sample for sample in samples}.values())


def shots(samples: list[Sample], count: int, seed: int) -> list[Sample]:
    """Draw `count` samples of each label."""
    by_label = defaultdict(list)
    for sample in random.Random(seed).sample(samples, len(samples)):
        by_label[sample.label].append(sample)
    return [sample for drawn in by_label.values() for sample in drawn[:count]]


def by_label(samples: list[Sample], day_count: int, seed: int) -> list[list[Sample]]:
    """Deal into days that share no label."""
    labels = sorted({sample.label for sample in samples})
    random.Random(seed).shuffle(labels)
    return [[sample for sample in samples if sample.label in labels[day::day_count]] for day in range(day_count)]


def by_domain(samples: list[Sample]) -> list[list[Sample]]:
    return [[s for s in samples if s.domain == domain] for domain in sorted({s.domain for s in samples})]
