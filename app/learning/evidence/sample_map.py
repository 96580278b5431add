"""A map of templates in two dimensions, by exact t-SNE. It is meant for some hundreds of points."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

PERPLEXITY = 20  # about how many neighbours each point keeps close; t-SNE is usually run with 5 to 50
STEPS = 300  # fewer than the usual 1,000, since someone is waiting for the map
EXAGGERATED_STEPS = 80  # the first ones, in which neighbours attract more strongly, so that clusters form
EXAGGERATION = 8  # how many times as strongly; 4 to 12 is usual


def _affinities(distances: Tensor) -> Tensor:
    """Return symmetric neighbour probabilities, with each row's width found by bisection on its entropy."""
    count = len(distances)
    wanted = torch.tensor(min(PERPLEXITY, max(1.5, count / 4))).log()
    distances = distances + 1e9 * torch.eye(count)
    sharpness = torch.full((count, 1), 5.0)  # a logarithm
    for halving in range(12):
        shares = (-sharpness.exp() * distances).softmax(dim=1)
        sharpness += 5 / 2**halving * (torch.special.entr(shares).sum(dim=1, keepdim=True) - wanted).sign()
    return (shares + shares.T) / (2 * count)


def lay_out(mu: Tensor) -> Tensor:
    """Return points [rows, 2] from 0 to 1. The result depends on `mu` alone."""
    if len(mu) < 3:
        return torch.linspace(0.25, 0.75, len(mu))[:, None].expand(-1, 2)
    units = normalize(mu.float(), dim=1)
    units = units - units.mean(dim=0)
    affinities = _affinities(torch.cdist(units, units).square())
    points = 1e-2 * torch.linalg.eigh(units @ units.T).eigenvectors[:, -2:]
    velocity, rate = torch.zeros_like(points), len(mu) / EXAGGERATION
    for step in range(STEPS):
        closeness = (1 + torch.cdist(points, points).square_()).reciprocal_().fill_diagonal_(0)
        is_early = step < EXAGGERATED_STEPS
        pull = (affinities * (EXAGGERATION if is_early else 1)).sub_(closeness, alpha=1 / float(closeness.sum()))
        pull *= closeness
        velocity = 0.8 * velocity - rate * (1 if is_early else 4) * (
            pull.sum(dim=1, keepdim=True) * points - pull @ points
        )
        points = points + velocity
    points = points - (points.amax(dim=0) + points.amin(dim=0)) / 2
    return 0.5 + points / (2 * points.abs().max().clamp(min=1e-9))
