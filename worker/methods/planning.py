"""How a night on a pretrained backbone spends its work: which samples, at what size, for how many steps."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from app.learning.precision import mixed_precision
from app.learning.pretrained import PretrainedNetwork
from app.learning.recipes import SleepOptions
from worker.methods.contract import Lessons, Run

BATCH = 16


@dataclass(frozen=True, kw_only=True)
class Plan:
    input_size: int  # what the version serves at
    view_size: int  # what it trains on
    source_size: int  # what the views are cut from
    steps: int
    notes: dict[str, Any]


def sample_weights(lessons: Lessons, options: SleepOptions) -> Tensor:
    """Return how often each row is drawn in an epoch."""
    return torch.ones(len(lessons.labels))


@torch.no_grad()
def encode(network: PretrainedNetwork, lessons: Lessons, rows: Tensor, size: int, run: Run) -> Tensor:
    """Return mu [rows, width] at an input size."""
    parts = []
    for done, part in enumerate(rows.split(64)):
        run.progress(64 * done / len(rows))
        with mixed_precision(run.device):
            parts.append(network(lessons.images(part, size).to(run.device))[:, 0].float().cpu())
    return torch.cat(parts)


def plan_night(
    network: PretrainedNetwork, plastic_count: int, lessons: Lessons, epoch: float, options: SleepOptions, run: Run
) -> Plan:
    return Plan(
        input_size=run.input_size or 140,
        view_size=run.input_size or 112,
        source_size=160,
        steps=math.ceil(min(26000, options.epochs * epoch) / BATCH),
        notes={},
    )
