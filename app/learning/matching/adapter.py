"""The day adapter: a linear map on the encoder's output, and the only thing fitted by day."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.rows import label_means, spread_evenly

# A label gives the covariance at most twice the median label's rows, but may always give the fewer of these.
FEW_COVARIANCE_ROWS, COVARIANCE_ROWS_PER_LABEL = 20, 100
COVARIANCE_ROWS = 8000  # in all, which bounds the time of a fit
PRIOR_ROWS_PER_DIMENSION = 0.15  # how many rows the identity is worth beside the measured covariance
LEAST_SHRINKAGE = 0.05  # its least share, so that no direction is stretched without bound
SCATTER_COLUMNS = 256  # at a time: narrow enough to skip most of the upper triangle, and wide enough to multiply fast


class Variation(NamedTuple):
    """How images differ within a label, as a night learnt it from unlabelled ones. It names no label and no sample."""

    factor: Tensor  # [rank, width]; `factor.T @ factor` is the scatter of mu around the labels' means
    row_count: int  # how many samples it is worth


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
        """Fit on a subset, so that the other rows can be scored as new images. Needed only where labels are read."""
        return self

    def towards(self, directions: Tensor) -> Tensor:
        """Return the changes [rows, width] of mu that adapted `directions` stand for."""
        return directions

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
    most_scale = 36  # independent samples fit about 30, and only samples from few occasions fit far more
    centre: Tensor  # [width]
    factor: Tensor  # [width, width], the covariance's lower Cholesky factor
    weights: Tensor | float = 1.0  # [width], by which the features are multiplied first
    variation: Variation | None = None

    def queries(self, mu: Tensor) -> Adapted:
        return split_length(self._whiten(self._centred(mu)))

    def _centred(self, mu: Tensor) -> Tensor:
        weighted = mu.float() * self.weights
        return weighted.div_(weighted.norm(dim=1, keepdim=True).clamp(min=1e-12)).sub_(self.centre)

    def _whiten(self, centred: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, centred.T, upper=False).T

    def pull_back(self, queries: Adapted, mu: Tensor, lengths: Tensor) -> tuple[Adapted, Adapted]:
        """Return queries and templates with the usual products, at the cost of whitening the queries alone."""
        centred = self._centred(mu).div_(lengths.clamp(min=1e-12)[:, None])
        back = torch.linalg.solve_triangular(self.factor.T, queries.directions.T, upper=True).T
        return Adapted(back, queries.lengths), Adapted(centred, lengths)

    def towards(self, directions: Tensor) -> Tensor:
        return directions @ self.factor.T / self.weights

    def portable(self) -> Adapter:
        matrix = self._whiten(torch.eye(len(self.centre)))
        diagonal = matrix.diagonal().clone()
        return InvertedWhitening(self.centre, matrix.fill_diagonal_(0), self.weights, diagonal=diagonal)

    def refit(self, mu: Tensor, labels: Tensor) -> Adapter:
        return fit_whitening(mu, labels, self.weights, self.variation)


@dataclass(frozen=True, kw_only=True)
class InvertedWhitening(Whitening):
    """`factor` is the whitening matrix itself, without its diagonal. That dwarfs the rest, which 8 bits would lose."""

    diagonal: Tensor  # [width]

    def _whiten(self, centred: Tensor) -> Tensor:
        return centred @ self.factor + centred * self.diagonal


def fit_whitening(
    mu: Tensor, labels: Tensor, weights: Tensor | float = 1.0, variation: Variation | None = None
) -> Whitening:
    """Centre on the mean of the label means, and whiten by the shrunk within-label covariance.

    This closed form replaces the sleep paper's Eq. 9 for pretrained backbones. Each label's rows are capped, so that
    a large label does not decide the metric, and so that the cost does not follow the sample count.
    """
    present, labels = labels.unique(return_inverse=True)
    label_count, width = len(present), mu.shape[1]
    fair = max(FEW_COVARIANCE_ROWS, 2 * int(labels.bincount().median()))
    rows = spread_evenly(labels, min(fair, COVARIANCE_ROWS_PER_LABEL, max(3, COVARIANCE_ROWS // label_count)))
    (units, lengths), labels = split_length(mu[rows].float() * weights), labels[rows]
    means = label_means(units, labels, label_count)
    # The mean of one or two labels lies among their samples, which would leave only noise to compare.
    centre = means.mean(dim=0) * (1 if label_count > 2 else 0)
    residuals, row_count = units.sub_(means[labels]), len(rows) - label_count
    if variation is not None:
        residuals = torch.cat([residuals, variation.factor.float() * weights / lengths.mean()])
        row_count += variation.row_count
    scatter = _lower_scatter(residuals)
    prior = PRIOR_ROWS_PER_DIMENSION * width
    shrinkage = max(LEAST_SHRINKAGE, prior / (prior + row_count))
    covariance = scatter.mul_((1 - shrinkage) * width / scatter.trace().clamp(min=1e-6))
    covariance.diagonal().add_(shrinkage)
    factor = torch.linalg.cholesky(covariance).contiguous()  # which solves faster
    return Whitening(centre, factor, weights, variation)


def _lower_scatter(residuals: Tensor) -> Tensor:
    """Return `residuals.T @ residuals` on and below the diagonal, which is all that Cholesky's method reads."""
    width = residuals.shape[1]
    scatter = torch.zeros(width, width)
    for start in range(0, width, SCATTER_COLUMNS):
        columns = slice(start, start + SCATTER_COLUMNS)
        scatter[start:, columns] = residuals[:, start:].T @ residuals[:, columns]
    return scatter
