"""Which groups train and which are held out. A group keeps its role for life."""

import torch
from torch import Tensor

from app.learning.rows import rows_by_label

HELD_OUT_SHARE = 0.2
FEWEST_GROUPS = 3
MOST_NEW_HELD_OUT = 40  # groups a label a night; a cap for life would hide every later look from the gate


def assign_roles(labels: Tensor, groups: Tensor, decided: Tensor, held_out: Tensor) -> Tensor:
    """Return `held_out` for all rows. Rows that are not `decided` take their group's role, or get one with it."""
    generator = torch.Generator().manual_seed(0)
    held_groups = [groups[decided & held_out].unique()]
    for rows in rows_by_label(labels):
        own, sizes = groups[rows].unique(return_counts=True)
        # A group with most of the label's samples is its main look, which the night must learn.
        free = own[~torch.isin(own, groups[decided]) & (sizes <= len(rows) / 2)]
        wanted = max(1, round(HELD_OUT_SHARE * len(own))) if len(own) >= FEWEST_GROUPS else 0
        lacking = wanted - int(torch.isin(own, held_groups[0]).sum())
        # However far behind the label is, most of a day's groups train.
        count = max(0, min(lacking, MOST_NEW_HELD_OUT, (len(free) + 2) // 3))
        held_groups.append(free[torch.randperm(len(free), generator=generator)[:count]])
    return torch.isin(groups, torch.cat(held_groups))
