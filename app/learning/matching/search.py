"""Finding the few templates that matter to a query, in a support set too large to compare whole."""

import functools

import torch
from torch import Tensor
from torch.nn.functional import normalize

SKETCH_WIDTH = 128  # a cosine's error is about one over the root of this
NEAR_ROWS = 256  # by their sketches, of any label: wide enough that this error does not hide a near-copy
LIKELY_LABELS = 16  # by their prototypes, which give most of a score
ROWS_PER_LABEL = 64  # of each of those, so that a shortlist has at most 1,280 rows


@functools.cache
def _projection(width: int) -> Tensor:
    return torch.randn(width, SKETCH_WIDTH, generator=torch.Generator().manual_seed(0))


def sketch(directions: Tensor) -> Tensor:
    """Map unit vectors [rows, width] to short ones whose cosines are within about 0.1 of theirs."""
    return normalize(directions @ _projection(directions.shape[1]), dim=1)


def shortlist(roughly: Tensor, typically: Tensor, labels: Tensor) -> Tensor:
    """Return rows, given the sketches' similarities [rows] and the prototypes' [labels].

    A sketch is sure only of a near-copy, whatever its label. Other near templates are found through their prototypes.
    """
    chosen = [roughly.topk(min(NEAR_ROWS, len(roughly))).indices]
    likely = typically.topk(min(LIKELY_LABELS, len(typically))).indices
    rows = torch.zeros(len(typically), dtype=torch.bool).index_fill_(0, likely, True)[labels].nonzero()[:, 0]
    own_labels = labels[rows]
    for label in likely.tolist():
        label_rows = rows[own_labels == label]
        chosen.append(
            label_rows
            if len(label_rows) <= ROWS_PER_LABEL
            else label_rows[roughly[label_rows].topk(ROWS_PER_LABEL).indices]
        )
    return torch.cat(chosen).unique()
