"""What SWRL keeps from night to night. It is stored with the version, and its size has a bound."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from app.learning.rows import fair_share
from worker.methods.contract import Lessons
from worker.methods.swrl.protection import leading_directions

MOST_RIPPLES = 1024


@dataclass(frozen=True, kw_only=True)
class Memory:
    nights: int
    ripples: Tensor  # bfloat16 [ripples, *the top's input]
    keys: Tensor  # [ripples], of the samples that they recall, so that they follow a relabelling or a deletion
    directions: dict[str, Tensor]  # by layer, from `leading_directions`
    levels: dict[str, Tensor]  # by layer, from `measure_levels`

    def stored(self) -> dict[str, Tensor]:
        """Layers are stored by position, since their names belong to a library and may change."""
        tensors = {"nights": torch.tensor(self.nights), "ripples": self.ripples, "keys": self.keys}
        for index, (name, directions) in enumerate(self.directions.items()):
            tensors |= {f"directions.{index}": directions.bfloat16(), f"levels.{index}": self.levels[name]}
        return {name: value.cpu().contiguous() for name, value in tensors.items()}

    @classmethod
    def read(cls, tensors: dict[str, Tensor], layers: list[str], lessons: Lessons, device: torch.device) -> Self | None:
        """Keep only the ripples of samples that are still taught."""
        if not tensors or not (kept := torch.isin(tensors["keys"], lessons.keys)).any():
            return None
        directions, levels = (
            {name: tensors[f"{part}.{index}"].to(device, torch.float32) for index, name in enumerate(layers)}
            for part in ("directions", "levels")
        )
        ripples, keys = tensors["ripples"][kept].to(device), tensors["keys"][kept]
        return cls(nights=int(tensors["nights"]), ripples=ripples, keys=keys, directions=directions, levels=levels)

    def joined(self, new: Memory, lessons: Lessons, generator: torch.Generator) -> Memory:
        """Add a night. Labels share the budget of ripples fairly."""
        keys, known = torch.cat([self.keys, new.keys]), lessons.keys.sort()
        kept = fair_share(
            lessons.labels[known.indices[torch.searchsorted(known.values, keys)]], MOST_RIPPLES, generator
        )
        nights = self.nights + new.nights
        return Memory(
            nights=nights,
            ripples=torch.cat([self.ripples, new.ripples])[kept],
            keys=keys[kept],
            directions={
                name: leading_directions(torch.cat([old, new.directions[name]], dim=1), generator)
                for name, old in self.directions.items()
            },
            levels={name: old.lerp(new.levels[name], new.nights / nights) for name, old in self.levels.items()},
        )
