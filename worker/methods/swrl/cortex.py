"""A network as SWRL sees it: a frozen trunk, and a plastic top whose inputs the ripples are."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.backbones import Transformer
from app.learning.networks.network import Network, as_floats
from app.learning.networks.pixels import ConvolutionalVae
from app.learning.networks.pretrained import PretrainedNetwork
from app.learning.rows import label_means, rows_by_label

Layer = nn.Linear | nn.Conv2d
RIPPLE_SIDE = 7
MOST_WORDS = 64
PATCHES_PER_WORD = 16
AT_ONCE = 32


class Cortex(nn.Module, ABC):
    """Calling it maps the trunk's output to the top's share of mu. Biases and norms never train."""

    trunk_width = 0  # the first features of mu, which are pooled below the top and so never drift

    def __init__(self, network: Network, plastic: list[nn.Module]) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        own = {module for part in plastic for module in part.modules() if isinstance(module, Layer)}
        self.layers = {name: cast(Layer, module) for name, module in self.named_modules() if module in own}

    @abstractmethod
    def trunk(self, pixels: Tensor) -> Tensor:
        """Map pixels [batch, 3, size, size] in 0 to 1 to the top's input."""

    @abstractmethod
    def sketch(self, hidden: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        """Return a first guess at a ripple for each of the trunk's outputs, which holds none of them."""

    def weights(self) -> dict[str, Tensor]:
        return {name: layer.weight.detach().clone() for name, layer in self.layers.items()}

    def load(self, weights: dict[str, Tensor]) -> None:
        for name, layer in self.layers.items():
            layer.weight.detach().copy_(weights[name])

    @torch.no_grad()
    def observe(self, images: Tensor, device: torch.device) -> Tensor:
        """Run the trunk on uint8 images. The result is large, so it is kept in half the bits."""
        with mixed_precision(device):
            return self.trunk(as_floats(images.to(device))).bfloat16()

    @torch.no_grad()
    def encode(self, hidden: Tensor) -> Tensor:
        return torch.cat([self(part) for part in hidden.split(AT_ONCE)])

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

    def __init__(self, network: PretrainedNetwork) -> None:
        depth = min(network.backbone.top_depth, len(network.backbone.blocks) - 1)
        super().__init__(network, network.backbone.blocks[depth:])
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

    def sketch(self, hidden: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        """Fill a small grid with words: means of like patches, over all of a label's images."""
        backbone, tokens = self.network.backbone, by_position(hidden)
        leading = backbone.leading_tokens if isinstance(backbone, Transformer) else 0
        count = tokens.shape[1] - leading
        side = min(RIPPLE_SIDE, math.isqrt(count))
        sketches = torch.empty(len(tokens), leading + side**2, tokens.shape[2], device=hidden.device)
        for rows in rows_by_label(labels):
            own = tokens[rows].float()
            words = quantise(own[:, leading:].flatten(0, 1), generator).view(len(rows), count, -1)
            sketches[rows, :leading] = own[:, :leading].mean(dim=0)
            sketches[rows, leading:] = words[:, torch.randperm(count, generator=generator)[: side**2].sort().values]
        return sketches if isinstance(backbone, Transformer) else sketches.mT.unflatten(2, (side, side))


def quantise(vectors: Tensor, generator: torch.Generator) -> Tensor:
    """Replace each of [rows, width] by the mean of its k-means cluster."""
    count = max(1, min(MOST_WORDS, len(vectors) // PATCHES_PER_WORD))
    words = vectors[torch.randperm(len(vectors), generator=generator)[:count]]
    for _ in range(5):
        nearest = torch.cdist(vectors, words).argmin(dim=1)
        words = label_means(vectors, nearest, count)
    return words[nearest]


class PixelsCortex(Cortex):
    """The whole encoder is plastic, and a ripple begins as a dream."""

    network: ConvolutionalVae

    def __init__(self, network: ConvolutionalVae) -> None:
        super().__init__(network, [network.encoder])

    def trunk(self, pixels: Tensor) -> Tensor:
        return pixels

    def forward(self, hidden: Tensor) -> Tensor:
        with mixed_precision(hidden.device):
            return self.network.encoder(hidden.float())[:, 0].float()

    @torch.no_grad()
    def sketch(self, hidden: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        return self.network.decoder(self.encode(hidden)).sigmoid()


def cortex_of(network: Network, device: torch.device) -> Cortex:
    if isinstance(network, ConvolutionalVae):
        return PixelsCortex(network).to(device)
    assert isinstance(network, PretrainedNetwork)
    if device.type == "cpu":
        network.backbone.use_plain_attention()
    return PretrainedCortex(network).to(device)
