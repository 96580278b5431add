"""What every kind of network offers to the day and the night."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor, nn


def as_floats(images: Tensor) -> Tensor:
    """Map uint8 images [batch, size, size, 3] to [batch, 3, size, size] in 0 to 1."""
    return images.permute(0, 3, 1, 2).float() / 255


class Network(nn.Module, ABC):
    """An encoder from images to templates, with the decoder that dreams from them."""

    kind: ClassVar[str]
    input_size: int

    def forward(self, images: Tensor) -> Tensor:
        """Map uint8 RGB images [batch, size, size, 3] to templates [batch, 2, width]: mu, then log variance."""
        return self.templates_and_patches(images)[0]

    @abstractmethod
    def templates_and_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Also return what each cell of a square grid shows, row by row, as [batch, cells, channels]."""

    @property
    def patch_offset(self) -> int:
        """The patches' channels mean what those of mu do from here on, so evidence can be traced to a cell."""
        return 0

    def renew(self, input_size: int | None) -> None:
        """Move to this release's features and to an input size, where it can. All its images must be encoded again."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the JSON settings that `load` needs. They include `input_size` and `adapter`, the day's matching."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the weights as safetensors and JSON files directly in `folder`."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, description: dict[str, Any]) -> Self:
        """Read what `save` and `describe` gave, on the CPU and in evaluation mode."""


class WithPatches(nn.Module):
    """A network whose call gives both outputs, as compilers need."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.templates_and_patches(images)
