"""Scoring a query against templates: which label it is, and how far it lies from all of them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.adapter import Adapted, Adapter
from app.learning.rows import label_means

NO_SCORE = -1e4
NEAR_COPY_SIMILARITY = 0.8
QUERIES_AT_ONCE = 512


class Match(NamedTuple):
    scores: Tensor  # [queries, labels]; NO_SCORE for a label without a template
    similarities: Tensor  # [queries, templates]
    distances: Tensor  # [queries]: squared, to the nearest template. Under whitening this is Mahalanobis distance.


def match(queries: Adapted, templates: Adapted, labels: Tensor, prototypes: Tensor, prototype_weight: float) -> Match:
    """Score each label by its prototype and its nearest template (the sleep paper's Eq. 11, at weight 0).

    The nearest template takes over as it becomes a near-copy of the query, so that one correction wins against a
    label with hundreds of samples.
    """
    similarities = queries.directions @ templates.directions.T
    nearest = similarities.new_full((len(similarities), len(prototypes)), NO_SCORE)
    nearest.scatter_reduce_(1, labels.expand_as(similarities), similarities, "amax")
    copy = ((nearest - NEAR_COPY_SIMILARITY) / (1 - NEAR_COPY_SIMILARITY)).clamp(0, 1)
    scores = torch.lerp(nearest, queries.directions @ prototypes.T, prototype_weight * (1 - copy))
    own = queries.lengths[:, None]
    distances = (own**2 + templates.lengths * (templates.lengths - 2 * own * similarities)).amin(dim=1)
    return Match(scores.where(nearest > NO_SCORE, NO_SCORE), similarities, distances.clamp(min=0))


def score(
    adapter: Adapter, queries: Tensor, mu: Tensor, labels: Tensor, fresh: Tensor, *, label_count: int
) -> tuple[Tensor, Tensor]:
    """Return the scores [queries, label_count] and distances [queries] of unadapted queries against unadapted mu."""
    templates = adapter.templates(mu, fresh)
    prototypes = normalize(label_means(templates.directions, labels, label_count), dim=1)
    matches = (
        match(adapter.queries(part), templates, labels, prototypes, adapter.prototype_weight)
        for part in queries.split(QUERIES_AT_ONCE)
    )
    scores, distances = zip(*((found.scores, found.distances) for found in matches), strict=True)
    return torch.cat(scores), torch.cat(distances)
