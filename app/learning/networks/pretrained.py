"""A pretrained backbone under a thin VAE head."""

import json
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from app.errors import BadInput
from app.learning.networks.backbones import Backbone, load_backbone
from app.learning.networks.network import Network, as_floats

DEFAULT_INPUT_SIZE = 224
HEAD_RANK = 64
INITIAL_LOG_VARIANCE = -3.0


class Bypass(nn.Module):
    """`x + up(down(x))`, which starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.down = nn.Parameter(torch.randn(width, HEAD_RANK, generator=generator) / width**0.5)
        self.up = nn.Parameter(torch.zeros(HEAD_RANK, width))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + inputs @ self.down @ self.up

    def invert(self, outputs: Tensor) -> Tensor:
        """Return the inputs that give these outputs, exactly, by the Woodbury identity."""
        core = torch.eye(HEAD_RANK, device=outputs.device) + self.up @ self.down
        return outputs - outputs @ self.down @ torch.linalg.solve(core, self.up)


class FeatureVae(nn.Module):
    """A VAE over backbone features. It starts as the identity, so the first day loses nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder, self.decoder = Bypass(width), Bypass(width)
        self.log_variance = nn.Parameter(torch.full((width,), INITIAL_LOG_VARIANCE))

    def forward(self, features: Tensor) -> Tensor:
        """Map features [batch, width] to templates [batch, 2, width]."""
        mu = self.encoder(features)
        return torch.stack([mu, self.log_variance.expand_as(mu)], dim=1)


class PretrainedNetwork(Network):
    kind = "pretrained"
    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Backbone, *, input_size: int, mean: list[float], deviation: list[float]) -> None:
        super().__init__()
        self.backbone, self.vae = backbone, FeatureVae(backbone.width)
        self.input_size = input_size
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation).view(1, 3, 1, 1), persistent=False)

    @classmethod
    def from_checkpoint(cls, folder: Path, input_size: int | None) -> Self:
        """Build version 0. Of the checkpoint's preprocessing only mean and deviation are used: nothing is cropped."""
        backbone, size = load_backbone(folder), input_size or DEFAULT_INPUT_SIZE
        if size % backbone.stride:
            raise BadInput(f"input_size {size} does not suit this backbone. Use a multiple of {backbone.stride}.")
        processor = json.loads((folder / "preprocessor_config.json").read_bytes())
        return cls(backbone, input_size=size, mean=processor["image_mean"], deviation=processor["image_std"]).eval()

    def stem(self, pixels: Tensor) -> Tensor:
        """Map pixels [batch, 3, size, size] in 0 to 1 to the first block's input."""
        return self.backbone.stem((pixels - self.mean) / self.deviation)

    def forward(self, images: Tensor) -> Tensor:
        return self.vae(self.backbone.features(self.stem(as_floats(images))))

    def describe(self) -> dict[str, Any]:
        return {
            "input_size": self.input_size,
            "adapter": "whitening",
            "mean": self.mean.flatten().tolist(),
            "deviation": self.deviation.flatten().tolist(),
        }

    def save(self, folder: Path) -> None:
        self.backbone.model.save_pretrained(folder)
        save_file(self.vae.state_dict(), folder / "vae.safetensors")

    @classmethod
    def load(cls, folder: Path, description: dict[str, Any]) -> Self:
        settings = {name: description[name] for name in ("input_size", "mean", "deviation")}
        network = cls(load_backbone(folder), **settings)
        network.vae.load_state_dict(load_file(folder / "vae.safetensors"))
        return network.eval()
