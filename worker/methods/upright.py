"""A cheap trial that tells whether views may be turned by quarters."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.networks.pretrained import PretrainedNetwork
from app.learning.rows import rows_by_label
from worker.methods.contract import Lessons, Run
from worker.methods.encoding import encode

TURN_ROWS_PER_LABEL = 8  # they make 28 pairs, so that two labels have enough
FEWEST_TURN_PAIRS = 40  # with fewer, the mean cosine below is too noisy to act on
UPRIGHT_ALIGNMENT = 0.075  # the mean cosine between moves, above which the images have an upright
UPRIGHT_LABEL_ALIGNMENT = 0.3  # the same for one label, whose estimate is noisier


def _trial_rows(lessons: Lessons, per_label: int, run: Run) -> list[Tensor]:
    """Draw up to `per_label` rows of each label that has two groups, never two of one group."""
    chosen = []
    for rows in rows_by_label(lessons.labels):
        distinct = torch.stack([rows[members[-1]] for members in rows_by_label(lessons.groups[rows])])
        if len(distinct) > 1:
            chosen.append(distinct[torch.randperm(len(distinct), generator=run.generator)[:per_label]])
    return chosen


def has_no_upright(network: PretrainedNetwork, lessons: Lessons, run: Run) -> bool:
    """Tell whether a quarter turn of an image is just another image of its label, as with tiles seen from above.

    Where images have an upright, a turn moves the features of a label's images in a common direction. Where they
    have none, the moves are unrelated. One label with an upright is enough to rule turns out.
    """
    chosen = _trial_rows(lessons, TURN_ROWS_PER_LABEL, run)
    if (
        len(chosen) <= int(lessons.labels.max())
        or sum(len(label_rows) * (len(label_rows) - 1) for label_rows in chosen) < 2 * FEWEST_TURN_PAIRS
    ):
        return False
    size, alignments = network.backbone.view_size(network.input_size), []
    for rows in chosen:
        plain = encode(network, lessons.images, rows, run, size=size)[:, 0]
        for turns in (1, 2):
            moves = normalize(encode(network, lessons.images, rows, run, size=size, turns=turns)[:, 0] - plain, dim=1)
            alignments.append(float((moves @ moves.T).fill_diagonal_(0).sum()) / (len(rows) * (len(rows) - 1)))
            if alignments[-1] > UPRIGHT_LABEL_ALIGNMENT:
                return False
    return sum(alignments) / len(alignments) < UPRIGHT_ALIGNMENT
