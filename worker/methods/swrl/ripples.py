"""Ripples: made-up inputs to the top, which take the place of erased images.

A ripple is stored as a grid that names a word for each patch. To wake it, each word gets as much noise as averaging
took from it, along the label's grain. Without that noise the top sees a far smoother input than any image gives, and
treats it differently.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor

from worker.methods.swrl.grain import grain_of, noise_along, scatter_of
from worker.methods.swrl.words import Words, merge


@dataclass(frozen=True, kw_only=True)
class Ripples:
    """All its tensors are on the CPU."""

    keys: Tensor  # [ripples], of the samples that they recall, so that they follow a relabelling or a deletion
    is_shaped: Tensor  # [ripples], true if it was shaped to give a template, and not averaged from an image's patches
    leading: Tensor  # bfloat16 [ripples, tokens before the patches, channels], such as the class token
    cells: Tensor  # int32 [ripples, side, side], numbers of words
    words: Words
    grain_numbers: Tensor  # [ripples]
    grains: list[Tensor]  # ripples that were averaged together share one

    @classmethod
    def exact(cls, keys: Tensor, leading: Tensor, patches: Tensor, side: int) -> Self:
        """Make a word of each of the `patches` [ripples, rows, columns, channels], on a grid of this `side`."""
        cells = torch.arange(patches.shape[:3].numel(), dtype=torch.int32).view(patches.shape[:3])
        places = ((torch.arange(side) + 0.5) * patches.shape[1] / side).long()
        words = Words(patches.flatten(0, 2).bfloat16().cpu(), torch.zeros(cells.numel()))
        return cls(
            keys=keys,
            is_shaped=torch.ones(len(keys), dtype=torch.bool),
            leading=leading.bfloat16().cpu(),
            cells=cells[:, places][:, :, places],
            words=words,
            grain_numbers=torch.zeros(len(keys), dtype=torch.long),
            grains=[words.means[:0]],
        )

    @classmethod
    def joined(cls, parts: Sequence[Ripples]) -> Self:
        word_starts = accumulate((len(part.words.means) for part in parts), initial=0)
        grain_starts = accumulate((len(part.grains) for part in parts), initial=0)
        return cls(
            keys=torch.cat([part.keys for part in parts]),
            is_shaped=torch.cat([part.is_shaped for part in parts]),
            leading=torch.cat([part.leading for part in parts]),
            cells=torch.cat([part.cells + start for part, start in zip(parts, word_starts, strict=False)]),
            words=Words(*map(torch.cat, zip(*(part.words for part in parts), strict=True))),
            grain_numbers=torch.cat(
                [part.grain_numbers + start for part, start in zip(parts, grain_starts, strict=False)]
            ),
            grains=[grain for part in parts for grain in part.grains],
        )

    def __len__(self) -> int:
        return len(self.keys)

    def select(self, chosen: Tensor) -> Ripples:
        """Keep the `chosen` ripples, and only the words and grains that they use."""
        used, cells = self.cells[chosen].unique(return_inverse=True)
        used_grains, grain_numbers = self.grain_numbers[chosen].unique(return_inverse=True)
        return Ripples(
            keys=self.keys[chosen],
            is_shaped=self.is_shaped[chosen],
            leading=self.leading[chosen],
            cells=cells.int(),
            words=self.words.at(used),
            grain_numbers=grain_numbers,
            grains=[self.grains[number] for number in used_grains.tolist()],
        )

    def averaged(self, word_count: int, direction_count: int, generator: torch.Generator) -> Ripples:
        """Make these ripples, which are of one label, share at most this many words and directions of grain."""
        uses = self.cells.flatten().bincount(minlength=len(self.words.means))
        words, numbers = merge(self.words, uses, word_count, generator)
        # Each difference counts in units of its word's spread, by which `wake` multiplies the noise again.
        spreads = words.spreads[numbers].clamp(min=1e-12)
        differences = (self.words.means.float() - words.means[numbers]) * (uses.sqrt() / spreads)[:, None]
        earlier_noise = (self.words.spreads / spreads).square()[self.cells].sum(dim=(1, 2)) * words.means.shape[1]
        scatter = differences.T @ differences
        for number, grain in enumerate(self.grains):
            scatter += earlier_noise[self.grain_numbers == number].sum() * scatter_of(grain)
        return replace(
            self,
            cells=numbers[self.cells].int(),
            words=words,
            grain_numbers=torch.zeros_like(self.grain_numbers),
            grains=[grain_of(scatter, direction_count)],
        )

    def wake(
        self, chosen: Tensor, generator: torch.Generator, *, side: int | None = None, least_area: float = 1
    ) -> tuple[Tensor, Tensor]:
        """Return the leading tokens, and patches [chosen, side, side, channels] with new noise.

        As a view does of an image, the patches show a random square of the grid, with at least this share of its area.
        """
        whole_side, count = self.cells.shape[1], len(chosen)
        side = side or whole_side
        spans = (least_area + (1 - least_area) * torch.rand(count, 1, generator=generator)).sqrt()
        corners = (1 - spans) * torch.rand(2, count, 1, generator=generator)
        down, across = ((corners + spans * (torch.arange(side) + 0.5) / side) * whole_side).long()
        words = self.words.at(self.cells[chosen[:, None, None], down[:, :, None], across[:, None, :]])
        patches = words.means.float()
        for grid, spreads, number in zip(patches, words.spreads, self.grain_numbers[chosen].tolist(), strict=True):
            grid += spreads[..., None] * noise_along(self.grains[number], side**2, generator).view_as(grid)
        return self.leading[chosen].float(), patches
