"""Retention: keeping what a pretrained network knows beyond the few labels that it is taught.

A few labels ask for only a few features. Training on them wipes out others, which later labels and less usual images
need. The more labels there are, the more features they keep alive by themselves, so retention falls with their number.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from app.learning.rows import label_means

FAINTEST_WEIGHT = 0.05  # below this it is left out, since it takes another pass through the network at every step


def retention_loss(
    mu: Tensor, labels: Tensor, strength: float, device: torch.device
) -> Callable[[Tensor], Tensor] | None:
    """Return a loss on the moves [rows, width] of features since the night began, or None if it would hardly count.

    A move within the span of the labels' means is free, since that is where the labels are told apart.
    """
    label_count = int(labels.max()) + 1
    if (weight := strength / label_count**2) < FAINTEST_WEIGHT:
        return None
    span = torch.linalg.qr(label_means(mu, labels, label_count).T).Q.to(device)
    scale = weight / total_variance(mu)
    return lambda moves: scale * (moves - moves @ span @ span.T).square().sum(dim=1).mean()


def total_variance(mu: Tensor) -> float:
    """Return the unit in which squared moves are weighed, so that one weight suits every backbone."""
    return float(mu.var(dim=0, correction=0).sum().clamp(min=1e-9))
