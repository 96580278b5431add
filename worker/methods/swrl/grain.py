"""Grain: the directions in which a label's patches differ from their words.

Noise that is equal in every direction lies mostly where no image goes. A night then moves ripples and images
differently, and templates that are carried along with the ripples end up in the wrong place.
"""

import torch
from torch import Tensor

MOST_DIRECTIONS = 96  # on a split of grocery's training set, all 384 carry templates no better, and 32 do worse


def grain_of(scatter: Tensor, most_directions: int) -> Tensor:
    """Return bfloat16 [directions, channels], given the sum of the differences' outer products [channels, channels].

    A row's squared length is its share of the variance. What the rows leave is taken to be equal in every direction.
    """
    variances, directions = torch.linalg.eigh(scatter.double())
    shares = variances.clamp(min=0) / variances.sum().clamp(min=1e-30)
    return (directions * shares.sqrt()).T.flip(0)[: min(MOST_DIRECTIONS, most_directions)].bfloat16()


def scatter_of(grain: Tensor) -> Tensor:
    """Undo `grain_of`, as far as can be. The trace is 1."""
    grain, channels = grain.float(), grain.shape[1]
    return grain.T @ grain + _share_left(grain) / channels * torch.eye(channels)


def noise_along(grain: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw [count, channels], whose mean square is 1."""
    grain, channels = grain.float(), grain.shape[1]
    along, elsewhere = (torch.randn(count, width, generator=generator) for width in grain.shape)
    return along @ grain * channels**0.5 + elsewhere * _share_left(grain).sqrt()


def _share_left(grain: Tensor) -> Tensor:
    return (1 - grain.square().sum()).clamp(min=0)
