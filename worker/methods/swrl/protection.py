"""The input directions that old knowledge uses, and training that leaves them alone (Eq. 3 to 7)."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import unfold

from worker.methods.swrl.cortex import Cortex, Layer, by_position

AT_ONCE = 32  # inputs whose loss is taken together, so that it finds pairs of one label
MOST_DIRECTIONS = 768  # half the inputs of the default backbone's widest layer, to bound the decomposition's time
POSITIONS_PER_INPUT = 32  # drawn from each ripple, so that 24 ripples give as many rows as there are directions


def _inputs(layer: Layer, values: Tensor) -> Tensor:
    """Return what the layer's weight multiplies, as [batch x positions, inputs]."""
    if isinstance(layer, nn.Conv2d):
        values = unfold(values, layer.kernel_size, layer.dilation, layer.padding, layer.stride).mT  # type: ignore[arg-type]
    return values.reshape(-1, values.shape[-1]).float()


def measure_use(
    cortex: Cortex,
    hidden: Tensor,
    loss_of: Callable[[Tensor, Tensor], Tensor],
    generator: torch.Generator,
    *,
    literal: bool,
) -> dict[str, Tensor]:
    """Return for each layer a factor F [inputs, any] of the moment F F^T = sum of |dL/dz|^2 x x^T, at unit trace.

    `loss_of` takes mu and its rows. Positions are drawn in proportion to their weight, which is far cheaper than
    summing over all of them. The `literal` Eq. 7 decomposes the summed gradient, which vanishes at an optimum.
    """
    parts: defaultdict[str, list[Tensor]] = defaultdict(list)
    seen: dict[str, tuple[Tensor, Tensor]] = {}
    for rows in torch.arange(len(hidden)).split(AT_ONCE):
        with cortex.watching(lambda name, inputs, output: seen.update({name: (inputs.detach(), output)})):
            loss = len(rows) * loss_of(cortex(hidden[rows].float().requires_grad_()), rows)
        slopes = torch.autograd.grad(loss, [output for _, output in seen.values()])
        for (name, (inputs, _)), slope in zip(seen.items(), slopes, strict=True):
            inputs, slope = _inputs(cortex.layers[name], inputs), by_position(slope).flatten(0, 1).float()
            if literal:
                parts[name] = [sum(parts[name], inputs.T @ slope)]
            else:
                weights = slope.square().sum(dim=1).cpu() + 1e-30
                drawn = torch.multinomial(weights, POSITIONS_PER_INPUT * len(rows), True, generator=generator)
                parts[name].append(inputs[drawn].T * weights.mean().sqrt())
    factors = {name: torch.cat(parts[name], dim=1) for name in cortex.layers}
    return {name: factor / factor.norm().clamp(min=1e-30) for name, factor in factors.items()}


def leading_directions(factor: Tensor, generator: torch.Generator) -> Tensor:
    """Return the leading eigenvectors of F F^T as columns, strongest first, each scaled by the root of its energy."""
    basis = torch.randn(len(factor), min(MOST_DIRECTIONS, *factor.shape), generator=generator).to(factor.device)
    for _ in range(2 if basis.shape[1] < len(factor) else 0):  # subspace iteration
        basis = torch.linalg.qr(factor @ (factor.T @ basis)).Q
    basis = torch.linalg.qr(basis).Q
    reduced = basis.T @ factor
    energies, vectors = torch.linalg.eigh((reduced @ reduced.T).double())
    return (basis @ (vectors * energies.clamp(min=0).sqrt()).float()).flip(1)


def protected_basis(directions: Tensor, energy: float) -> Tensor:
    """Return the orthonormal [inputs, k] basis that holds `energy` of what `leading_directions` gave."""
    energies = directions.square().sum(dim=0)
    before = energies.cumsum(dim=0) - energies
    return torch.linalg.qr(directions[:, before < energy * energies.sum()]).Q


def projector(cortex: Cortex, bases: dict[str, Tensor]) -> Callable[[], None]:
    """Return a function that removes from the weights whatever they have since gained along the bases.

    It runs after the optimiser's step, since Adam turns a projected gradient back into the protected directions.
    """
    flat = {name: layer.weight.detach().flatten(1) for name, layer in cortex.layers.items()}
    kept = {name: weight @ bases[name] for name, weight in flat.items()}

    def project() -> None:
        for name, weight in flat.items():
            weight.addmm_(kept[name] - weight @ bases[name], bases[name].T)

    return project
