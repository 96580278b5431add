"""A transformer's linear layers in 8-bit integers, written in the operations that OpenVINO runs as such."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from app.learning.networks.backbones import Transformer
from app.learning.networks.network import Network
from app.learning.networks.pretrained import PretrainedNetwork

LEVELS = 255  # the steps of an unsigned byte


class IntegerLinear(nn.Module):
    """Each token is rounded within its own range, so nothing is calibrated, and no other image matters."""

    weight: Tensor
    steps: Tensor
    sums: Tensor

    def __init__(self, linear: nn.Linear, weight_bits: int) -> None:
        super().__init__()
        weight = linear.weight.detach()
        steps = weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / (2 ** (weight_bits - 1) - 1)
        self.register_buffer("weight", (weight / steps).round().to(torch.int8)[..., None, None])
        self.register_buffer("steps", steps[..., None, None])
        self.register_buffer("sums", (self.weight * self.steps).sum(dim=(1, 2, 3)))
        self.bias = linear.bias
        # Where in its range a token's values crowd: at the bottom after an activation, and else in the middle.
        # Summing from there keeps the two terms of `forward` from cancelling, which bfloat16 would not survive.
        self._crowd = 0.0 if linear.in_features > linear.out_features else 0.5

    def forward(self, tokens: Tensor) -> Tensor:
        """Map [batch, tokens, inputs] to [batch, tokens, outputs]."""
        low = tokens.amin(dim=-1, keepdim=True)
        span = (tokens.amax(dim=-1, keepdim=True) - low).clamp(min=1e-12)
        shares = torch.fake_quantize_per_tensor_affine((tokens - low) * (1 / span), 1 / LEVELS, 0, 0, LEVELS)
        # As a convolution, since OpenVINO's integer matrix product is no faster than floats on AVX2.
        summed = conv2d(shares[:, None].permute(0, 3, 1, 2), self.weight.float() * self.steps, -self._crowd * self.sums)
        outputs = summed.permute(0, 2, 3, 1)[:, 0] * span + (low + self._crowd * span) * self.sums
        return outputs if self.bias is None else outputs + self.bias


def _roundable(network: Network) -> list[tuple[nn.Module, str, nn.Linear]]:
    """Return a transformer's linear layers, each with its block and its name there.

    The first block's MLP stays in floats. A few of its inputs dwarf the rest on a flat background, and rounding them
    there moves a drawing's template further than another drawing would.
    """
    if not (isinstance(network, PretrainedNetwork) and isinstance(network.backbone, Transformer)):
        return []
    return [
        (block, name, module)
        for depth, block in enumerate(network.backbone.blocks)
        for name, module in block.named_modules()
        if isinstance(module, nn.Linear) and (depth or name.startswith(("attention", "self_attn")))
    ]


def use_integers(network: Network, weight_bits: int) -> bool:
    """Change a transformer in place, and tell whether the network is one."""
    layers = _roundable(network)
    for block, name, linear in layers:
        block.set_submodule(name, IntegerLinear(linear, weight_bits))
    return bool(layers)


def round_weights(network: Network, weight_bits: int) -> None:
    """Give a network the weights of `use_integers`, but leave it computing in floats."""
    for _, _, linear in _roundable(network):
        rounded = IntegerLinear(linear, weight_bits)
        linear.weight.detach().copy_((rounded.weight * rounded.steps)[..., 0, 0])
