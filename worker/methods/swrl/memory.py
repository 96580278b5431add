"""What SWRL keeps from night to night. It is stored with the version, and its size has a bound."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from app.learning.rows import fair_share, rows_by_label
from worker.methods.contract import Past
from worker.methods.swrl.cortex import Cortex
from worker.methods.swrl.grain import MOST_DIRECTIONS
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.words import Words

# With the default backbone these come to 7 and 38 MB, beside 88 MB of weights. About 100 labels reach the second.
MOST_RIPPLES = 4096
MOST_VECTORS = 49_152  # words and directions of grain, together
BY_RIPPLE = ("keys", "is_shaped", "leading", "cells")  # the stored tensors that have a row for each


@dataclass(frozen=True, kw_only=True)
class Memory:
    nights: int
    ripples: Ripples

    def stored(self) -> dict[str, Tensor]:
        tensors = {name: getattr(self.ripples, name) for name in BY_RIPPLE} | self.ripples.words._asdict()
        tensors["grain_numbers"], tensors["grains"] = self.ripples.grain_numbers, torch.cat(self.ripples.grains)
        tensors["grain_sizes"] = torch.tensor([len(grain) for grain in self.ripples.grains])
        tensors["nights"] = torch.tensor(self.nights)
        return {name: value.contiguous() for name, value in tensors.items()}

    @classmethod
    def read(cls, tensors: dict[str, Tensor], cortex: Cortex, past: Past) -> Self | None:
        """Keep only the ripples of samples that are still taught."""
        if not tensors or not (kept := torch.isin(keys := tensors["keys"], past.keys)).any():
            return None
        if "ripples" in tensors:  # up to 0.3.0 they were stored whole, on a small grid
            ripples = cortex.as_ripples(keys, tensors["ripples"])
        else:
            words = Words(tensors["means"], tensors["spreads"])
            # Memories from before there were grains have one that is empty.
            grains = (
                tensors["grains"].split(tensors["grain_sizes"].tolist()) if "grains" in tensors else [words.means[:0]]
            )
            ripples = Ripples(
                **{name: tensors[name] for name in BY_RIPPLE},
                words=words,
                grain_numbers=tensors.get("grain_numbers", torch.zeros_like(keys)),
                grains=list(grains),
            )
        return cls(nights=int(tensors["nights"]), ripples=ripples.select(kept))


def rows_of(keys: Tensor, among: Tensor) -> Tensor:
    """Return where each of the `keys` is `among` these, which hold them all."""
    in_order = among.sort()
    return in_order.indices[torch.searchsorted(in_order.values, keys)]


def circles_of(past: Past) -> Tensor:
    """Number each sample's circle: the samples that it may share words with.

    Those have its label and its role. A held-out sample must give training nothing, and take nothing from it.
    """
    return 2 * past.labels + past.held_out


def within_bounds(ripples: Ripples, past: Past, generator: torch.Generator) -> Ripples:
    """Drop ripples from the circles that have most, and likewise merge words."""
    circles = circles_of(past)[rows_of(ripples.keys, past.keys)]
    kept = fair_share(circles, MOST_RIPPLES, generator)
    by_circle = [ripples.select(kept[rows]) for rows in rows_by_label(circles[kept])]
    counts = [len(circle.words.means) + sum(map(len, circle.grains)) for circle in by_circle]
    allowance = _allowance(counts, MOST_VECTORS)
    direction_count = min(MOST_DIRECTIONS, allowance // 2)
    return Ripples.joined(
        [
            circle.averaged(allowance - direction_count, direction_count, generator) if count > allowance else circle
            for circle, count in zip(by_circle, counts, strict=True)
        ]
    )


def _allowance(counts: list[int], total: int) -> int:
    """Return the highest cap on each of the `counts` with which they add up to at most `total`."""
    for done, count in enumerate(sorted(counts)):
        if count > (even_share := total // (len(counts) - done)):
            return even_share
        total -= count
    return max(counts)
