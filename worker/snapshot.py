"""The samples as a night finds them, with the groups and roles that it adds."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
import torch
from torch import Tensor

from app.encoding.encoder import unpack
from app.learning.groups import UNGROUPED, find_groups
from app.store.database import Store
from app.store.queries import needs_template, reread_classifier, samples_with_labels, template_under
from app.store.tables import Row, samples, templates
from worker.roles import assign_roles
from worker.selection import rank_samples

ATTENTION_IN_BUDGETS = 4  # a night learns from more samples than it keeps templates for
MOST_UNLABELLED = 20_000


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The labelled samples that the night attends to, oldest first. Tensors have one row each."""

    change: int
    content_hash: str
    sample_ids: list[str]
    unlabelled_ids: list[str]  # those with an image
    label_names: list[str]
    labels: Tensor  # indexes `label_names`
    templates: Tensor  # float16 [rows, 2, width], under the active version
    groups: Tensor
    held_out: Tensor
    undecided: Tensor  # the role is new, and still to be stored
    fresh: Tensor
    has_image: Tensor
    kept: Tensor  # within the budget of templates

    @property
    def image_count(self) -> int:
        return int(self.has_image.sum()) + len(self.unlabelled_ids)

    def ids_of(self, rows: Tensor) -> list[str]:
        return [self.sample_ids[row] for row in rows.tolist()]


def take_snapshot(store: Store, active: Row, *, budget: int, hold_out: bool, with_unlabelled: bool) -> Snapshot:
    own = samples.c.classifier_id == active.classifier_id
    with store.read() as connection:
        change = reread_classifier(connection, active.classifier_id).change
        # A sample that has no template yet is left for the next night: the snapshot counts as taken before it came.
        late = connection.scalar(
            sa.select(sa.func.min(samples.c.change)).where(needs_template(active), samples.c.has_image)
        )
        change = change if late is None else late - 1
        query = samples_with_labels(active.classifier_id).add_columns(templates.c.data)
        query = query.join(templates, template_under(active.id)).where(samples.c.label_id.is_not(None))
        rows = connection.execute(query.order_by(samples.c.id)).all()
        # Over all samples, not only those with a template, so that it is the same under every version.
        labelled = sa.select(samples.c.id, samples.c.label_id).where(own, samples.c.label_id.is_not(None))
        content = [tuple(row) for row in connection.execute(labelled.order_by(samples.c.id))]
        unlabelled = sa.select(samples.c.id).where(own, samples.c.label_id.is_(None), samples.c.has_image)
        newest = unlabelled.order_by(samples.c.id.desc()).limit(MOST_UNLABELLED if with_unlabelled else 0)
        unlabelled_ids = sorted(connection.scalars(newest))
        last_group = connection.scalar(sa.select(sa.func.max(samples.c.group_number)).where(own))

    names = list(dict.fromkeys(row.label for row in rows))
    numbers = {name: number for number, name in enumerate(names)}
    labels = _column(rows, lambda row: numbers[row.label], torch.long)
    stored = unpack([row.data for row in rows]) if rows else torch.empty(0, 2, 0)
    depth = ATTENTION_IN_BUDGETS * budget
    ranks = rank_samples(stored[:, 0], labels, _column(rows, lambda row: row.corrected), budget=budget, depth=depth)
    rows = [row for row, rank in zip(rows, ranks.tolist(), strict=True) if rank < depth]
    labels, stored, ranks = labels[ranks < depth], stored[ranks < depth], ranks[ranks < depth]

    decided, held_out = (
        _column(rows, lambda row: row.held_out is not None),
        _column(rows, lambda row: bool(row.held_out)),
    )
    groups = _column(rows, lambda row: UNGROUPED if row.held_out is None else row.group_number, torch.long)
    if rows:
        groups = find_groups(stored[:, 0], labels, groups, first_number=0 if last_group is None else last_group + 1)
        held_out = assign_roles(labels, groups, decided, held_out) if hold_out else torch.isin(groups, groups[held_out])
    return Snapshot(
        change=change,
        content_hash=hashlib.sha256(repr(content or unlabelled_ids).encode()).hexdigest(),
        sample_ids=[row.id for row in rows],
        unlabelled_ids=unlabelled_ids,
        label_names=names,
        labels=labels,
        templates=stored,
        groups=groups,
        held_out=held_out,
        undecided=~decided,
        fresh=_column(rows, lambda row: row.change > active.snapshot_change),
        has_image=_column(rows, lambda row: row.has_image),
        kept=ranks < budget,
    )


def store_roles(connection: sa.Connection, snapshot: Snapshot) -> None:
    rows = snapshot.undecided.nonzero()[:, 0]
    roles = zip(snapshot.ids_of(rows), snapshot.groups[rows].tolist(), snapshot.held_out[rows].tolist(), strict=True)
    if values := [{"sample": id, "group_number": group, "held_out": held} for id, group, held in roles]:
        connection.execute(samples.update().where(samples.c.id == sa.bindparam("sample")), values)


def _column(rows: Sequence[Row], value: Callable[[Row], int], dtype: torch.dtype = torch.bool) -> Tensor:
    return torch.tensor([value(row) for row in rows], dtype=dtype)
