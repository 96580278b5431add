"""The loop that every method trains with, and the order in which it sees samples."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from app.encoding.runtimes.graphs import graphed
from worker.methods.contract import Run

WARM_UP = 0.1  # the share of the steps in which the rate rises from 0, while Adam's estimates are still poor
GRADIENT_NORM = 1.0  # the usual bound for transformers, so that one odd batch cannot wreck the weights
STEPS_AHEAD = 32  # that may be queued on a GPU before they are waited for


def draw_rows(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw rows in proportion to their weights, in shuffled passes that each match the weights as closely as can be."""
    size = len(weights)
    bounds = (weights.double() / weights.sum()).cumsum(dim=0)
    passes = []
    for _ in range(math.ceil(count / size)):
        points = (torch.arange(size) + torch.rand(1, generator=generator)) / size
        rows = torch.searchsorted(bounds, points.double(), right=True).clamp(max=size - 1)
        passes.append(rows[torch.randperm(size, generator=generator)])
    return torch.cat(passes)[:count]


def rate_at(fraction: float) -> float:
    """A linear warm-up, then a cosine down to zero."""
    if fraction < WARM_UP:
        return fraction / WARM_UP
    return (1 + math.cos(math.pi * (fraction - WARM_UP) / (1 - WARM_UP))) / 2


def train(
    loss_of: Callable[..., Tensor],
    groups: Sequence[tuple[Iterable[Tensor], float]],
    batches: Iterator[tuple[Tensor, ...]],
    *,
    steps: int,
    run: Run,
    after_step: Callable[[], None] = lambda: None,
) -> int:
    """Minimise `loss_of(*batch)` by Adam over `groups` of (parameters, peak rate), and return the steps taken.

    Batches are CPU tensors of fixed shapes that hold all of a step's randomness, so on a GPU the step is one graph.
    When the time budget would run out first, the schedule follows the clock, so that it still ends at a low rate.
    """
    on_gpu = run.device.type == "cuda"
    peaks = torch.tensor([peak for _, peak in groups], device=run.device)
    rates = torch.zeros_like(peaks)
    settings = [{"params": list(group), "lr": rate} for (group, _), rate in zip(groups, rates, strict=True)]
    optimiser = torch.optim.Adam(settings, betas=(0.9, 0.99), fused=True, capturable=on_gpu)
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]

    def step(*batch: Tensor) -> None:
        optimiser.zero_grad()
        loss_of(*batch).backward()
        torch.nn.utils.clip_grad_norm_(parameters, GRADIENT_NORM, foreach=True)
        optimiser.step()
        after_step()

    take_step, started = graphed(step, run.device), time.monotonic()
    for taken in range(steps):
        fraction = max((taken + 0.5) / steps, (time.monotonic() - started) / (run.budget_seconds or math.inf))
        if fraction >= 1:
            return taken
        run.progress(fraction)
        torch.mul(peaks, rate_at(fraction), out=rates)
        take_step(*next(batches))
        if on_gpu and taken % STEPS_AHEAD == 0:  # so that progress and the time budget follow the GPU, not its queue
            torch.cuda.synchronize()
    return steps
