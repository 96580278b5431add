"""Near-duplicates within a label, which count as one piece of evidence."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.rows import rows_by_label, spread_evenly

NEAR_FRACTION = 0.25  # of the usual distance within a label
RELATED_FRACTION = 0.5  # which also joins one object's photos under several lights
# Labels that explain less than this of the templates' variance may differ only in details. They explain 0.1 on magnets,
# and 0.3 to 0.66 on cifar100, eurosat and grocery.
SUBTLE_SHARE = 0.2
ALWAYS_NEAR_DISTANCE = 1e-3  # so that copies still share a group where a label has nothing but copies
# Frames of one clip lie 0.007 to 0.015 apart, and 49 in 50 separate photos lie further than this from any taught one.
MOST_COPY_DISTANCE = 0.02
LEAST_COPY_DISTANCE = 1e-5  # above the rounding of one image's two templates
COMPARED_ROWS = 256  # they make over 30,000 pairs, which is plenty for a quartile
UNGROUPED = -1


def near_distance(units: Tensor, labels: Tensor, fraction: float) -> float:
    """Return the cosine distance under which two samples are near-duplicates.

    It is a fraction of the usual distance within a label, since every frame of a fixed camera is close to every other.
    """
    return max(ALWAYS_NEAR_DISTANCE, fraction * _usual_distance(units, labels))


def _usual_distance(units: Tensor, labels: Tensor) -> float:
    """Return the median, over the labels, of the median cosine distance within each."""
    rows = spread_evenly(labels, 32)
    usual = [torch.pdist(units[rows[part]]).median() for part in rows_by_label(labels[rows]) if len(part) > 1]
    return float(torch.stack(usual).median()) ** 2 / 2 if usual else 0.0


def copy_distance(mu: Tensor, labels: Tensor, *, is_trained: bool) -> float:
    """Return the cosine distance under which an image is a near-copy of another, such as the next frame of a clip.

    It goes by the distances between all samples, so it holds where a label's samples are all one burst, and is less
    before a fixed camera. Training draws a label's samples together, so a trained network goes by those within labels.
    """
    if len(mu) < 2:
        return LEAST_COPY_DISTANCE
    if is_trained:
        usual = _usual_distance(normalize(mu.float(), dim=1), labels)
    else:
        units = normalize(mu[:: math.ceil(len(mu) / COMPARED_ROWS)].float(), dim=1)
        usual = float(torch.pdist(units).quantile(0.75)) ** 2 / 2
    return min(MOST_COPY_DISTANCE, max(LEAST_COPY_DISTANCE, NEAR_FRACTION * usual))


def find_groups(
    mu: Tensor,
    labels: Tensor,
    known: Tensor | None = None,
    *,
    first_number: int = 0,
    fraction: float = NEAR_FRACTION,
    least_distance: float = 0.0,
) -> Tensor:
    """Give each row a group number; rows with a number in `known` keep it, and new ones start at `first_number`.

    A row joins the group of its nearest grouped neighbour, if it is also near that group's first row. Without that
    condition a slow pan of the camera would chain a whole label into one group.
    """
    units = normalize(mu.float(), dim=1)
    groups = torch.full_like(labels, UNGROUPED) if known is None else known.clone()
    near, next_group = max(least_distance, near_distance(units, labels, fraction)), first_number
    for rows in rows_by_label(labels):
        distances, numbers = (1 - units[rows] @ units[rows].T).numpy(), groups[rows].numpy()
        for row in (numbers == UNGROUPED).nonzero()[0]:
            grouped = (numbers != UNGROUPED).nonzero()[0]
            if len(grouped):
                neighbour = grouped[distances[row, grouped].argmin()]
                first = (numbers == numbers[neighbour]).argmax()
                if distances[row, neighbour] < near and distances[row, first] < 2 * near:
                    numbers[row] = numbers[neighbour]
                    continue
            numbers[row], next_group = next_group, next_group + 1
        groups[rows] = torch.from_numpy(numbers)
    return groups
