"""Summarising a backbone's blocks as one vector. Which parts that has is data in each version's manifest."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

# How fast a patch's weight falls from the centre: to a third half way to an edge, and a fiftieth at the edge.
CENTRE_FALL = 4
# A patch weighs as this power of its squared distance from the usual ones. On magnets' training set, 2 to 6 do alike.
ODDNESS_POWER = 3

Weighting = Literal["class", "mean", "centre", "position", "odd"]


class Part(NamedTuple):
    """One stretch of a template."""

    block: int  # it is pooled after this many blocks
    weighting: Weighting
    width: int  # it has this many of the block's channels, from the first
    weight: float  # its root mean square, and so its say beside the other parts


def pool(part: Part, class_token: Tensor | None, patches: Tensor) -> Tensor:
    """Reduce a square grid of patches [batch, patches, channels] to [batch, part.width]."""
    weighting, patches = part.weighting, patches[..., : part.width]
    if weighting == "class":
        assert class_token is not None
        return class_token[:, : part.width]
    if weighting == "mean":
        return patches.mean(dim=1)
    side = round(patches.shape[1] ** 0.5)
    steps = (torch.arange(side, device=patches.device) + 0.5) * (2 / side) - 1
    across, down = steps.repeat(side), steps[:, None].expand(side, side).flatten()
    towards_centre = (-CENTRE_FALL * (across**2 + down**2)).softmax(dim=0)
    if weighting == "centre":
        return (patches * towards_centre[:, None]).sum(dim=1)
    # Every mean forgets where things are. Half of the channels say how far right they lie, and half how far down.
    half = part.width // 2
    moments = (
        patches[..., :half] * (towards_centre * across)[:, None],
        patches[..., half:] * (towards_centre * down)[:, None],
    )
    return torch.cat(moments, dim=2).sum(dim=1)


def comparable(patches: Tensor) -> Tensor:
    """Take from patches [..., cells, channels] what their whole image shares, such as its exposure."""
    units = normalize(patches.float(), dim=-1)
    return units - units.mean(dim=-2, keepdim=True)


def pool_odd(patches: Tensor, compared: Tensor, usual: Tensor) -> Tensor:
    """Return how the oddest of the `patches` differ from the rest, however few they are and wherever they lie.

    A cell is odd if its patch in `compared` [batch, cells, channels] is far from all the `usual` [kinds, channels].
    """
    compared = comparable(compared)
    crossed = (usual.square().sum(dim=1) - 2 * compared @ usual.transpose(0, 1)).amin(dim=2)
    distances = (crossed + compared.square().sum(dim=2)).clamp(min=1e-6)
    weights = (ODDNESS_POWER * distances.log()).softmax(dim=1) - 1 / distances.shape[1]
    side, finer = math.isqrt(patches.shape[1]), math.isqrt(compared.shape[1] // patches.shape[1])  # 2 in a ResNet
    weights = weights.reshape(-1, side, finer, side, finer).sum(dim=(2, 4)).flatten(1)
    return (patches * weights[:, :, None]).sum(dim=1)


def join(parts: Sequence[Part], pooled: Sequence[Tensor]) -> Tensor:
    """Put the parts side by side, each at its weight whatever the size of its block's outputs."""
    scaled = (
        normalize(values.float(), dim=1) * (part.weight * part.width**0.5)
        for part, values in zip(parts, pooled, strict=True)
    )
    return torch.cat(list(scaled), dim=1)
