"""The support set: adapted templates that change one sample at a time, and the answer that they give to a query."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.adapter import Adapted, Adapter
from app.learning.calibration import Calibration
from app.learning.matching import Prototypes, match


@dataclass(frozen=True, kw_only=True)
class Member:
    sample_id: str
    label_id: str
    mu: Tensor  # [width]
    fresh: bool  # the version's night did not see it
    trained: bool
    has_image: bool


def columns_of(members: Sequence[Member]) -> tuple[list[str], Tensor]:
    """Number the members' labels in order of appearance. Returns the label ids, and each member's number."""
    columns: dict[str, int] = {}
    labels = torch.tensor([columns.setdefault(member.label_id, len(columns)) for member in members])
    return list(columns), labels


@dataclass(frozen=True)
class Answer:
    novelty: float
    candidates: list[tuple[str, float]]  # label id and confidence, best first
    neighbors: list[tuple[Member, float]]  # with similarity, nearest first


class SupportSet:
    """Adding or removing a member costs the same whatever the size of the set. Not thread-safe."""

    def __init__(self, adapter: Adapter, calibration: Calibration) -> None:
        self.adapter, self.calibration = adapter, calibration
        self._members: list[Member] = []
        self._rows: dict[str, int] = {}
        self._columns: dict[str, int] = {}
        self._label_ids: list[str] = []
        # These have spare rows at the end.
        self._directions, self._lengths, self._labels = torch.empty(0, 0), torch.empty(0), torch.empty(0).long()
        self._sums, self._prototypes, self._counts = torch.empty(0, 0), torch.empty(0, 0), torch.empty(0).long()

    def __len__(self) -> int:
        return len(self._members)

    def has_label(self, label_id: str) -> bool:
        return label_id in self._columns and bool(self._counts[self._columns[label_id]])

    def put(self, members: Sequence[Member]) -> None:
        """Add members, in place of any with the same sample id."""
        self.remove([member.sample_id for member in members])
        if not members:
            return
        fresh = torch.tensor([member.fresh for member in members])
        adapted = self.adapter.templates(torch.stack([member.mu for member in members]), fresh)
        start = len(self._members)
        for member in members:
            self._rows[member.sample_id] = len(self._members)
            self._members.append(member)
            if self._columns.setdefault(member.label_id, len(self._label_ids)) == len(self._label_ids):
                self._label_ids.append(member.label_id)
        labels = torch.tensor([self._columns[member.label_id] for member in members])
        end, label_count, width = len(self._members), len(self._label_ids), adapted.directions.shape[1]
        self._directions = _with_room(self._directions, end, width)
        self._lengths, self._labels = _with_room(self._lengths, end), _with_room(self._labels, end)
        self._sums = _with_room(self._sums, label_count, width)
        self._prototypes = _with_room(self._prototypes, label_count, width)
        self._counts = _with_room(self._counts, label_count)
        self._directions[start:end], self._lengths[start:end], self._labels[start:end] = *adapted, labels
        self._count(slice(start, end), sign=1)

    def remove(self, sample_ids: Collection[str]) -> None:
        for sample_id in sample_ids:
            if (row := self._rows.pop(sample_id, None)) is not None:
                self._count(slice(row, row + 1), sign=-1)
                last = self._members.pop()
                if row < len(self._members):
                    self._members[row], self._rows[last.sample_id] = last, row
                    for table in (self._directions, self._lengths, self._labels):
                        table[row] = table[len(self._members)]

    def answer(self, mu: Tensor, *, allowed: Collection[str] | None, top_k: int, neighbor_count: int) -> list[Answer]:
        """Answer queries [rows, width] among the `allowed` label ids, which must have members."""
        size, label_count = len(self._members), len(self._label_ids)
        templates, labels = Adapted(self._directions[:size], self._lengths[:size]), self._labels[:size]
        members = self._members
        open_labels = self._counts[:label_count] > 0
        if allowed is not None:
            open_labels &= torch.isin(torch.arange(label_count), torch.tensor([self._columns[id] for id in allowed]))
            rows = open_labels[labels].nonzero()[:, 0]
            templates, labels = Adapted(templates.directions[rows], templates.lengths[rows]), labels[rows]
            members = [members[row] for row in rows.tolist()]
        prototypes = Prototypes(self._prototypes[:label_count], self._counts[:label_count])
        found = match(self.adapter, self.adapter.queries(mu), templates, labels, prototypes)
        best = found.scores.topk(min(top_k, int(open_labels.sum())))
        confidences = (self.calibration.scale * found.scores).softmax(dim=1).gather(1, best.indices)
        nearest = found.similarities.topk(min(neighbor_count, len(members)))
        tables = (
            self.calibration.novelty(found.distances),
            best.indices,
            confidences,
            nearest.indices,
            nearest.values.clamp(-1, 1),
        )
        return [
            Answer(
                novelty,
                [(self._label_ids[column], share) for column, share in zip(columns, shares, strict=True)],
                [(members[row], value) for row, value in zip(near_rows, values, strict=True)],
            )
            for novelty, columns, shares, near_rows, values in zip(*(table.tolist() for table in tables), strict=True)
        ]

    def _count(self, rows: slice, *, sign: int) -> None:
        labels = self._labels[rows]
        self._counts.index_add_(0, labels, torch.ones_like(labels), alpha=sign)
        self._sums.index_add_(0, labels, self._directions[rows], alpha=sign)
        touched = labels.unique()
        self._prototypes[touched] = normalize(self._sums[touched], dim=1)


def _with_room(table: Tensor, rows: int, *shape: int) -> Tensor:
    if rows <= len(table):
        return table
    larger = table.new_zeros(rows + rows // 4 + 64, *shape)
    if len(table):
        larger[: len(table)] = table
    return larger
