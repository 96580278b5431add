"""Shaping ripples (Eq. 12): the model itself changes an input to the top until it recalls a sample.

The paper starts from noise and aims at a label's logits. We start from a ripple and aim at one sample's template.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.rows import fair_share
from worker.methods.contract import Run
from worker.methods.swrl.cortex import Cortex, by_position
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.workspace import Workspace

MOST_SHAPED = 128  # for one purpose in one night, since shaping a ripple costs more than encoding two images
SHAPED_SIDE = 7  # in patches, at most: every step costs a pass forwards and backwards
AT_ONCE = 32  # enough to compare their mean activity with the recorded one
RATE = 0.05  # in deviations of the inputs
STATISTICS_WEIGHT = 0.1


def wake_small(cortex: Cortex, ripples: Ripples, generator: torch.Generator) -> Tensor:
    """Return the ripples as inputs to the top, on a grid that is cheap to shape."""
    woken = ripples.wake(torch.arange(len(ripples)), generator, side=min(SHAPED_SIDE, cortex.grid_side))
    return cortex.assemble(*woken).to(cortex.device)


@torch.no_grad()
def measure_levels(cortex: Cortex, hidden: Tensor) -> dict[str, Tensor]:
    """Return each layer's mean and mean square output [2, outputs]: what a batch norm after it would record."""
    sums: defaultdict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=hidden.device))

    def see(name: str, _: Tensor, output: Tensor) -> None:
        values = by_position(output).float()
        sums[name] = sums[name] + torch.stack([values.mean(dim=1), values.square().mean(dim=1)]).sum(dim=1)

    with cortex.watching(see):
        cortex.encode(hidden)
    return {name: total / len(hidden) for name, total in sums.items()}


def shape(cortex: Cortex, starts: Tensor, mu: Tensor, levels: dict[str, Tensor], steps: int, run: Run) -> Tensor:
    """Optimise `starts` until the top maps them to `mu` and its layers are about as active as recorded."""
    spread = float(by_position(starts.float()).flatten(0, 1).std(dim=0).median())
    mismatches: list[Tensor] = []

    def see(name: str, _: Tensor, output: Tensor) -> None:
        mean, square = levels[name]
        level = by_position(output).mean(dim=(0, 1), dtype=torch.float32)
        mismatches.append((level - mean).square().sum() / (square - mean**2).sum().clamp(min=1e-12))

    made, mu = [], mu.to(run.device)
    for index, (start, target) in enumerate(zip(starts.split(AT_ONCE), mu.split(AT_ONCE), strict=True)):
        ripples = start.float().clone().requires_grad_()
        optimiser = torch.optim.Adam([ripples], lr=RATE * spread)
        for _ in range(steps):
            run.progress(index * AT_ONCE / len(starts))
            mismatches.clear()
            with cortex.watching(see):
                error = (cortex(ripples) - target).square().sum() / target.square().sum()
            optimiser.zero_grad()
            (error + STATISTICS_WEIGHT * torch.stack(mismatches).mean()).backward(inputs=[ripples])
            optimiser.step()
        made.append(ripples.detach().bfloat16())
    return torch.cat(made)


def recall(work: Workspace, donors: Ripples, past_rows: Tensor, run: Run) -> tuple[Tensor, Tensor]:
    """Shape inputs for a fair choice of samples that have neither image nor ripple, and return their rows first.

    Each starts from the donor that is most like its template. That is of another label, so it gets twice the steps.
    """
    top, rows = work.starting, past_rows[fair_share(work.past.labels[past_rows], MOST_SHAPED, run.generator)]
    hidden, mu = wake_small(top, work.choose(donors, MOST_SHAPED), run.generator), work.top_mu(rows).to(run.device)
    nearest = (mu @ normalize(top.encode(hidden), dim=1).T).argmax(dim=1)
    return rows, shape(top, hidden[nearest], mu, measure_levels(top, hidden), 2 * work.options.ripple_steps, run)
