"""The support set: adapted templates that change one sample at a time, and the answer that they give to a query."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from app.learning.matching.adapter import Adapted, Adapter, Whitening, split_length
from app.learning.matching.confidence import Calibration, with_defects
from app.learning.matching.scores import Match, Prototypes, match
from app.learning.matching.search import SKETCH_WIDTH, shortlist, sketch

MOST_COMPARED = 8192  # templates that are searched whole: 70 MB to read for each query, at the default width
FEWEST_SHORTLISTED = 1024  # about a shortlist's own length, so that shortlisting fewer rows would save nothing
ADAPTED_AT_ONCE = 1024  # 9 MB at the default width
MOST_PARTS_AHEAD = 16  # of the thread that stores them, which bounds the memory that they take


@dataclass(frozen=True, kw_only=True, slots=True)
class Member:
    sample_id: str
    label_id: str
    mu: NDArray[np.floating]  # [width]; an array is far cheaper to make than a tensor
    fresh: bool  # the version's night did not see it
    trained: bool
    has_image: bool
    change: int = 0  # the number of the change that gave it its label


def mu_of(members: Sequence[Member]) -> Tensor:
    return torch.from_numpy(np.stack([member.mu for member in members]))


def columns_of(members: Sequence[Member]) -> tuple[list[str], Tensor]:
    """Number the members' labels in order of appearance. Returns the label ids, and each member's number."""
    columns: dict[str, int] = {}
    labels = torch.tensor([columns.setdefault(member.label_id, len(columns)) for member in members])
    return list(columns), labels


def adapt(adapter: Adapter, members: Sequence[Member], pool: Executor | None = None) -> Iterator[tuple[slice, Adapted]]:
    """Yield the members' places and adapted templates, a part at a time. A `pool` changes only how long it takes."""

    def adapt_from(start: int) -> tuple[slice, Adapted]:
        part = members[start : start + ADAPTED_AT_ONCE]
        fresh = torch.tensor([member.fresh for member in part])
        return slice(start, start + len(part)), adapter.templates(mu_of(part), fresh)

    starts = range(0, len(members), ADAPTED_AT_ONCE)
    return pool.map(adapt_from, starts, buffersize=MOST_PARTS_AHEAD) if pool else map(adapt_from, starts)


@dataclass(frozen=True)
class Answer:
    novelty: float
    candidates: list[tuple[str, float]]  # label id and confidence, best first
    neighbors: list[tuple[Member, float]]  # with similarity, nearest first
    distance: float  # to the nearest template, over that at which an image is unknown
    like_taught: bool = False  # it is a near-copy of a neighbour
    heat: Tensor | None = None  # [cells], from 0 to 1


class Inspected(NamedTuple):
    label_id: str  # the normal label
    novelty: Tensor  # [queries], by their patches


class SupportSet:
    """Adding or removing a member costs the same whatever the size of the set.

    Several threads may ask it at once, but none while another changes it.

    Under whitening, a set that begins with many members keeps only a sketch of each, and compares a query with the
    members that the sketches shortlist.
    """

    def __init__(
        self, adapter: Adapter, calibration: Calibration, members: Sequence[Member] = (), pool: Executor | None = None
    ) -> None:
        self.adapter, self.calibration = adapter, calibration
        self._is_large = len(members) > MOST_COMPARED and isinstance(adapter, Whitening)
        self._members: list[Member] = []
        self._rows: dict[str, int] = {}
        self._columns: dict[str, int] = {}
        self._label_ids: list[str] = []
        # These have spare rows at the end.
        self._directions, self._lengths, self._labels = torch.empty(0, 0), torch.empty(0), torch.empty(0).long()
        self._sums, self._prototypes, self._counts = torch.empty(0, 0), torch.empty(0, 0), torch.empty(0).long()
        self._sum_lengths = torch.empty(0)
        self._current: Prototypes | None = None  # made from those when an answer first needs it
        self.put(members, pool)

    def __len__(self) -> int:
        return len(self._members)

    def has_label(self, label_id: str) -> bool:
        return label_id in self._columns and bool(self._counts[self._columns[label_id]])

    def put(self, members: Sequence[Member], pool: Executor | None = None) -> None:
        """Add members, in place of any with the same sample id."""
        self.remove([member.sample_id for member in members])
        first = len(self._members)
        for member in members:
            self._rows[member.sample_id] = len(self._members)
            self._members.append(member)
            if self._columns.setdefault(member.label_id, len(self._label_ids)) == len(self._label_ids):
                self._label_ids.append(member.label_id)
        for places, (directions, lengths) in adapt(self.adapter, members, pool):
            self._make_room(directions.shape[1])
            rows = slice(first + places.start, first + places.stop)
            self._directions[rows], self._lengths[rows] = sketch(directions) if self._is_large else directions, lengths
            self._labels[rows] = torch.tensor([self._columns[member.label_id] for member in members[places]])
            self._count(self._labels[rows], directions, sign=1)

    def remove(self, sample_ids: Collection[str]) -> None:
        leaving = sorted({self._rows[sample_id] for sample_id in sample_ids if sample_id in self._rows})
        for places, (directions, _) in adapt(self.adapter, [self._members[row] for row in leaving]):
            self._count(self._labels[leaving[places]], directions, sign=-1)
        for sample_id in sample_ids:
            if (row := self._rows.pop(sample_id, None)) is not None:
                last = self._members.pop()
                if row < len(self._members):
                    self._members[row], self._rows[last.sample_id] = last, row
                    for table in (self._directions, self._lengths, self._labels):
                        table[row] = table[len(self._members)]

    def answer(
        self,
        mu: Tensor,
        *,
        allowed: Collection[str] | None,
        top_k: int,
        neighbor_count: int,
        inspected: Inspected | None = None,
    ) -> list[Answer]:
        """Answer queries [rows, width] among the `allowed` label ids, which must have members."""
        size, label_count, queries = len(self._members), len(self._label_ids), self.adapter.queries(mu)
        is_open = self._counts[:label_count] > 0
        if allowed is not None:
            is_open &= torch.isin(torch.arange(label_count), torch.tensor([self._columns[id] for id in allowed]))
        tables = (table[:label_count] for table in (self._prototypes, self._sum_lengths, self._counts))
        self._current = prototypes = self._current or Prototypes.of(*tables)
        overview = prototypes.overview(queries, is_open)
        rows = torch.arange(size) if allowed is None else is_open[self._labels[:size]].nonzero()[:, 0]
        top_k = min(top_k, int(is_open.sum()))

        def among(rows: Tensor, asked: slice) -> list[Answer]:
            chosen = slice(size) if len(rows) == size else rows  # a slice copies nothing
            compared = Adapted(queries.directions[asked], queries.lengths[asked])
            if self._is_large:
                listed = mu_of([self._members[row] for row in rows.tolist()])
                compared, templates = cast(Whitening, self.adapter).pull_back(compared, listed, self._lengths[chosen])
            else:
                templates = Adapted(self._directions[chosen], self._lengths[chosen])
            found = match(self.adapter, compared, templates, self._labels[chosen], prototypes, overview.rows(asked))
            novelty = self.calibration.novelty(found.signs)
            if inspected and inspected.label_id in self._columns:
                column = self._columns[inspected.label_id]
                novelty = with_defects(novelty, found.scores, column, inspected.novelty[asked])
            return self._answers(found, novelty, rows, top_k, neighbor_count)

        if not self._is_large or len(rows) <= FEWEST_SHORTLISTED:
            return among(rows, slice(None))
        roughly = (sketch(queries.directions) @ self._directions[:size].T).index_select(1, rows)
        labels, typical = self._labels.index_select(0, rows), overview.similarities
        return [
            among(rows[shortlist(roughly[query], typical[query], labels)], slice(query, query + 1))[0]
            for query in range(len(mu))
        ]

    def evidence_for(self, label_ids: Sequence[str]) -> Tensor:
        """Return the way [labels, width] in which mu moves towards each label, and away from the others."""
        prototypes = self._prototypes[: len(self._label_ids)]
        usual = prototypes[self._counts[: len(prototypes)] > 0].mean(dim=0)
        return self.adapter.towards(prototypes[[self._columns[label_id] for label_id in label_ids]] - usual)

    def departure_from(self, label_id: str, mu: Tensor) -> Tensor:
        """Return the way [rows, width] in which each query's mu lies off a label."""
        return self.adapter.towards(self.adapter.queries(mu).directions - self._prototypes[self._columns[label_id]])

    def _answers(self, found: Match, novelty: Tensor, rows: Tensor, top_k: int, neighbor_count: int) -> list[Answer]:
        best, nearest = found.scores.topk(top_k), found.similarities.topk(min(neighbor_count, len(rows)))
        tables = (
            novelty,
            best.indices,
            self.calibration.confidences(found.scores, novelty).gather(1, best.indices),
            rows[nearest.indices],
            nearest.values.clamp(-1, 1),
            found.signs.distance / self.calibration.unknown_distance,
        )
        return [
            Answer(
                novelty,
                [(self._label_ids[column], share) for column, share in zip(columns, shares, strict=True)],
                [(self._members[row], value) for row, value in zip(near_rows, values, strict=True)],
                distance,
            )
            for novelty, columns, shares, near_rows, values, distance in zip(
                *(table.tolist() for table in tables), strict=True
            )
        ]

    def _make_room(self, width: int) -> None:
        size, label_count = len(self._members), len(self._label_ids)
        self._directions = _with_room(self._directions, size, SKETCH_WIDTH if self._is_large else width)
        if self._is_large:  # stored by column, such short rows are multiplied by a query four times as fast
            self._directions = self._directions.T.contiguous().T
        self._lengths, self._labels = _with_room(self._lengths, size), _with_room(self._labels, size)
        self._sums = _with_room(self._sums, label_count, width)
        self._prototypes = _with_room(self._prototypes, label_count, width)
        self._sum_lengths = _with_room(self._sum_lengths, label_count)
        self._counts = _with_room(self._counts, label_count)

    def _count(self, labels: Tensor, directions: Tensor, *, sign: int) -> None:
        self._counts.index_add_(0, labels, torch.ones_like(labels), alpha=sign)
        self._sums.index_add_(0, labels, directions, alpha=sign)
        touched, self._current = labels.unique(), None
        self._prototypes[touched], self._sum_lengths[touched] = split_length(self._sums[touched])


def _with_room(table: Tensor, rows: int, *shape: int) -> Tensor:
    if rows <= len(table):
        return table
    larger = table.new_zeros(rows + rows // 4 + 64, *shape)
    if len(table):
        larger[: len(table)] = table
    return larger
