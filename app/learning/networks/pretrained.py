"""A pretrained backbone under a thin VAE head."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from app.errors import BadInput
from app.learning.networks.backbones import Backbone, load_backbone
from app.learning.networks.network import Network, as_floats
from app.learning.networks.pooling import Part

DEFAULT_INPUT_SIZE = 224  # that of every supported backbone's pretraining
HEAD_RANK = 64  # keeps the head small beside a full matrix. Stored versions have this shape, so it cannot change.
ODD_WIDTH = 384  # channels, at most
ODD_SHARE = 1  # beside all other parts together; on magnets' training set, a half to five do alike
USUAL_PATCHES = "usual_patches.safetensors"
INITIAL_LOG_VARIANCE = -3.0  # noise of a fifth of a feature's usual size


class Bypass(nn.Module):
    """`x + up(down(x))`, which starts as the identity. The first `fixed_width` features pass by it unread."""

    def __init__(self, width: int, fixed_width: int = 0) -> None:
        super().__init__()
        self.fixed_width, width = fixed_width, width - fixed_width
        generator = torch.Generator().manual_seed(0)
        self.down = nn.Parameter(torch.randn(width, HEAD_RANK, generator=generator) / width**0.5)
        self.up = nn.Parameter(torch.zeros(HEAD_RANK, width))

    def forward(self, inputs: Tensor) -> Tensor:
        return self._beside_fixed(inputs, self.of_top)

    def of_top(self, inputs: Tensor) -> Tensor:
        """Map the features after the fixed ones."""
        return inputs + inputs @ self.down @ self.up

    def invert(self, outputs: Tensor) -> Tensor:
        """Return the inputs that give these outputs, exactly, by the Woodbury identity."""
        core = torch.eye(HEAD_RANK, device=outputs.device) + self.up @ self.down
        return self._beside_fixed(outputs, lambda top: top - top @ self.down @ torch.linalg.solve(core, self.up))

    def _beside_fixed(self, values: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        if not self.fixed_width:
            return change(values)
        return torch.cat([values[:, : self.fixed_width], change(values[:, self.fixed_width :])], dim=1)


class FeatureVae(nn.Module):
    """A VAE over backbone features. It starts as the identity, so the first day loses nothing.

    It leaves alone what is pooled below the backbone's top, so that those features never drift once images are erased.
    """

    def __init__(self, width: int, fixed_width: int = 0) -> None:
        super().__init__()
        self.encoder, self.decoder = Bypass(width, fixed_width), Bypass(width, fixed_width)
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
        self.backbone, self.input_size = backbone, input_size
        self._start_head()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation).view(1, 3, 1, 1), persistent=False)

    @property
    def width(self) -> int:
        return sum(part.width for part in self.backbone.parts)

    def _start_head(self) -> None:
        self.vae = FeatureVae(self.width, self.backbone.trunk_width)

    @classmethod
    def from_checkpoint(cls, folder: Path, input_size: int | None, *, first_format: bool = False) -> Self:
        """Build version 0. Of the checkpoint's preprocessing only mean and deviation are used: nothing is cropped."""
        backbone, size = load_backbone(folder), input_size or DEFAULT_INPUT_SIZE
        if size % backbone.stride:
            raise BadInput(f"input_size {size} does not suit this backbone. Use a multiple of {backbone.stride}.")
        if first_format:
            _set_features(backbone, {})
        processor = json.loads((folder / "preprocessor_config.json").read_bytes())
        return cls(backbone, input_size=size, mean=processor["image_mean"], deviation=processor["image_std"]).eval()

    def renew(self, input_size: int | None) -> None:
        self.input_size = input_size or self.input_size
        if [part for part in self.backbone.parts if part.weighting != "odd"] != self.backbone.latest_parts():
            self.backbone.parts, self.backbone.smooths_positions = self.backbone.latest_parts(), True
            self._start_head()

    @property
    def attends_to_odd(self) -> bool:
        return self.backbone.usual_patches is not None

    def attend_to_odd(self, usual_patches: Tensor) -> None:
        """Add a part that is pooled from the patches least like these. All its images must be encoded again."""
        backbone = self.backbone
        width = min(ODD_WIDTH, usual_patches.shape[1])
        weight = (ODD_SHARE * sum(part.weight**2 * part.width for part in backbone.parts) / width) ** 0.5
        backbone.parts = [*backbone.parts, Part(len(backbone.blocks), "odd", width, round(weight, 2))]
        backbone.usual_patches = usual_patches
        self._start_head()

    def stem(self, pixels: Tensor) -> Tensor:
        """Map pixels [batch, 3, size, size] in 0 to 1 to the first block's input."""
        return self.backbone.stem((pixels - self.mean) / self.deviation)

    def templates_and_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features, patches = self.backbone.features_and_patches(self.stem(as_floats(images)))
        return self.vae(features), sum(patches[1:], patches[0])

    @property
    def patch_offset(self) -> int:
        """That of the average that is pooled nearest to the patches' block."""
        parts, depth = self.backbone.parts, self.backbone.patch_depths[0]
        averages = [index for index, part in enumerate(parts) if part.weighting in ("mean", "centre")]
        nearest = min(averages, key=lambda index: (abs(parts[index].block - depth), -parts[index].width))
        return sum(part.width for part in parts[:nearest])

    def describe(self) -> dict[str, Any]:
        backbone = self.backbone
        parts = [part._asdict() for part in backbone.parts]
        return ({} if backbone.parts == backbone.first_parts() else {"pooling": parts}) | {
            "input_size": self.input_size,
            "adapter": "whitening",
            "mean": self.mean.flatten().tolist(),
            "deviation": self.deviation.flatten().tolist(),
        }

    def save(self, folder: Path) -> None:
        self.backbone.model.save_pretrained(folder)
        save_file(self.vae.state_dict(), folder / "vae.safetensors")
        if self.backbone.usual_patches is not None:
            save_file({"patches": self.backbone.usual_patches.contiguous()}, folder / USUAL_PATCHES)

    @classmethod
    def load(cls, folder: Path, description: dict[str, Any]) -> Self:
        settings = {name: description[name] for name in ("input_size", "mean", "deviation")}
        _set_features(backbone := load_backbone(folder), description)
        if any(part.weighting == "odd" for part in backbone.parts):
            backbone.usual_patches = load_file(folder / USUAL_PATCHES)["patches"]
        network = cls(backbone, **settings)
        network.vae.load_state_dict(load_file(folder / "vae.safetensors"))
        return network.eval()


def _set_features(backbone: Backbone, description: dict[str, Any]) -> None:
    listed = [Part(**part) for part in description.get("pooling", [])]
    backbone.parts, backbone.smooths_positions = listed or backbone.first_parts(), bool(listed)
