"""Choosing which of a method's networks goes to the gate."""

from collections.abc import Callable

import torch
from torch import Tensor

from app.learning.evidence.paired import paired_gain
from app.learning.networks.network import Network
from app.learning.rows import fair_share
from worker.methods.contract import Run
from worker.methods.trials import encode, losses_of
from worker.night.gate import BETTER_Z, FEWEST_GROUPS
from worker.night.snapshot import Snapshot

MOST_ASKED = 200
MOST_TEMPLATES = 400


def _usable(snapshot: Snapshot) -> Tensor:
    return snapshot.has_image & torch.isin(snapshot.labels, snapshot.labels[snapshot.training])


def can_compare(snapshot: Snapshot) -> bool:
    return int((_usable(snapshot) & snapshot.held_out).sum()) >= FEWEST_GROUPS


def prefers_second(
    snapshot: Snapshot,
    pixels: Callable[[list[str], int], Tensor],
    first: Network,
    second: Network,
    share: float,
    run: Run,
) -> bool:
    """Tell whether `second` has clearly less than a `share` of the log loss on held-out samples."""

    def draw(among: Tensor, total: int) -> Tensor:
        rows = among.nonzero()[:, 0]
        return rows[fair_share(snapshot.labels[rows], total, run.generator)]

    usable = _usable(snapshot)
    asked = draw(usable & snapshot.held_out, MOST_ASKED)
    known = draw(usable & snapshot.training & torch.isin(snapshot.labels, snapshot.labels[asked]), MOST_TEMPLATES)
    rows = torch.cat([asked, known])
    labels, is_known = snapshot.labels[rows].unique(return_inverse=True)[1], torch.arange(len(rows)) >= len(asked)

    def losses(network: Network) -> Tensor:
        mu = encode(network, lambda part, size: pixels(snapshot.ids_of(part), size), rows, network.input_size, run)
        return losses_of(mu, labels, [is_known])

    return paired_gain(share * losses(first) - losses(second), labels[~is_known])[1] >= BETTER_Z
