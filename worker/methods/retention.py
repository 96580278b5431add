"""Retention: keeping what a pretrained network knows beyond the few labels that it is taught.

A few labels ask for only a few features. Training on them wipes out others, which later labels and less usual images
need. The more labels there are, the more features they keep alive by themselves, so retention falls with their number.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from app.learning.rows import explained_share, label_means
from worker.methods.contract import Lessons

FAINTEST_WEIGHT = 0.05  # below this it is left out, since it takes another pass through the network at every step
# Labels that explain less of the variance than this are all but unseen by the network. Any two of eurosat's explain
# more, and eight of grocery's closest look-alikes explain 0.3.
UNSEEN_SHARE = 0.05


def retention_strength(lessons: Lessons, wanted: float) -> float:
    """Return 0 if the network can hardly tell the day's labels apart. It then needs new features more than old ones."""
    present, labels = lessons.labels[lessons.fresh].unique(return_inverse=True)
    is_unseen = len(present) > 1 and explained_share(lessons.templates[lessons.fresh, 0], labels) < UNSEEN_SHARE
    return 0 if is_unseen else wanted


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
