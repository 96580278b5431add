"""Which groups train and which are held out."""

import torch
from torch import Tensor

from app.learning.rows import rows_by_label
from app.operations.readiness import FEWEST_HELD_OUT, held_out_share

MOST_NEW_HELD_OUT = 40  # groups a label a night; a cap for life would hide every later kind of image from the gate


def assign_roles(labels: Tensor, groups: Tensor, decided: Tensor, held_out: Tensor) -> Tensor:
    """Return `held_out` for all rows. Rows that are not `decided` take their group's role, or get one with it."""
    generator = torch.Generator().manual_seed(0)
    held_groups = [groups[decided & held_out].unique()]
    for rows in rows_by_label(labels):
        spare, lacking = _spare_groups(groups[rows], held_groups[0])
        new = spare[~torch.isin(spare, groups[decided])]
        # However far behind the label is, most of a day's groups train.
        count = min(lacking, MOST_NEW_HELD_OUT, (len(new) + 2) // 3)
        held_groups.append(new[torch.randperm(len(new), generator=generator)[:count]])
    return torch.isin(groups, torch.cat(held_groups))


def hold_out_enough(labels: Tensor, groups: Tensor, held_out: Tensor, has_trained: Tensor) -> Tensor:
    """Also hold out groups that have trained, where a label would leave the gate too little to judge by.

    That happens after a night without the gate, or when held-out samples were deleted. The active version has seen
    these groups, so they make the comparison lean towards keeping it.
    """
    generator = torch.Generator().manual_seed(0)
    held_groups = [groups[held_out].unique()]
    for rows in rows_by_label(labels):
        spare, lacking = _spare_groups(groups[rows], held_groups[0], most=FEWEST_HELD_OUT)
        trained = spare[torch.isin(spare, groups[has_trained])]
        held_groups.append(trained[torch.randperm(len(trained), generator=generator)[:lacking]])
    return torch.isin(groups, torch.cat(held_groups))


def _spare_groups(groups: Tensor, held_groups: Tensor, most: int | None = None) -> tuple[Tensor, int]:
    """Given the groups of one label's rows, return those that it could still hold out, and how many it lacks."""
    distinct, sizes = groups.unique(return_counts=True)
    is_held = torch.isin(distinct, held_groups)
    wanted = held_out_share(len(distinct))
    # A group with most of the label's samples shows how it mostly looks, which the night must learn.
    spare = distinct[~is_held & (sizes <= len(groups) / 2)]
    return spare, max(0, min(wanted, most or wanted) - int(is_held.sum()))
