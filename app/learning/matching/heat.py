"""Tracing a label's evidence back to the cells of an image."""

import torch
from torch import Tensor


def evidence_heat(patches: Tensor, directions: Tensor) -> Tensor:
    """Score patches [images, cells, channels] along each image's direction [images, channels], from 0 to 1.

    Mu is close to an average of the patches, so a cell adds to a score what its patch does. The median cell is taken
    for background, and the best gets 1.
    """
    evidence = torch.einsum("icf,if->ic", patches.float(), directions)
    excess = (evidence - evidence.median(dim=1, keepdim=True).values).relu()
    return excess / excess.amax(dim=1, keepdim=True).clamp(min=1e-12)
