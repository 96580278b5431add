"""Meta-weighted integration (Eq. 9 to 11): each neuron moves its own share of the way to the hippocampus."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import normalize

from worker.methods.contract import Run
from worker.methods.swrl.cortex import Cortex
from worker.methods.training import train

STEPS = 40
BATCH = 16
RATE = 0.15  # on each share's logit. Adam moves it by about this a step, so it can cross most of 0 to 1 in `STEPS`.


def mix(neocortex: dict[str, Tensor], hippocampus: dict[str, Tensor], shares: dict[str, Tensor]) -> dict[str, Tensor]:
    """Eq. 9, with one share for each output neuron."""
    return {
        name: weight.lerp(hippocampus[name], shares[name].view(-1, *[1] * (weight.dim() - 1)))
        for name, weight in neocortex.items()
    }


def learn_shares(
    cortex: Cortex,
    neocortex: dict[str, Tensor],
    hippocampus: dict[str, Tensor],
    ripples: tuple[Tensor, Tensor],
    start: float,
    run: Run,
) -> dict[str, Tensor]:
    """Eq. 10: agree in cosine with the neocortex on the old `ripples`, and with the hippocampus on the new.

    The new ones weigh `start`, which is also where every share begins.
    """
    encoded = []
    for weights, hidden in zip((neocortex, hippocampus), ripples, strict=True):
        cortex.load(weights)
        encoded.append(cortex.encode(hidden))
    centre = normalize(torch.cat(encoded), dim=1).mean(dim=0)

    def units(mu: Tensor) -> Tensor:
        """Without what all ripples share, which would make every cosine nearly 1."""
        return normalize(normalize(mu, dim=1) - centre, dim=1)

    targets = [units(mu) for mu in encoded]
    logits = {
        name: torch.full_like(weight.flatten(1)[:, 0], start).logit().requires_grad_()
        for name, weight in neocortex.items()
    }

    def shares() -> dict[str, Tensor]:
        return {name: logit.sigmoid() for name, logit in logits.items()}

    def batches() -> Iterator[tuple[Tensor, ...]]:
        while True:
            yield tuple(torch.randint(len(kind), (BATCH,), generator=run.generator) for kind in ripples)

    def loss_of(old: Tensor, new: Tensor) -> Tensor:
        weights = {f"{name}.weight": weight for name, weight in mix(neocortex, hippocampus, shares()).items()}
        found = units(functional_call(cortex, weights, torch.cat([ripples[0][old], ripples[1][new]])))
        agreement = (found * torch.cat([targets[0][old], targets[1][new]])).sum(dim=1).view(2, BATCH).mean(dim=1)
        return -torch.lerp(agreement[0], agreement[1], start)

    train(loss_of, [(logits.values(), RATE)], batches(), steps=STEPS, run=run)
    return {name: share.detach() for name, share in shares().items()}
