"""Contrastive losses: draw a label's samples together, and push other labels away."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from app.learning.rows import label_means, spread_evenly

TEMPERATURE = 0.1  # as in the paper of the supervised contrastive loss (Khosla and others, 2020)
PROTOTYPE_RATE = 1e-3
PROTOTYPE_SCALE = 24  # turns cosines into logits; near the scale that calibration fits for answers
ROWS_PER_PROTOTYPE = 50  # whose mean is where it starts; training corrects the rest
LABEL_SMOOTHING = 0.1  # the usual value. It limits how hard a wrong label can pull.


def _pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    return (labels[:, None] == labels) & others, others


def margin_loss(mu: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The sleep paper's Eq. 17 over a batch [rows, width], reading its `y` as "same label" and its N as the pairs."""
    same, others = _pairs(labels)
    squared = (mu[:, None] - mu).square().sum(dim=2)
    return (squared.where(same, (margin - squared).relu()) * others).sum() / others.sum()


def cosine_loss(mu: Tensor, labels: Tensor) -> Tensor:
    """The supervised contrastive loss. Unlike Eq. 17 it works on cosine, which is what the day matches by."""
    same, others = _pairs(labels)
    units = normalize(mu, dim=1)
    shares = (units @ units.T / TEMPERATURE).masked_fill(~others, -1e4).log_softmax(dim=1)
    partners = same.sum(dim=1)
    return -((shares * same).sum(dim=1) / partners.clamp(min=1)).sum() / (partners > 0).sum().clamp(min=1)


class PrototypeLoss:
    """`cosine_loss` with a contrast against learned prototypes added: a small batch holds few pairs of one label."""

    def __init__(self, mu: Tensor, labels: Tensor, pair_weight: float, device: torch.device) -> None:
        rows = spread_evenly(labels, ROWS_PER_PROTOTYPE)
        means = label_means(normalize(mu[rows], dim=1), labels[rows], int(labels.max()) + 1).to(device)
        self._centre, self._pair_weight = means.mean(dim=0), pair_weight
        self._prototypes = nn.Parameter(normalize(means - self._centre, dim=1))

    @property
    def group(self) -> tuple[list[Tensor], float]:
        return [self._prototypes], PROTOTYPE_RATE

    def __call__(self, mu: Tensor, labels: Tensor) -> Tensor:
        units = normalize(normalize(mu, dim=1) - self._centre, dim=1)
        logits = PROTOTYPE_SCALE * units @ normalize(self._prototypes, dim=1).T
        contrast = cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)
        return contrast + self._pair_weight * cosine_loss(units, labels)
