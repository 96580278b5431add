"""Fitting confidence and novelty to how samples are answered when they are left out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from app.learning.evidence.groups import NEAR_FRACTION, RELATED_FRACTION, SUBTLE_SHARE
from app.learning.evidence.left_out import Fold, leave_out
from app.learning.matching.adapter import Adapter
from app.learning.matching.confidence import PRIOR_DISTANCE, Calibration, Usual
from app.learning.matching.scores import Signs, score
from app.learning.rows import explained_share, spread_evenly

PRIOR_SCALE = 20.0  # the softmax's inverse temperature before any evidence; below the usual 30, to err towards doubt
PRIOR_ROWS = 3  # how many left-out rows the priors are worth
LABEL_NOISE = 0.02  # the share of labels that are taken to be wrong, which bounds any one row's loss
DISTANCE_MARGIN = 1.75  # over the 95th percentile: tomorrow's photos differ more from today's than those do among them
MOST_MARGIN = 0.15  # where a label's own samples are far apart, images from elsewhere are not much further
# On splits of grocery's training set with 3 to 65 labels, 4 to 5% of later images of taught labels lie beyond this.
UNKNOWN_UNFAMILIARITY = 0.66
LEAST_ACCEPTED = 0.93  # the share of left-out samples that must keep their label, however unlike each other they are
FEW_ROWS_MARGIN = 3.3  # over their number, as a share: a handful of samples understates how much later images will vary
FEWEST_FOR_USUAL = 6  # left-out rows; the means of fewer would make taught labels unknown
LEAST_USUAL = 0.01  # where labels have nothing in common, a mean sign can be zero or below
ENOUGH_ROWS = 300  # left out, after which no further fold is fitted: 15 of them lie beyond the 95th percentile
MOST_ROWS = 4000  # read in all, which bounds the time of each fold's fit
MOST_ASKED_LABELS = 500  # whose samples are left out, since each must be scored against every label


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

    Rows that the network was `trained` on are never the ones left out, since it answers them far too well. If most
    labels have no other rows, as after a night without the gate, the few that do cannot speak for them.
    """
    present, labels = labels.unique(return_inverse=True)
    if 2 * len(labels[~trained].unique()) <= len(present):
        return Calibration()
    rows = spread_evenly(labels, min(200, max(3, MOST_ROWS // len(present))))
    mu, labels, fresh, folds = mu[rows], labels[rows], fresh[rows], []
    asked = ~trained[rows] & (labels % math.ceil(len(present) / MOST_ASKED_LABELS) == 0)
    # Where labels differ only in details, an object's other photos would give it away, and later ones seem unknown.
    is_subtle = adapter.prototype_weight and len(present) > 1 and explained_share(mu.float(), labels) < SUBTLE_SHARE
    for fold in leave_out(adapter, mu, labels, fresh, asked, fraction=RELATED_FRACTION if is_subtle else NEAR_FRACTION):
        folds.append(fold)
        if sum(len(fold.rows) for fold in folds) >= ENOUGH_ROWS:
            break
    if not folds:
        return Calibration()
    truth, scores = labels[torch.cat([fold.rows for fold in folds])], torch.cat([fold.scores for fold in folds])
    signs = Signs.joined(fold.signs for fold in folds)
    calibration = Calibration(min(fit_scale(scores, truth), adapter.most_scale), _unknown_distance(signs.distance))
    if not adapter.prototype_weight or len(present) < 2 or len(truth) < FEWEST_FOR_USUAL:
        return calibration

    reach, lead, distance, purity = (max(float(sign.mean()), LEAST_USUAL) for sign in signs)
    usual = Usual(reach, lead, distance, purity, len(present))
    accepted, threshold = float(usual.unfamiliarity(signs).quantile(LEAST_ACCEPTED)), UNKNOWN_UNFAMILIARITY
    if len(present) == 2:  # their templates are not centred, so anything reaches most of the way to a prototype
        stand_ins = Signs.joined(_as_untaught(folds, mu, labels, fresh))
        threshold = min(threshold, (accepted + float(usual.unfamiliarity(stand_ins).median())) / 2)
    threshold = max(threshold, accepted) * (1 + FEW_ROWS_MARGIN / len(truth))
    return replace(calibration, usual=usual, unknown_unfamiliarity=threshold)


def _unknown_distance(distances: Tensor) -> float:
    usual = float(distances.quantile(0.95))
    measured = max(1e-4, min(DISTANCE_MARGIN * usual, usual + MOST_MARGIN))
    trust = len(distances) / (len(distances) + PRIOR_ROWS)
    return measured**trust * PRIOR_DISTANCE ** (1 - trust)


def _as_untaught(folds: Sequence[Fold], mu: Tensor, labels: Tensor, fresh: Tensor) -> Iterator[Signs]:
    """Answer the left-out rows of each of two labels as if only the other had been taught. They lead by nothing."""
    for fold in folds:
        for label in labels[fold.rows].unique():
            queries, taught = mu[fold.rows[labels[fold.rows] == label]], fold.kept & (labels != label)
            _, signs = score(fold.adapter, queries, mu[taught], labels[taught], fresh[taught], label_count=2)
            yield signs._replace(lead=torch.zeros_like(signs.lead))
