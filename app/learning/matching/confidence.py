"""Turning a match into novelty, the chance that an image shows nothing taught, and into confidence."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from app.learning.matching.scores import MOST_SPANNED_LABELS, NO_RIVAL, Signs

UNTESTED_SCALE = 12.0  # with one sample of each label, nothing can be left out, and answers are often wrong
PRIOR_DISTANCE = 0.8  # between unit vectors, a cosine of 0.6
# Beside the reach. On splits of four training sets, halving or doubling either moves the AUROC by about a point.
LEAD_WEIGHT = DISTANCE_WEIGHT = 0.25
# Purity says little among a few labels, and the most among many. It has half of the say with this many.
PURITY_HALF_LABELS = 64
PURITY_WEIGHT = 4  # it varies a quarter as much as the others' sum
# How fast the log odds of novelty grow. With these, a usual image of a taught label gets about 0.02, and nine in ten
# look-alikes get more than 0.1.
UNFAMILIARITY_SLOPE, DISTANCE_SLOPE = 5, 8
LEAST_DISTANCE = 1e-9  # keeps the logarithm finite for a taught image


class Usual(NamedTuple):
    """The mean signs of taught samples that were left out."""

    reach: float
    lead: float
    distance: float
    purity: float
    label_count: int

    def unfamiliarity(self, signs: Signs) -> Tensor:
        """Return 0 for a usual image of a taught label, and about 1 for one that has nothing of any label."""
        lead = (signs.lead / self.lead).where(signs.lead != NO_RIVAL, 1)
        distance = (signs.distance.clamp(min=LEAST_DISTANCE) / self.distance).log()
        shortfall = 1 - signs.reach / self.reach + LEAD_WEIGHT * (1 - lead) + DISTANCE_WEIGHT * distance
        if self.label_count > MOST_SPANNED_LABELS:
            return shortfall
        impurity = PURITY_WEIGHT * (1 - signs.purity / self.purity)
        return shortfall.lerp(impurity, self.label_count / (self.label_count + PURITY_HALF_LABELS))


@dataclass(frozen=True)
class Calibration:
    """An image is unknown if it lies far from every template, or if it lies near them but belongs to no label."""

    scale: float = UNTESTED_SCALE  # the inverse of the softmax's temperature
    unknown_distance: float = PRIOR_DISTANCE
    usual: Usual | None = None  # without it, only the distance counts
    unknown_unfamiliarity: float = 1.0

    def novelty(self, signs: Signs) -> Tensor:
        """Return 0 for a taught image, a half at either threshold, and towards 1 beyond it."""
        odds = DISTANCE_SLOPE * (signs.distance.clamp(min=LEAST_DISTANCE) / self.unknown_distance).log()
        if self.usual is not None:
            excess = self.usual.unfamiliarity(signs) - self.unknown_unfamiliarity
            odds = torch.maximum(odds, UNFAMILIARITY_SLOPE * excess)
        return odds.sigmoid()

    def confidences(self, scores: Tensor, novelty: Tensor) -> Tensor:
        """Return [queries, labels]. No label is more likely than that the image shows anything taught at all.

        The two are not multiplied, since an image between two labels lowers both, and would be counted twice.
        """
        shares = (self.scale * scores).softmax(dim=1)
        return shares * ((1 - novelty[:, None]) / shares.amax(dim=1, keepdim=True)).clamp(max=1)


def with_defects(novelty: Tensor, scores: Tensor, normal_column: int, defect_novelty: Tensor) -> Tensor:
    """An image with an odd patch is never called good. If it matches a taught defect better, that label stands."""
    return torch.maximum(novelty, defect_novelty * (scores.argmax(dim=1) == normal_column))
