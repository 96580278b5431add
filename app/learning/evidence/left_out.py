"""Scoring taught samples as if they had not been taught."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from app.learning.evidence.groups import NEAR_FRACTION, UNGROUPED, find_groups
from app.learning.matching.adapter import Adapter
from app.learning.matching.scores import Signs, score
from app.learning.rows import rows_by_label

FOLDS = 4  # each takes one fit of the adapter, and leaves it three quarters of the samples


class Fold(NamedTuple):
    rows: Tensor
    scores: Tensor  # [rows, labels]
    signs: Signs
    adapter: Adapter  # fitted without the rows
    kept: Tensor  # a mask of the rows that stayed


def leave_out(
    adapter: Adapter,
    mu: Tensor,
    labels: Tensor,
    fresh: Tensor,
    asked: Tensor,
    *,
    fraction: float = NEAR_FRACTION,
    groups: Tensor | None = None,
) -> Iterator[Fold]:
    """Score the `asked` rows with their whole groups of near-duplicates left out of templates and adapter.

    A label with only one group is never asked, since nothing would be left of it. Unless the `groups` are given, they
    are found with this `fraction`.
    """
    folds = torch.full_like(labels, -1)
    if not len(rows := torch.isin(labels, labels[asked]).nonzero()[:, 0]):
        return
    if groups is None:
        groups = torch.full_like(labels, UNGROUPED)
        groups[rows] = find_groups(mu[rows], labels[rows], fraction=fraction)
    for label_rows in (rows[part] for part in rows_by_label(labels[rows])):
        distinct, order = groups[label_rows].unique(return_inverse=True)
        if len(distinct) > 1:
            folds[label_rows] = order % FOLDS
    for fold in range(FOLDS):
        if (out := (folds == fold) & asked).any():
            kept = ~torch.isin(groups, groups[out])
            fitted = adapter.refit(mu[kept], labels[kept])
            found = score(fitted, mu[out], mu[kept], labels[kept], fresh[kept], label_count=int(labels.max()) + 1)
            yield Fold(out.nonzero()[:, 0], *found, fitted, kept)
