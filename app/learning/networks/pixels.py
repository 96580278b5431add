"""The `pixels` backbone: raw pixels until the first night, then the sleep paper's convolutional VAE."""

from pathlib import Path
from typing import Any, Self, cast

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from app.errors import BadInput
from app.learning.networks.network import Network, as_floats

DEFAULT_INPUT_SIZE = 32  # holds a digit of 28 px, and is a multiple of the stride
LARGEST_INPUT_SIZE = 128  # larger images call for a pretrained backbone
STRIDE = 8  # the encoder halves an image's side three times
RAW_SIZE = 16  # pixels a side that are compared before the first night; so few that a small shift changes little
RAW_GRID = 4  # cells a side, as the VAE has at its default size


def checked_size(input_size: int | None) -> int:
    size = input_size or DEFAULT_INPUT_SIZE
    if size % STRIDE or size > LARGEST_INPUT_SIZE:
        raise BadInput(
            f"input_size {size} does not suit pixels. Use a multiple of {STRIDE} up to {LARGEST_INPUT_SIZE}."
        )
    return size


class RawPixels(Network):
    kind = "raw_pixels"
    cell_masks: Tensor  # [cells, width]

    def __init__(self, input_size: int | None) -> None:
        super().__init__()
        self.input_size = checked_size(input_size)
        steps = torch.arange(RAW_SIZE) * RAW_GRID // RAW_SIZE
        cells = (steps[:, None] * RAW_GRID + steps).flatten().repeat(3)
        self.register_buffer("cell_masks", (torch.arange(RAW_GRID**2)[:, None] == cells).float(), persistent=False)

    def templates_and_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """A patch is mu with everything outside its cell set to zero."""
        mu = 2 * nn.functional.adaptive_avg_pool2d(as_floats(images), RAW_SIZE).flatten(1) - 1
        return torch.stack([mu, torch.zeros_like(mu)], dim=1), mu[:, None] * self.cell_masks

    def renew(self, input_size: int | None) -> None:
        self.input_size = checked_size(input_size or self.input_size)

    def describe(self) -> dict[str, Any]:
        return {"input_size": self.input_size, "adapter": "none"}

    def save(self, folder: Path) -> None:
        """There are no weights."""

    @classmethod
    def load(cls, folder: Path, description: dict[str, Any]) -> Self:
        return cls(description["input_size"]).eval()


def _layer(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


class ConvolutionalVae(Network):
    """The paper gives no architecture. Grey images go through it as three equal channels."""

    kind = "convolutional_vae"

    def __init__(self, *, input_size: int, width: int, adapter: str) -> None:
        super().__init__()
        self.input_size, self.width, self.adapter = input_size, width, adapter
        side = input_size // STRIDE
        self.encoder = nn.Sequential(
            *_layer(3, 32, 2),
            *_layer(32, 32, 1),
            *_layer(32, 64, 2),
            *_layer(64, 64, 1),
            *_layer(64, 128, 2),
            nn.Flatten(),
            nn.Linear(128 * side**2, 2 * width),
            nn.Unflatten(1, (2, width)),
        )
        self.decoder = nn.Sequential(  # gives logits
            nn.Linear(width, 64 * side**2),
            nn.ReLU(),
            nn.Unflatten(1, (64, side, side)),
            nn.Conv2d(64, 4 * 32, 3, padding=1),
            nn.PixelShuffle(2),
            nn.ReLU(),
            nn.Conv2d(32, 4 * 16, 3, padding=1),
            nn.PixelShuffle(2),
            nn.ReLU(),
            nn.Conv2d(16, 4 * 3, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def templates_and_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """A patch is what one cell of the last convolution adds to mu."""
        *convolutions, flatten, linear, unflatten = self.encoder
        hidden = as_floats(images)
        for layer in convolutions:
            hidden = layer(hidden)
        weight = cast(nn.Linear, linear).weight[: self.width].reshape(self.width, hidden.shape[1], -1)
        patches = (hidden.flatten(2)[:, None] * weight).sum(dim=2).transpose(1, 2)
        return unflatten(linear(flatten(hidden))), patches

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(as_floats(images))  # training has no use for the patches

    def describe(self) -> dict[str, Any]:
        return {"input_size": self.input_size, "width": self.width, "adapter": self.adapter}

    def save(self, folder: Path) -> None:
        save_file({name: value.contiguous() for name, value in self.state_dict().items()}, folder / "vae.safetensors")

    @classmethod
    def load(cls, folder: Path, description: dict[str, Any]) -> Self:
        network = cls(**description)
        network.load_state_dict(load_file(folder / "vae.safetensors"))
        return network.eval()
