"""Figures from a server's answers, in per cent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.image_sets import Sample

Answers = Sequence[dict[str, Any]]
BINS = 15


def hits(answers: Answers, samples: Sequence[Sample]) -> np.ndarray:
    return np.array([a["candidates"][0]["label"] == s.label for a, s in zip(answers, samples, strict=True)])


def calibration_error(answers: Answers, samples: Sequence[Sample]) -> float:
    """Expected calibration error over equal bins of confidence."""
    confidences = np.array([answer["confidence"] for answer in answers])
    gaps = np.bincount((confidences * BINS).astype(int).clip(max=BINS - 1), hits(answers, samples) - confidences)
    return 100 * float(np.abs(gaps).sum()) / len(answers)


def nulls(answers: Answers) -> float:
    return 100 * sum(answer["label"] is None for answer in answers) / len(answers)


def auroc(known: Answers, strange: Answers) -> float:
    """The chance that a strange image has more novelty than a known one."""
    low, high = (np.array([answer["novelty"] for answer in answers]) for answers in (known, strange))
    return 50 * (1 + float(np.sign(high[:, None] - low).mean()))


def mean_recall(answers: Answers, samples: Sequence[Sample]) -> float:
    """Every label counts alike, however many test images it has."""
    labels, right = np.array([sample.label for sample in samples]), hits(answers, samples)
    return 100 * float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))
