"""Scoring a query against templates: which label it is, and how far it lies from all of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from app.learning.matching.adapter import Adapted, Adapter, split_length
from app.learning.rows import label_means

NO_SCORE = -1e4  # far below any similarity, but finite, so that differences of scores are never NaN
NO_RIVAL = -1.0  # the lead of the only label that can be answered
NEAR_COPY_SIMILARITY = 0.8  # under whitening, other images of the same label seldom come this close
HANDICAP = 0.035  # of a prototype's similarity, for each e-fold of samples
PLENTY = 64  # samples, beyond which a prototype hardly gets better
TIGHTNESS_PRIOR_ROWS = 2  # a label of one or two samples is taken to be as tight as the others
LEAST_TIGHTNESS = 0.01  # keeps a label whose samples have nothing in common from dividing by zero
SPAN_RIDGE = 0.3  # for prototypes that are nearly alike; on splits of the training sets, 0.05 does as well
MOST_SPANNED_LABELS = 500  # the span's cost grows with their cube, and it is found again after each teaching
QUERIES_AT_ONCE = 512  # bounds the memory of their similarities to every template


class Signs(NamedTuple):
    """What tells whether each query belongs to its best label. Each is [queries]."""

    reach: Tensor  # its similarity to the label's prototype, as a share of what the label's own samples reach
    lead: Tensor  # of the label's score over the next
    distance: Tensor  # squared, to the nearest template. Under whitening this is Mahalanobis distance.
    purity: Tensor  # its similarity to the label's prototype, as a share of what all prototypes together explain

    @classmethod
    def joined(cls, parts: Iterable[Signs]) -> Signs:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class Match(NamedTuple):
    scores: Tensor  # [queries, labels]; NO_SCORE for a label without a template
    similarities: Tensor  # [queries, templates]
    signs: Signs


class Overview(NamedTuple):
    """How queries lie to the prototypes."""

    similarities: Tensor  # [queries, labels]; NO_SCORE for a label that cannot be answered
    purities: Tensor  # [queries, labels]

    def rows(self, rows: slice) -> Overview:
        return Overview(self.similarities[rows], self.purities[rows])


@dataclass(frozen=True)
class Prototypes:
    directions: Tensor  # [labels, width]
    lengths: Tensor  # [labels], of the sum of the templates' directions
    counts: Tensor  # [labels], of templates
    # [labels, labels]; it turns similarities to the prototypes into coordinates in the space that they span
    to_span: Tensor | None

    @classmethod
    def of(cls, directions: Tensor, lengths: Tensor, counts: Tensor) -> Prototypes:
        if len(counts) > MOST_SPANNED_LABELS:
            return cls(directions, lengths, counts, None)
        present, identity = directions * (counts > 0)[:, None], torch.eye(len(counts))
        factor = torch.linalg.cholesky(present @ present.T + SPAN_RIDGE * identity)
        return cls(directions, lengths, counts, torch.linalg.solve_triangular(factor, identity, upper=False).T)

    def overview(self, queries: Adapted, is_open: Tensor | None = None) -> Overview:
        """`is_open` [labels] marks those that may be answered: by default, all that have a template."""
        similarities = (queries.directions @ self.directions.T) * (self.counts > 0)
        if self.to_span is None:
            purities = torch.ones_like(similarities)
        else:
            purities = similarities / (similarities @ self.to_span).norm(dim=1, keepdim=True).clamp(min=1e-6)
        return Overview(similarities.where(self.counts > 0 if is_open is None else is_open, NO_SCORE), purities)

    def expected_similarities(self) -> Tensor:
        """Return how similar a new image of each label is expected to be to its prototype.

        That follows from the label's tightness: the mean similarity between two of its templates.
        """
        counts = self.counts.clamp(min=1)
        summed, others = (self.lengths**2 / counts - 1) * (counts > 1), counts - 1
        overall = summed.sum() / others.sum().clamp(min=1)
        tightness = (summed + TIGHTNESS_PRIOR_ROWS * overall) / (others + TIGHTNESS_PRIOR_ROWS)
        return tightness.clamp(min=LEAST_TIGHTNESS) * counts / self.lengths.clamp(min=1e-6)


def prototypes_of(templates: Adapted, labels: Tensor, label_count: int) -> Prototypes:
    counts = labels.bincount(minlength=label_count)
    sums = label_means(templates.directions, labels, label_count) * counts[:, None]
    return Prototypes.of(*split_length(sums), counts)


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
    overview: Overview | None = None,
) -> Match:
    """Score each label by its prototype and its nearest template (the sleep paper's Eq. 11, at weight 0).

    The nearest template takes over as it becomes a near-copy of the query, so that one correction wins against a
    label with hundreds of samples. `templates` may be a shortlist, if the `overview` is given. A label's prototype then
    stands in for its missing templates.
    """
    typical, purities = overview or prototypes.overview(queries)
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
    scores = scores.where(nearest > NO_SCORE, NO_SCORE)

    (best, second), winners = pad(scores, (0, 1), value=NO_SCORE).topk(2).values.unbind(1), scores.argmax(dim=1)
    reach = (typical / prototypes.expected_similarities()).gather(1, winners[:, None])[:, 0]
    length = queries.lengths[:, None]
    distance = (length**2 + templates.lengths * (templates.lengths - 2 * length * similarities)).amin(dim=1)
    lead, purity = (best - second).where(second > NO_SCORE, NO_RIVAL), purities.gather(1, winners[:, None])[:, 0]
    signs = Signs(reach, lead, distance.clamp(min=0), purity)
    return Match(scores, similarities, signs)


def score(
    adapter: Adapter, queries: Tensor, mu: Tensor, labels: Tensor, fresh: Tensor, *, label_count: int
) -> tuple[Tensor, Signs]:
    """Return the scores [queries, label_count] and the signs of unadapted queries against unadapted mu."""
    templates = adapter.templates(mu, fresh)
    prototypes = prototypes_of(templates, labels, label_count)
    matches = (
        match(adapter, adapter.queries(part), templates, labels, prototypes) for part in queries.split(QUERIES_AT_ONCE)
    )
    scores, signs = zip(*((found.scores, found.signs) for found in matches), strict=True)
    return torch.cat(scores), Signs.joined(signs)
