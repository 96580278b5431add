"""Fitting confidence and novelty to how samples are answered when they are left out."""

import math

import torch
from torch import Tensor

from app.learning.evidence.left_out import leave_out
from app.learning.matching.adapter import Adapter
from app.learning.matching.confidence import PRIOR_DISTANCE, Calibration
from app.learning.rows import spread_evenly

PRIOR_SCALE = 20.0
PRIOR_ROWS = 3  # how many left-out rows the priors are worth
LABEL_NOISE = 0.02
DISTANCE_MARGIN = 1.75  # over the 95th percentile: tomorrow's photos differ more from today's than those do among them
MOST_MARGIN = 0.15  # where a label's own samples are far apart, strangers are not much further
ENOUGH_ROWS = 300
MOST_ROWS = 4000
MOST_ASKED_LABELS = 500


def log_losses(scores: Tensor, labels: Tensor, scale: float) -> Tensor:
    """Return each row's log loss, allowing for a few wrong labels so that no row can outweigh the others."""
    right = (scale * scores).softmax(dim=1).gather(1, labels[:, None])[:, 0]
    return -((1 - LABEL_NOISE) * right + LABEL_NOISE / scores.shape[1]).log()


def fit_scale(scores: Tensor, labels: Tensor) -> float:
    """Minimise log loss under a log-normal prior, which keeps the scale finite when every row is right."""

    def cost(scale: float) -> float:
        return float(log_losses(scores, labels, scale).sum()) + math.log(scale / PRIOR_SCALE) ** 2

    coarse = min((PRIOR_SCALE * 1.5**step for step in range(-6, 9)), key=cost)
    return min((coarse * 1.05**step for step in range(-4, 5)), key=cost)


def calibrate(adapter: Adapter, mu: Tensor, labels: Tensor, fresh: Tensor, trained: Tensor) -> Calibration:
    """Leave whole groups of near-duplicates out of templates and adapter, and fit on how they are then answered.

    Rows that the network was `trained` on are never the ones left out, since it answers them far too well.
    """
    present, labels = labels.unique(return_inverse=True)
    rows = spread_evenly(labels, min(200, max(3, MOST_ROWS // len(present))))
    labels, parts = labels[rows], []
    asked = ~trained[rows] & (labels % math.ceil(len(present) / MOST_ASKED_LABELS) == 0)
    for fold in leave_out(adapter, mu[rows], labels, fresh[rows], asked):
        parts.append((labels[fold.rows], fold.scores, fold.distances))
        if sum(len(part[0]) for part in parts) >= ENOUGH_ROWS:
            break
    if not parts:
        return Calibration()
    truth, scores, distances = map(torch.cat, zip(*parts, strict=True))
    usual = float(distances.quantile(0.95))
    measured = max(1e-4, min(DISTANCE_MARGIN * usual, usual + MOST_MARGIN))
    trust = len(distances) / (len(distances) + PRIOR_ROWS)
    return Calibration(
        min(fit_scale(scores, truth), adapter.most_scale), measured**trust * PRIOR_DISTANCE ** (1 - trust)
    )
