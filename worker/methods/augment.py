"""Random views of an image. There are no flips or hue shifts: they change the label of an arrow or a ripe fruit."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

WARP_GRID = 4  # random shifts a side, between which the warp is smooth; so few that strokes bend and do not break


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The largest change of each kind. The defaults change nothing."""

    least_area: float = 1.0  # the share of the image that a view shows
    most_area: float = 1.0
    aspect: float = 0.0  # a logarithm
    degrees: float = 0.0
    quarter_turns: bool = False
    shear: float = 0.0
    shift: float = 0.0  # past the image's edge, in half widths
    warp: float = 0.0  # elastic, in half widths
    light: float = 0.0  # of brightness and contrast, a logarithm

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of `view`: affine maps [count, 2, 3], warps [count, 2, 4, 4] and gains [count, 2]."""
        area, aspect, turn, quarter, shear, x, y, *gains = 2 * torch.rand(9, count, generator=generator) - 1
        side = (self.least_area + (self.most_area - self.least_area) * (area + 1) / 2).sqrt()
        width, height = (
            (side * (sign * self.aspect * aspect).exp()).clamp(max=self.most_area**0.5) for sign in (1, -1)
        )
        angle = turn * math.radians(self.degrees) + self.quarter_turns * (2 * quarter).floor() * math.pi / 2
        rows = [
            *(width * angle.cos(), height * (self.shear * shear - angle.sin()), x * ((1 - width).relu() + self.shift)),
            *(width * angle.sin(), height * angle.cos(), y * ((1 - height).relu() + self.shift)),
        ]
        warps = self.warp * (2 * torch.rand(count, 2, WARP_GRID, WARP_GRID, generator=generator) - 1)
        return torch.stack(rows, dim=1).view(count, 2, 3), warps, (self.light * torch.stack(gains, dim=1)).exp()


def view(pixels: Tensor, size: int, affine: Tensor, warps: Tensor, gains: Tensor) -> Tensor:
    """Resample pixels [batch, 3, any, any] in 0 to 1 as [batch, 3, size, size]."""
    grid = affine_grid(affine, [len(pixels), 3, size, size], align_corners=False)
    grid = grid + interpolate(warps, size, mode="bilinear", align_corners=True).permute(0, 2, 3, 1)
    pixels = grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    mean = pixels.mean(dim=(1, 2, 3), keepdim=True)
    contrast, brightness = gains.T[:, :, None, None, None]
    return (((pixels - mean) * contrast + mean) * brightness).clamp(0, 1)
