"""Small operations on rows that carry a label."""

import torch
from torch import Tensor


def rows_by_label(labels: Tensor) -> list[Tensor]:
    """Return the ascending row numbers of each distinct label, in order of label."""
    counts = labels.unique(return_counts=True)[1]
    return list(labels.argsort(stable=True).split(counts.tolist())) if len(labels) else []


def spread_evenly(labels: Tensor, per_label: int) -> Tensor:
    """Return at most `per_label` rows of each label, evenly spaced from its first to its last."""
    chosen = [
        rows if len(rows) <= per_label else rows[torch.linspace(0, len(rows) - 1, per_label).round().long()]
        for rows in rows_by_label(labels)
    ]
    return torch.cat(chosen).sort().values


def fair_share(labels: Tensor, total: int, generator: torch.Generator) -> Tensor:
    """Draw at most `total` rows, in turns: every label gets one before any gets two."""
    shuffled, turns = torch.randperm(len(labels), generator=generator), torch.empty_like(labels)
    for rows in rows_by_label(labels[shuffled]):
        turns[rows] = torch.arange(len(rows))
    return shuffled[turns.argsort(stable=True)[:total]]


def label_means(values: Tensor, labels: Tensor, label_count: int) -> Tensor:
    """Average [rows, width] into [label_count, width]. A label without rows gets zeros."""
    sums = values.new_zeros(label_count, values.shape[1]).index_add_(0, labels, values)
    return sums / labels.bincount(minlength=label_count).clamp(min=1)[:, None]


def explained_share(values: Tensor, labels: Tensor) -> float:
    """Return the share of the variance of [rows, width] that lies between labels, which run from 0 without gaps."""
    label_count = int(labels.max()) + 1
    within = (values - label_means(values, labels, label_count)[labels]).square().sum()
    return float(1 - within / max(1, len(values) - label_count) / values.var(dim=0).sum().clamp(min=1e-9))
