"""The support set: adapted templates with their labels, and the scores of a query against them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.adapter import Adapter

NO_SCORE = -1e4
NEAR_COPY_SIMILARITY = 0.8


@dataclass(frozen=True)
class Match:
    scores: Tensor  # [queries, labels]; NO_SCORE for a label without a template
    similarities: Tensor  # [queries, templates]


def match(queries: Tensor, templates: Tensor, labels: Tensor, prototypes: Tensor, prototype_weight: float) -> Match:
    """Score each label by its prototype and its nearest template. All vectors are adapted; `labels` index prototypes.

    The nearest template takes over as it becomes a near-copy of the query, so that one correction wins against a
    label with hundreds of samples.
    """
    similarities = queries @ templates.T
    nearest = similarities.new_full((len(queries), len(prototypes)), NO_SCORE)
    nearest.scatter_reduce_(1, labels.expand_as(similarities), similarities, "amax")
    copy = ((nearest - NEAR_COPY_SIMILARITY) / (1 - NEAR_COPY_SIMILARITY)).clamp(0, 1)
    scores = torch.lerp(nearest, queries @ prototypes.T, prototype_weight * (1 - copy))
    return Match(scores.where(nearest > NO_SCORE, NO_SCORE), similarities)


def score(
    adapter: Adapter, queries: Tensor, mu: Tensor, labels: Tensor, fresh: Tensor, *, label_count: int
) -> Tensor:
    """Return the [queries, label_count] scores of unadapted queries against an unadapted support set."""
    templates = adapter.templates(mu, fresh)
    prototypes = normalize(templates.new_zeros(label_count, templates.shape[1]).index_add_(0, labels, templates), dim=1)
    parts = adapter.queries(queries).split(1024)
    return torch.cat([match(part, templates, labels, prototypes, adapter.prototype_weight).scores for part in parts])
