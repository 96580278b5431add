"""Comparing two versions on the same samples."""

from torch import Tensor


def paired_gain(differences: Tensor, labels: Tensor) -> tuple[float, float]:
    """Return the mean over labels of per-group differences, and its z score if their signs were coin tosses."""
    if not len(labels):
        return 0.0, 0.0
    weighted = differences / labels.bincount()[labels] / len(labels.unique())
    return float(weighted.sum()), float(weighted.sum() / weighted.norm().clamp(min=1e-12))
