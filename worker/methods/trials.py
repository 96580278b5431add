"""Cheap trials on the network that a night starts from, which choose its input size and its augmentation."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.encoding.runtimes.precision import mixed_precision
from app.learning.evidence.calibration import fit_scale, log_losses
from app.learning.evidence.paired import paired_gain
from app.learning.matching.adapter import fit_whitening
from app.learning.matching.scores import score
from app.learning.networks.network import Network
from app.learning.networks.pretrained import DEFAULT_INPUT_SIZE, PretrainedNetwork
from app.learning.rows import rows_by_label
from worker.methods.contract import Lessons, Run

TRIAL_ROWS = 240
FEWEST_TRIAL_ROWS = 60
SMALLER_SIZES = (112, 168)
SMALLER_Z = 1.0
TURN_SIZE = 112
TURN_ROWS_PER_LABEL = 8
FEWEST_TURN_PAIRS = 40
UPRIGHT_ALIGNMENT = 0.075
UPRIGHT_LABEL_ALIGNMENT = 0.3


@torch.no_grad()
def encode(
    network: Network, images: Callable[[Tensor, int], Tensor], rows: Tensor, size: int, run: Run, *, turns: int = 0
) -> Tensor:
    """Return mu [rows, width] at an input size, after `turns` quarter turns."""
    parts = []
    for part in rows.split(32):
        run.progress(0)
        with mixed_precision(run.device):
            turned = images(part, size).to(run.device).rot90(turns, dims=(1, 2))
            parts.append(network(turned)[:, 0].float().cpu())
    return torch.cat(parts)


def losses_of(mu: Tensor, labels: Tensor, splits: list[Tensor]) -> Tensor:
    """For each split in turn, return the log losses of the other rows against those that it marks."""
    scores = [
        score(
            fit_whitening(mu[own], labels[own]),
            mu[~own],
            mu[own],
            labels[own],
            own[own],
            label_count=int(labels.max()) + 1,
        )[0]
        for own in splits
    ]
    found, truth = torch.cat(scores), torch.cat([labels[~own] for own in splits])
    return log_losses(found, truth, fit_scale(found, truth))


def _trial_rows(lessons: Lessons, per_label: int, run: Run) -> list[Tensor]:
    """Draw up to `per_label` rows of each label that has two groups, never two of one group."""
    chosen = []
    for rows in rows_by_label(lessons.labels):
        distinct = torch.stack([rows[own[-1]] for own in rows_by_label(lessons.groups[rows])])
        if len(distinct) > 1:
            chosen.append(distinct[torch.randperm(len(distinct), generator=run.generator)[:per_label]])
    return chosen


def choose_input_size(network: PretrainedNetwork, lessons: Lessons, run: Run) -> int:
    """Keep the full size unless the untrained network already tells the labels apart better at a smaller one."""
    per_label = max(4, TRIAL_ROWS // (int(lessons.labels.max()) + 1))
    chosen = _trial_rows(lessons, per_label, run)[: TRIAL_ROWS // per_label]
    if len(chosen) < 2 or sum(map(len, chosen)) < FEWEST_TRIAL_ROWS:
        return DEFAULT_INPUT_SIZE
    rows, halves = torch.cat(chosen), torch.cat([torch.arange(len(own)) % 2 == 0 for own in chosen])
    labels = lessons.labels[rows].unique(return_inverse=True)[1]

    def losses_at(size: int) -> Tensor:
        return losses_of(encode(network, lessons.images, rows, size, run), labels, [halves, ~halves])

    full, stride = losses_at(DEFAULT_INPUT_SIZE), network.backbone.stride
    for size in (size // stride * stride for size in SMALLER_SIZES):
        if paired_gain(full - losses_at(size), torch.cat([labels[~halves], labels[halves]]))[1] >= SMALLER_Z:
            return size
    return DEFAULT_INPUT_SIZE


def has_no_upright(network: PretrainedNetwork, lessons: Lessons, run: Run) -> bool:
    """Tell whether a quarter turn of an image is just another image of its label, as with tiles seen from above.

    Where images have an upright, a turn moves the features of a label's images in a common direction. Where they
    have none, the moves are unrelated. One label with an upright is enough to rule turns out.
    """
    chosen = _trial_rows(lessons, TURN_ROWS_PER_LABEL, run)
    if (
        len(chosen) <= int(lessons.labels.max())
        or sum(len(own) * (len(own) - 1) for own in chosen) < 2 * FEWEST_TURN_PAIRS
    ):
        return False
    size, alignments = TURN_SIZE // network.backbone.stride * network.backbone.stride, []
    for rows in chosen:
        plain = encode(network, lessons.images, rows, size, run)
        for turns in (1, 2):
            moves = normalize(encode(network, lessons.images, rows, size, run, turns=turns) - plain, dim=1)
            alignments.append(float((moves @ moves.T).fill_diagonal_(0).sum()) / (len(rows) * (len(rows) - 1)))
            if alignments[-1] > UPRIGHT_LABEL_ALIGNMENT:
                return False
    return sum(alignments) / len(alignments) < UPRIGHT_ALIGNMENT
