"""What a night gives a method, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from app.learning.networks.network import Network


@dataclass(frozen=True, kw_only=True)
class Lessons:
    """The samples that a method may train on, oldest first, on the CPU. Held-out samples are never among them."""

    templates: Tensor  # float32 [rows, 2, width], under the network that the method starts from
    labels: Tensor  # [rows], from 0 without gaps
    keys: Tensor  # [rows]; a sample has the same number every night
    groups: Tensor  # [rows]; near-duplicates share a number
    fresh: Tensor  # [rows], true for the day's samples: those that the starting network's nights did not see
    has_image: Tensor  # [rows]
    all_have_images: bool  # the held-out samples too
    images: Callable[[Tensor, int], Tensor]  # rows that have an image, size -> uint8 [rows, size, size, 3]
    unlabelled_images: Callable[[int], Tensor]  # size -> images, for the initial training of `pixels`
    memory: Callable[[], dict[str, Tensor]]  # what the starting network's night left for later ones; may be empty


@dataclass(frozen=True, kw_only=True)
class Run:
    device: torch.device
    generator: torch.Generator  # on the CPU; the only source of randomness
    budget_seconds: float | None  # the user's limit on training; without one, the method's own bound on work holds
    input_size: int | None  # fixed by the user, or the method's choice
    first_night: bool  # the starting network has never been trained by a night
    progress: Callable[[float], None]  # takes 0 to 1; cheap, so call it at every step: it raises to cancel the night
    # Tells whether the second of two networks has less than a share of the first's loss, on samples that the method
    # cannot see. It is None where too few are held out.
    prefers_second: Callable[[Network, Network, float, Run], bool] | None = None

    def part(self, start: float, end: float) -> Run:
        """Return the run of a stage that takes this part of the progress and of the time budget."""
        return replace(
            self,
            budget_seconds=self.budget_seconds and self.budget_seconds * (end - start),
            progress=lambda fraction: self.progress(start + (end - start) * fraction),
        )


class StandIns(NamedTuple):
    """Dreams or ripples that take the place of erased images, as each network encodes them."""

    rows: Tensor  # of the templates that they were made from
    active: Tensor  # mu [rows, width]
    candidate: Tensor


@dataclass(frozen=True, kw_only=True)
class Candidate:
    network: Network  # a trained copy, in evaluation mode
    # Maps the starting network's templates [rows, 2, width], and their `fresh`, to the new one's. It is required
    # when a sample has no image, and used for every sample if `carries_all`.
    carry: Callable[[Tensor, Tensor], Tensor] | None = None
    carries_all: bool = False
    # Makes stand-ins for the gate from held-out templates and their labels. Without it, `carry` must be exact.
    stand_ins: Callable[[Tensor, Tensor], StandIns] | None = None
    # Trains again without the shortcut that this candidate took, for when the gate rejects it.
    without_shortcut: Callable[[], Candidate] | None = None
    doubt: str | None = None  # a reason to reject it that held-out samples without images cannot show
    memory: dict[str, Tensor] = field(default_factory=dict)  # stored with the version
    notes: dict[str, Any] = field(default_factory=dict)  # JSON, for the report
