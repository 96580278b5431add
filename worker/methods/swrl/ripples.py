"""Ripples (Eq. 12): inputs to the top that the model itself shapes until they recall a sample.

The paper starts from noise and aims at a label's logits. Ours start from a sketch and aim at one sample's template,
which makes them varied, and makes them drift as that sample's image would.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import normalize

from worker.methods.contract import Run
from worker.methods.swrl.cortex import AT_ONCE, Cortex, by_position

RATE = 0.05  # in deviations of the inputs
STATISTICS_WEIGHT = 0.1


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


def generate(cortex: Cortex, starts: Tensor, mu: Tensor, levels: dict[str, Tensor], steps: int, run: Run) -> Tensor:
    """Optimise `starts` until the top maps them to `mu` and its layers are about as active as recorded."""
    spread = float(by_position(starts.float()).flatten(0, 1).std(dim=0).median())
    mismatches: list[Tensor] = []

    def see(name: str, _: Tensor, output: Tensor) -> None:
        mean, square = levels[name]
        level = by_position(output).mean(dim=(0, 1), dtype=torch.float32)
        mismatches.append((level - mean).square().sum() / (square - mean**2).sum().clamp(min=1e-12))

    made = []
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


def recall(cortex: Cortex, donors: Tensor, mu: Tensor, levels: dict[str, Tensor], steps: int, run: Run) -> Tensor:
    """Make ripples for templates that have no image, each from the donor ripple that is most like it."""
    mu = mu.to(run.device)
    nearest = (mu @ normalize(cortex.encode(donors), dim=1).T).argmax(dim=1)
    return generate(cortex, donors[nearest], mu, levels, steps, run)
