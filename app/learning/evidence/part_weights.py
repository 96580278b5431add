"""Letting a classifier's own samples say how much each part of a template counts.

One classifier's labels differ by colour, another's by where something lies, and to a third both are noise. Kernel
ridge regression stands in for the matching here, since its answer to each left-out sample has a closed form.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from app.learning.evidence.calibration import log_losses
from app.learning.evidence.groups import find_groups
from app.learning.networks.pooling import Part
from app.learning.rows import fair_share, rows_by_label

MOST_ROWS = 320  # each step inverts a matrix of this side, in a few milliseconds
MOST_LABELS = 64  # so that each has five rows
RIDGE = 0.3  # beside a kernel whose diagonal averages 1, so that near-copies cannot make it singular
# How far a weight's logarithm is expected to stray from the version's own. Position is either noise or decisive.
SPREAD, POSITION_SPREAD = 0.5, 1.0
USUAL_LOG_SCALE = 2.0  # of the softmax over the regression's outputs
STEPS, FIRST_STEP, STEP_DECAY = 16, 0.3, 0.82  # together they can change a weight fivefold, and end within 2%


@torch.enable_grad()
def fit_part_weights(mu: Tensor, labels: Tensor, parts: Sequence[Part]) -> Tensor:
    """Return a factor [parts] for each part. With too few samples to leave one out, they are all 1."""
    rows = _independent_rows(mu, labels)
    present, labels = labels[rows].unique(return_inverse=True)
    if len(present) < 2:
        return torch.ones(len(parts))
    centred = mu[rows].float() - mu[rows].float().mean(dim=0)
    kernels = torch.stack([values @ values.T for values in centred.split([part.width for part in parts], dim=1)])
    targets = one_hot(labels).float() - 1 / len(present)
    row_weights = len(rows) / len(present) / labels.bincount()[labels]
    spreads = torch.tensor([POSITION_SPREAD if part.weighting == "position" else SPREAD for part in parts])

    def cost(log_weights: Tensor, log_scale: Tensor) -> Tensor:
        kernel = torch.tensordot((2 * log_weights).exp(), kernels, dims=1)
        inverse = torch.linalg.inv(kernel / kernel.diagonal().mean().clamp(min=1e-9) + 1 + RIDGE * torch.eye(len(rows)))
        left_out = targets - inverse @ targets / inverse.diagonal()[:, None]
        prior = (log_weights / spreads).square().sum() / 2 + (log_scale - USUAL_LOG_SCALE) ** 2
        return log_losses(left_out * log_scale.exp(), labels, 1) @ row_weights + prior

    # Steps of a set length, since the gradient's size follows the number of samples.
    point = torch.tensor([0.0] * len(parts) + [USUAL_LOG_SCALE])
    for step in range(STEPS):
        point.requires_grad_()
        [gradient] = torch.autograd.grad(cost(point[:-1], point[-1]), point)
        point = point.detach() - FIRST_STEP * STEP_DECAY**step * gradient.sign()
    return point[:-1].exp()


def _independent_rows(mu: Tensor, labels: Tensor) -> Tensor:
    """Draw one row from each group of near-duplicates, for labels that have at least two groups."""
    generator, numbers = torch.Generator().manual_seed(0), labels.unique(return_inverse=True)[1]
    rows = (numbers % math.ceil((int(numbers.max()) + 1) / MOST_LABELS) == 0).nonzero()[:, 0]
    rows = rows[fair_share(numbers[rows], 3 * MOST_ROWS, generator)]  # which leaves room for the near-duplicates
    rows = rows[torch.stack([group[0] for group in rows_by_label(find_groups(mu[rows], numbers[rows]))])]
    rows = rows[fair_share(numbers[rows], MOST_ROWS, generator)]
    return rows[numbers[rows].bincount()[numbers[rows]] > 1]
