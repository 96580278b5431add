"""Scoring a query against templates: which label it is, and how far it lies from all of them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.matching.adapter import Adapted, Adapter
from app.learning.rows import label_means

NO_SCORE = -1e4
NEAR_COPY_SIMILARITY = 0.8
HANDICAP = 0.035
PLENTY = 64
QUERIES_AT_ONCE = 512


class Match(NamedTuple):
    scores: Tensor  # [queries, labels]; NO_SCORE for a label without a template
    similarities: Tensor  # [queries, templates]
    distances: Tensor  # [queries]: squared, to the nearest template. Under whitening this is Mahalanobis distance.


class Prototypes(NamedTuple):
    directions: Tensor  # [labels, width]
    counts: Tensor  # [labels], of templates


def prototypes_of(templates: Adapted, labels: Tensor, label_count: int) -> Prototypes:
    means = label_means(templates.directions, labels, label_count)
    return Prototypes(normalize(means, dim=1), labels.bincount(minlength=label_count))


def _handicaps(counts: Tensor) -> Tensor:
    """The mean of few samples is noisy, and so further from every query. This evens that out."""
    levels = counts.where(counts > 0, PLENTY).clamp(max=PLENTY).float().log()
    return HANDICAP * (levels - levels.min())


def match(
    adapter: Adapter,
    queries: Adapted,
    templates: Adapted,
    labels: Tensor,
    prototypes: Prototypes,
    typical: Tensor | None = None,
) -> Match:
    """Score each label by its prototype and its nearest template (the sleep paper's Eq. 11, at weight 0).

    The nearest template takes over as it becomes a near-copy of the query, so that one correction wins against a
    label with hundreds of samples. `templates` may be a shortlist, if `typical` [queries, labels] gives the similarity
    to each prototype, or NO_SCORE for a label that is out. It then stands in for a label's missing templates.
    """
    if typical is None:
        typical = (queries.directions @ prototypes.directions.T).where(prototypes.counts > 0, NO_SCORE)
    similarities = queries.directions @ templates.directions.T
    nearest = similarities.new_full((len(similarities), len(prototypes.counts)), NO_SCORE)
    nearest.scatter_reduce_(1, labels.expand_as(similarities), similarities, "amax")
    nearest = nearest.where(nearest > NO_SCORE, typical)
    if adapter.voters:
        chosen = labels[similarities.topk(min(adapter.voters, len(labels))).indices]
        votes = torch.zeros_like(nearest).scatter_add(1, chosen, torch.ones_like(chosen).float())
        scores = (votes + nearest / 2) / (2 * chosen.shape[1])  # similarity only breaks ties
    else:
        copy = ((nearest - NEAR_COPY_SIMILARITY) / (1 - NEAR_COPY_SIMILARITY)).clamp(0, 1)
        scores = torch.lerp(nearest, typical - _handicaps(prototypes.counts), adapter.prototype_weight * (1 - copy))
    own = queries.lengths[:, None]
    distances = (own**2 + templates.lengths * (templates.lengths - 2 * own * similarities)).amin(dim=1)
    return Match(scores.where(nearest > NO_SCORE, NO_SCORE), similarities, distances.clamp(min=0))


def score(
    adapter: Adapter, queries: Tensor, mu: Tensor, labels: Tensor, fresh: Tensor, *, label_count: int
) -> tuple[Tensor, Tensor]:
    """Return the scores [queries, label_count] and distances [queries] of unadapted queries against unadapted mu."""
    templates = adapter.templates(mu, fresh)
    prototypes = prototypes_of(templates, labels, label_count)
    matches = (
        match(adapter, adapter.queries(part), templates, labels, prototypes) for part in queries.split(QUERIES_AT_ONCE)
    )
    scores, distances = zip(*((found.scores, found.distances) for found in matches), strict=True)
    return torch.cat(scores), torch.cat(distances)
