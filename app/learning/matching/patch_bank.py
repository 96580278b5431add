"""Inspection: how far each patch of an image lies from the nearest patch of any good part.

A small defect hardly moves a whole image's template, but no good part has a patch like it.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from app.learning.networks.pooling import comparable
from app.learning.rows import label_means

SUMMARY_ROWS = 32  # patches kept of an image; on magnets' training set, keeping all 256 finds defects no better
SUMMARY_ROUNDS = 2  # of k-means; the rare patches that matter are in place from the start
WORST_CELLS = 3  # an image is as odd as the mean of these, since one patch alone is often a speck of dust
# How fast the log odds of a defect grow with the logarithm of that distance. A usual good part gets about 0.02.
ODDS_SLOPE = 10
HEAT_SLOPE = 4  # the same for a heat map's cells; gentler, so that the strongest defects do not all look alike


def summarise(patches: Tensor) -> Tensor:
    """Reduce one image's patches [cells, channels] to the means of a few kinds, with no record of where they lay.

    Each row ends with its kind's radius: the squared distance from the mean to its furthest patch.
    """
    patches = comparable(patches)
    distances = torch.cdist(patches, patches).numpy()
    chosen = [int(distances.mean(axis=1).argmax())]
    uncovered = distances[chosen[0]]
    while len(chosen) < min(SUMMARY_ROWS, math.ceil(len(patches) / 4)) and uncovered.max() > 1e-2:
        chosen.append(int(uncovered.argmax()))
        uncovered = uncovered.clip(max=distances[chosen[-1]])
    means = patches[chosen]
    for _ in range(SUMMARY_ROUNDS):
        kinds = torch.cdist(patches, means).argmin(dim=1).unique(return_inverse=True)[1]
        means = label_means(patches, kinds, int(kinds.max()) + 1)
    radii = torch.zeros(len(means)).scatter_reduce(
        0, kinds, (patches - means[kinds]).square().sum(dim=1), "amax", include_self=False
    )
    return torch.cat([means, radii[:, None]], dim=1)


def searched_rows(summaries: Iterable[Tensor]) -> Tensor:
    return torch.cat([summary[:, :-1] for summary in summaries])


def worst_of(distances: Tensor) -> Tensor:
    """Reduce [images, cells] to [images]."""
    return distances.topk(min(WORST_CELLS, distances.shape[1])).values.mean(dim=1)


class PatchBank:
    """The nearest good patch is looked for along the `axes` in which they differ most, and then measured in full."""

    def __init__(self, summaries: Iterable[Tensor], axes: Tensor, defect_distance: float) -> None:
        self.axes, self.defect_distance = axes, defect_distance  # the axes are orthonormal [channels, fewer]
        self._good = searched_rows(summaries)
        self._projected = self._good @ axes
        self._squared_lengths = self._projected.square().sum(dim=1)

    def distances(self, patches: Tensor) -> Tensor:
        """Map the patches of images [images, cells, channels] to squared distances [images, cells]."""
        return torch.stack([self.to_nearest(image) for image in comparable(patches)]).clamp(min=1e-9)

    def to_nearest(self, patches: Tensor, *, left_out: Tensor | None = None) -> Tensor:
        """Map comparable patches [cells, channels] to squared distances [cells]. `left_out` masks rows of the bank."""
        lengths = self._squared_lengths if left_out is None else self._squared_lengths.masked_fill(left_out, torch.inf)
        nearest = torch.addmm(lengths, patches @ self.axes, self._projected.T, alpha=-2).min(dim=1).indices
        return (patches - self._good[nearest]).square().sum(dim=1)

    def novelty(self, distances: Tensor) -> Tensor:
        return (ODDS_SLOPE * (worst_of(distances) / self.defect_distance).log()).sigmoid()

    def heat(self, distances: Tensor) -> Tensor:
        """Return 0 to 1 for each cell, and a half for one as odd as a defect."""
        return (HEAT_SLOPE * (distances / self.defect_distance).log()).sigmoid()
