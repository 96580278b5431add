"""The day adapter: a linear map on the encoder's output, and the only thing fitted by day."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.rows import label_means, spread_evenly

COVARIANCE_ROWS_PER_LABEL = 100
FEW_COVARIANCE_ROWS = 20
COVARIANCE_ROWS = 8000
LEAST_SHRINKAGE = 0.05
PRIOR_ROWS_PER_DIMENSION = 0.15


class Adapted(NamedTuple):
    directions: Tensor  # [rows, adapted width]; a query's times a template's is their cosine similarity
    lengths: Tensor  # [rows]


def split_length(vectors: Tensor) -> Adapted:
    return Adapted(normalize(vectors, dim=1), vectors.norm(dim=1))


class Adapter(ABC):
    prototype_weight: ClassVar[float] = 0.0  # the prototype's share of a label's score, beside the nearest template's

    most_scale: ClassVar[float] = math.inf  # of the softmax that turns scores into confidence
    voters = 0  # if above 0, this many nearest templates vote instead

    @abstractmethod
    def queries(self, mu: Tensor) -> Adapted: ...

    def templates(self, mu: Tensor, fresh: Tensor) -> Adapted:
        """`fresh` [rows] marks the day's samples: those that the version's night did not see."""
        return self.queries(mu)

    def refit(self, mu: Tensor, labels: Tensor) -> Adapter:
        """Fit on a subset, so that the other rows can be scored as strangers. Needed only where labels are read."""
        return self

    def portable(self) -> Adapter:
        """Return the same map in operations that ONNX has."""
        return self


@dataclass(frozen=True)
class Plain(Adapter):
    """No adapter: cosine nearest neighbours on the encoder's output."""

    voters: int = 0

    def queries(self, mu: Tensor) -> Adapted:
        return split_length(normalize(mu.float(), dim=1))


@dataclass(frozen=True)
class Whitening(Adapter):
    prototype_weight = 0.85
    most_scale = 36  # independent samples fit about 30, and only samples from few sittings fit far more
    centre: Tensor  # [width]
    factor: Tensor  # [width, width], the covariance's lower Cholesky factor
    weights: Tensor | float = 1.0  # [width], by which the features are multiplied first

    def queries(self, mu: Tensor) -> Adapted:
        return split_length(self._whiten(self._centred(mu)))

    def _centred(self, mu: Tensor) -> Tensor:
        return normalize(mu.float() * self.weights, dim=1) - self.centre

    def _whiten(self, centred: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, centred.T, upper=False).T

    def pull_back(self, queries: Adapted, mu: Tensor, lengths: Tensor) -> tuple[Adapted, Adapted]:
        """Return queries and templates with the usual products, at the cost of whitening the queries alone."""
        back = torch.linalg.solve_triangular(self.factor.T, queries.directions.T, upper=True).T
        centred = self._centred(mu).div_(lengths.clamp(min=1e-12)[:, None])
        return Adapted(back, queries.lengths), Adapted(centred, lengths)

    def portable(self) -> Adapter:
        return InvertedWhitening(self.centre, self._whiten(torch.eye(len(self.centre))), self.weights)

    def refit(self, mu: Tensor, labels: Tensor) -> Adapter:
        return fit_whitening(mu, labels, self.weights)


class InvertedWhitening(Whitening):
    """`factor` is the whitening matrix itself."""

    def _whiten(self, centred: Tensor) -> Tensor:
        return centred @ self.factor


def fit_whitening(mu: Tensor, labels: Tensor, weights: Tensor | float = 1.0) -> Whitening:
    """Centre on the mean of the label means, and whiten by the shrunk within-label covariance.

    This closed form replaces the sleep paper's Eq. 9 for pretrained backbones. Each label's rows are capped, so that
    a large label does not decide the metric, and so that the cost does not follow the sample count.
    """
    present, labels = labels.unique(return_inverse=True)
    label_count, width = len(present), mu.shape[1]
    fair = max(FEW_COVARIANCE_ROWS, 2 * int(labels.bincount().median()))
    rows = spread_evenly(labels, min(fair, COVARIANCE_ROWS_PER_LABEL, max(3, COVARIANCE_ROWS // label_count)))
    units, labels = normalize(mu[rows].float() * weights, dim=1), labels[rows]
    means = label_means(units, labels, label_count)
    # The mean of one or two labels lies among their samples, which would leave only noise to compare.
    centre = means.mean(dim=0) * (1 if label_count > 2 else 0)
    residuals = units.sub_(means[labels])
    scatter = residuals.T @ residuals
    prior = PRIOR_ROWS_PER_DIMENSION * width
    shrinkage = max(LEAST_SHRINKAGE, prior / (prior + len(rows) - label_count))
    covariance = scatter.mul_((1 - shrinkage) * width / scatter.trace().clamp(min=1e-6))
    covariance.diagonal().add_(shrinkage)
    return Whitening(centre, torch.linalg.cholesky(covariance).contiguous(), weights)  # contiguous solves faster
