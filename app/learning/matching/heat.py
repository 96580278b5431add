"""Tracing a label's evidence back to the cells of an image."""

import torch
from torch import Tensor

# Attention spreads what a small subject shows over its whole background, whose patches then carry the evidence. So a
# cell that stands out counts this much whatever it carries, and twice as much with the strongest evidence.
LEAST_EVIDENCE = 1


def evidence_heat(patches: Tensor, directions: Tensor) -> Tensor:
    """Score patches [images, cells, channels] along each image's direction [images, channels], from 0 to 1."""
    patches = patches.float()
    evidence = _above_median(torch.einsum("icf,if->ic", patches, directions))
    distinctness = (patches - patches.mean(dim=1, keepdim=True)).square().sum(dim=2)
    return _above_median((LEAST_EVIDENCE + evidence) * distinctness)


def _above_median(values: Tensor) -> Tensor:
    """The median cell is taken for background, and the best gets 1."""
    excess = (values - values.median(dim=1, keepdim=True).values).relu()
    return excess / excess.amax(dim=1, keepdim=True).clamp(min=1e-12)
