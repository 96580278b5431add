"""What a night gives a method, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from app.learning.networks.network import Network


class Images(Protocol):
    def __call__(self, rows: Tensor) -> Tensor:
        """Return uint8 [rows, size, size, 3] at the network's input size, for rows that have an image."""


@dataclass(frozen=True, kw_only=True)
class Past:
    """Every labelled sample's template under the network that the method starts from. Nothing trains on these."""

    templates: Tensor  # float16 [rows, 2, width]
    labels: Tensor
    keys: Tensor
    fresh: Tensor
    has_image: Tensor
    images: Images
    held_out: Tensor

    @property
    def erased_held_out(self) -> Tensor:
        """The rows for which the gate needs stand-ins."""
        return (self.held_out & ~self.has_image).nonzero()[:, 0]


@dataclass(frozen=True, kw_only=True)
class Lessons:
    """The samples that a method may train on, oldest first, on the CPU. Held-out samples are never among them."""

    templates: Tensor  # float32 [rows, 2, width], under the network that the method starts from
    labels: Tensor  # [rows], from 0 without gaps
    keys: Tensor  # [rows]; a sample has the same number every night
    groups: Tensor  # [rows]; near-duplicates share a number
    fresh: Tensor  # [rows], true for the day's samples: those that the starting network's nights did not see
    has_image: Tensor  # [rows]
    images: Images  # the unlabelled samples follow the labelled rows
    unlabelled_count: int
    memory: dict[str, Tensor]  # what the starting network's night left for later ones; may be empty
    past: Past

    @property
    def all_have_images(self) -> bool:
        """The held-out samples too."""
        return bool(self.past.has_image.all())

    @property
    def unlabelled_rows(self) -> Tensor:
        return len(self.labels) + torch.arange(self.unlabelled_count)


@dataclass(frozen=True, kw_only=True)
class Run:
    device: torch.device
    generator: torch.Generator  # on the CPU; the only source of randomness
    budget_seconds: float | None  # the user's limit on training; without one, the method's own bound on work holds
    progress: Callable[[float], None]  # takes 0 to 1; cheap, so call it at every step: it raises to cancel the night

    def part(self, start: float, end: float) -> Run:
        """Return the run of a stage that takes this part of the progress and of the time budget."""
        return replace(
            self,
            budget_seconds=self.budget_seconds and self.budget_seconds * (end - start),
            progress=lambda fraction: self.progress(start + (end - start) * fraction),
        )


class StandIns(NamedTuple):
    """Dreams or ripples that take the place of erased images, as each network encodes them."""

    rows: Tensor  # of the past
    active: Tensor  # mu [rows, width]
    candidate: Tensor


@dataclass(frozen=True, kw_only=True)
class Candidate:
    network: Network  # a trained copy, in evaluation mode
    is_trained: bool = True  # false if its weights have learnt nothing from the labels
    # The past's templates as the new network would give them. They are required if a sample has no image.
    carried: Tensor | None = None
    carries_all: bool = False  # they are to be used even where there is an image
    stand_ins: StandIns | None = None  # for the gate; without them, `carried` must be exact
    unlabelled_count: int = 0  # of the images that it learnt from
    doubt: str | None = None  # a reason to reject it that held-out samples without images cannot show
    memory: dict[str, Tensor] = field(default_factory=dict)  # stored with the version
    notes: dict[str, Any] = field(default_factory=dict)  # JSON, for the report
