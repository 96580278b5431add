"""Turning scores into confidence, and distance into novelty."""

from dataclasses import dataclass

from torch import Tensor

UNTESTED_SCALE = 12.0  # with one sample of each label, nothing can be left out, and answers are often wrong
PRIOR_DISTANCE = 0.8  # between unit vectors, a cosine of 0.6


@dataclass(frozen=True)
class Calibration:
    scale: float = UNTESTED_SCALE  # the inverse of the softmax's temperature
    unknown_distance: float = PRIOR_DISTANCE

    def novelty(self, distances: Tensor) -> Tensor:
        """Return 0 for a taught image, a half at the usual threshold, and towards 1 beyond it."""
        return distances**2 / (distances**2 + self.unknown_distance**2)
