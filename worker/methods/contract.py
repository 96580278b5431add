"""What a night gives a method, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from app.learning.network import Network

NO_LABEL = -1


@dataclass(frozen=True, kw_only=True)
class Lessons:
    """The samples that a method may train on, oldest first, on the CPU. Held-out samples are never among them."""

    templates: Tensor  # float32 [rows, 2, width], under the network that the method starts from
    labels: Tensor  # [rows], from 0 without gaps; NO_LABEL only where a `pixels` network needs its initial training
    groups: Tensor  # [rows]; near-duplicates share a number
    fresh: Tensor  # [rows], true for the day's samples: those that the starting network's nights did not see
    has_image: Tensor  # [rows]
    images: Callable[[Tensor, int], Tensor]  # rows that have an image, size -> uint8 [rows, size, size, 3]


@dataclass(frozen=True, kw_only=True)
class Run:
    device: torch.device
    generator: torch.Generator  # on the CPU; the only source of randomness
    budget_seconds: float | None  # the user's limit on training; without one, the method's own bound on work holds
    input_size: int | None  # fixed by the user, or the method's choice
    first_night: bool  # the starting network has never been trained by a night
    progress: Callable[[float], None]  # takes 0 to 1; cheap, so call it at every step: it raises to cancel the night


@dataclass(frozen=True, kw_only=True)
class Candidate:
    network: Network  # a trained copy, in evaluation mode
    # Maps templates [rows, 2, width] of the starting network to the new one's, for samples that have no image.
    carry: Callable[[Tensor], Tensor]
    notes: dict[str, Any] = field(default_factory=dict)  # JSON, for the report
