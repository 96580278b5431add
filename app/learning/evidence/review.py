"""Which unlabelled samples would teach the most."""

import torch
from torch import Tensor

LEAST_DOUBT = 1e-3  # above 0, so that samples which it is sure of are still ordered by how unlike the others they are


def most_useful(directions: Tensor, margins: Tensor, count: int) -> list[int]:
    """Order rows by doubt, one less the margin between their two best labels, while passing over look-alikes.

    Each pick discounts the others by their similarity to it, so that a burst of one hard frame is asked about once.
    """
    doubts, likeness = (1 - margins).clamp(min=LEAST_DOUBT), torch.zeros(len(margins))
    order: list[int] = []
    for _ in range(min(count, len(margins))):
        order.append(row := int((doubts * (1 + LEAST_DOUBT - likeness)).argmax()))
        likeness = torch.maximum(likeness, (directions @ directions[row]).clamp(max=1))
        doubts[row] = -1
    return order
