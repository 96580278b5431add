"""A network as SWRL sees it: a frozen trunk, and a plastic top whose inputs the ripples are."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn

from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.backbones import Transformer
from app.learning.networks.network import Network, as_floats
from app.learning.networks.pixels import ConvolutionalVae
from app.learning.networks.pretrained import PretrainedNetwork
from worker.methods.swrl.ripples import Ripples

Layer = nn.Linear | nn.Conv2d
AT_ONCE = 8  # inputs; on a CPU, larger batches fall out of the cache


class Cortex(nn.Module, ABC):
    """Calling it maps the trunk's output, `hidden`, to the top's share of mu. Biases and norms never train."""

    trunk_width = 0  # the first features of mu, which are pooled below the top and so never drift

    def __init__(self, network: Network, plastic: list[nn.Module], device: torch.device) -> None:
        super().__init__()
        self.network, self.device = network.requires_grad_(False).to(device), device
        self.layers_by_block = [
            [module for module in block.modules() if isinstance(module, Layer)] for block in plastic
        ]
        trained = {layer for layers in self.layers_by_block for layer in layers}
        self.layers = {name: cast(Layer, module) for name, module in self.named_modules() if module in trained}

    @abstractmethod
    def trunk(self, pixels: Tensor) -> Tensor:
        """Map pixels [batch, 3, size, size] in 0 to 1 to the top's input."""

    @abstractmethod
    def split(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the leading tokens [batch, tokens, channels] and the patches [batch, side, side, channels]."""

    @abstractmethod
    def assemble(self, leading: Tensor, patches: Tensor) -> Tensor:
        """Undo `split`."""

    def side_at(self, size: int) -> int:
        """Return how many patches a side the trunk gives for an image of this many pixels a side."""
        return self.split(self.observe(torch.zeros(1, size, size, 3, dtype=torch.uint8)))[1].shape[1]

    @cached_property
    def grid_side(self) -> int:
        return self.side_at(self.network.input_size)

    def as_ripples(self, keys: Tensor, hidden: Tensor) -> Ripples:
        return Ripples.exact(keys, *self.split(hidden), self.grid_side)

    def weights(self) -> dict[str, Tensor]:
        return {name: layer.weight.detach().clone() for name, layer in self.layers.items()}

    def load(self, weights: dict[str, Tensor]) -> None:
        for name, layer in self.layers.items():
            layer.weight.detach().copy_(weights[name])

    @torch.no_grad()
    def observe(self, images: Tensor) -> Tensor:
        """Run the trunk on uint8 images. The result is large, so it is kept in half the bits."""
        with mixed_precision(self.device):
            return torch.cat([self.trunk(as_floats(part.to(self.device))).bfloat16() for part in images.split(AT_ONCE)])

    @torch.no_grad()
    def encode(self, hidden: Tensor) -> Tensor:
        return torch.cat([self(part.to(self.device)) for part in hidden.split(AT_ONCE)])

    @contextmanager
    def watching(self, see: Callable[[str, Tensor, Tensor], None]) -> Iterator[None]:
        """Call `see` with the name, input and output of each layer that runs."""

        def hook(name: str) -> Callable[[nn.Module, tuple[Tensor], Tensor], None]:
            return lambda _, inputs, output: see(name, inputs[0], output)

        hooks = [layer.register_forward_hook(hook(name)) for name, layer in self.layers.items()]
        try:
            yield
        finally:
            for handle in hooks:
                handle.remove()


def by_position(values: Tensor) -> Tensor:
    """Return a layer's output, or a linear layer's input, as [batch, positions, channels]."""
    return values.flatten(2).mT if values.dim() == 4 else values.reshape(len(values), -1, values.shape[-1])


class PretrainedCortex(Cortex):
    network: PretrainedNetwork

    def __init__(self, network: PretrainedNetwork, device: torch.device) -> None:
        depth = min(network.backbone.top_depth, len(network.backbone.blocks) - 1)
        super().__init__(network, network.backbone.blocks[depth:], device)
        self._depth, self.trunk_width = depth, network.backbone.trunk_width

    def trunk(self, pixels: Tensor) -> Tensor:
        hidden = self.network.stem(pixels)
        for block in self.network.backbone.blocks[: self._depth]:
            hidden = self.network.backbone.through(block, hidden)
        return hidden

    def forward(self, hidden: Tensor) -> Tensor:
        with mixed_precision(hidden.device):
            features = self.network.backbone.features(hidden.float(), after=self._depth)
        return self.network.vae.encoder.of_top(features)

    def split(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        backbone, tokens = self.network.backbone, by_position(hidden)
        leading_count = backbone.leading_tokens if isinstance(backbone, Transformer) else 0
        side = math.isqrt(tokens.shape[1] - leading_count)
        return tokens[:, :leading_count], tokens[:, leading_count:].unflatten(1, (side, side))

    def assemble(self, leading: Tensor, patches: Tensor) -> Tensor:
        if isinstance(self.network.backbone, Transformer):
            return torch.cat([leading, patches.flatten(1, 2)], dim=1)
        return patches.permute(0, 3, 1, 2)


class PixelsCortex(Cortex):
    """The whole encoder is plastic. A ripple is a dream, and counts as a single patch."""

    network: ConvolutionalVae

    def __init__(self, network: ConvolutionalVae, device: torch.device) -> None:
        super().__init__(network, [network.encoder], device)

    def trunk(self, pixels: Tensor) -> Tensor:
        return pixels

    def forward(self, hidden: Tensor) -> Tensor:
        with mixed_precision(hidden.device):
            return self.network.encoder(hidden.float())[:, 0].float()

    def split(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        patches = hidden.flatten(1)[:, None, None]
        return patches[:, 0, :0], patches

    def assemble(self, leading: Tensor, patches: Tensor) -> Tensor:
        return patches.view(-1, 3, self.network.input_size, self.network.input_size)


def cortex_of(network: Network, device: torch.device) -> Cortex:
    if isinstance(network, ConvolutionalVae):
        return PixelsCortex(network, device)
    assert isinstance(network, PretrainedNetwork)
    if device.type == "cpu":
        network.backbone.use_plain_attention()
    return PretrainedCortex(network, device)
