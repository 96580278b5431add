"""The samples as a night finds them, with the groups and roles that it adds."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import sqlalchemy as sa
import torch
from torch import Tensor

from app.encoding.encoder import unpack
from app.learning.evidence.groups import UNGROUPED, find_groups
from app.learning.evidence.guessing import FEWEST_GUESSED
from app.store.database import Store
from app.store.queries import IS_TAUGHT, lacks_template, normal_label_id, reread_classifier, template_under, was_trained
from app.store.tables import Row, samples, templates, versions
from worker.night.roles import assign_roles, hold_out_enough
from worker.night.selection import rank_samples

# A night draws about 5,000 views, so it could not use many more samples of a label, and grouping them is quadratic.
FEWEST_READ_PER_LABEL = 2000
READ_IN_BUDGETS = 4  # whoever raises the budget wants more samples used
MOST_UNLABELLED = 20_000  # 60 MB at the default size of `pixels`


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Every taught sample that has a template, oldest first. Tensors have one row each."""

    change: int
    content_hash: str
    sample_ids: list[str]
    unlabelled_ids: list[str]  # those with an image
    label_ids: list[str]
    labels: Tensor  # indexes `label_ids`
    templates: Tensor  # float16 [rows, 2, width], under the active version
    groups: Tensor
    training: Tensor
    held_out: Tensor  # in a very large label, some rows are neither
    role_is_new: Tensor  # it is still to be stored
    trained_before: Tensor  # the active version learnt from it
    fresh: Tensor
    has_image: Tensor
    needs_patches: Tensor  # it is a good part, or was one and its patches could not be made again later
    kept: Tensor  # it is within the budget of templates, and will count in the candidate's

    @property
    def image_count(self) -> int:
        return int(self.has_image.sum()) + len(self.unlabelled_ids)

    def ids_of(self, rows: Tensor) -> list[str]:
        return [self.sample_ids[row] for row in rows.tolist()]

    def ids_where(self, mask: Tensor) -> list[str]:
        return self.ids_of(mask.nonzero()[:, 0])

    def without(self, deleted_ids: Collection[str]) -> Self:
        """Take samples that were deleted meanwhile out of the comparison."""
        remains = torch.tensor([sample_id not in deleted_ids for sample_id in self.sample_ids], dtype=torch.bool)
        return replace(self, held_out=self.held_out & remains, kept=self.kept & remains)


def take_snapshot(store: Store, active: Row, *, budget: int, hold_out: bool, rebuild: bool) -> Snapshot:
    of_classifier = samples.c.classifier_id == active.classifier_id
    with store.read() as connection:
        classifier = reread_classifier(connection, active.classifier_id)
        change, normal = classifier.change, normal_label_id(connection, classifier)
        # A sample that has no template yet is left for the next night: the snapshot counts as taken before it came.
        lacking = lacks_template(active), samples.c.has_image, samples.c.change > active.snapshot_change
        late = connection.scalar(sa.select(sa.func.min(samples.c.change)).where(*lacking))
        change = change if late is None else late - 1
        wanted = ("id", "label_id", "change", "has_image", "corrected", "group_number", "held_out")
        query = sa.select(
            *samples.c[wanted],
            templates.c.data,
            templates.c.trained,
            templates.c.patches.is_not(None).label("has_patches"),
        )
        query = query.join(templates, template_under(active.id)).where(of_classifier, IS_TAUGHT)
        rows = connection.execute(query.order_by(samples.c.id)).all()
        # Over all samples, not only those with a template, so that it is the same under every version.
        labelled = sa.select(samples.c.id, samples.c.label_id).where(of_classifier, IS_TAUGHT)
        content = [(row.id, row.label_id) for row in connection.execute(labelled.order_by(samples.c.id))]
        unlabelled = sa.select(samples.c.id).where(of_classifier, samples.c.label_id.is_(None), samples.c.has_image)
        newest = unlabelled.order_by(samples.c.id.desc()).limit(MOST_UNLABELLED)
        unlabelled_ids = sorted(connection.scalars(newest))
        last_group = connection.scalar(sa.select(sa.func.max(samples.c.group_number)).where(of_classifier))

    numbers = {label_id: number for number, label_id in enumerate(dict.fromkeys(row.label_id for row in rows))}
    labels = _column(rows, lambda row: numbers[row.label_id], torch.long)
    stored = unpack([row.data for row in rows]) if rows else torch.empty(0, 2, 0)
    depth = max(FEWEST_READ_PER_LABEL, READ_IN_BUDGETS * budget)
    corrected_at = _column(rows, lambda row: row.change if row.corrected else 0, torch.long)
    ranks = rank_samples(stored[:, 0], labels, corrected_at, budget=budget, depth=depth)
    is_read = ranks < depth

    had_role = _column(rows, lambda row: row.held_out is not None)
    was_held_out = _column(rows, lambda row: bool(row.held_out))
    groups = _column(rows, lambda row: UNGROUPED if row.held_out is None else row.group_number, torch.long)
    held_out = torch.zeros_like(is_read)
    if rows:
        first_number = 0 if last_group is None else last_group + 1
        groups[is_read] = find_groups(stored[is_read, 0], labels[is_read], groups[is_read], first_number=first_number)
        if hold_out:
            decided = was_held_out if rebuild else had_role  # a rebuild's network has trained on nothing
            assigned = assign_roles(labels[is_read], groups[is_read], decided[is_read], was_held_out[is_read])
            held_out[is_read] = hold_out_enough(labels[is_read], groups[is_read], assigned, decided[is_read])
        held_out |= is_read & torch.isin(groups, groups[was_held_out])
    return Snapshot(
        change=change,
        content_hash=_content_hash(content, unlabelled_ids),
        sample_ids=[row.id for row in rows],
        unlabelled_ids=unlabelled_ids,
        label_ids=list(numbers),
        labels=labels,
        templates=stored,
        groups=groups,
        training=is_read & ~held_out,
        held_out=held_out,
        role_is_new=is_read & (~had_role | (held_out != was_held_out)),
        trained_before=_column(rows, lambda row: was_trained(row, active)),
        fresh=_column(rows, lambda row: row.change > active.snapshot_change),
        has_image=_column(rows, lambda row: row.has_image),
        needs_patches=_column(
            rows, lambda row: row.label_id == normal or (row.has_patches and not classifier.keep_images)
        ),
        kept=ranks < budget,
    )


def _content_hash(labelled: list[tuple[str, str]], unlabelled_ids: list[str]) -> str:
    """Captures arrive all day, so beside labelled samples they are news only once their number has doubled."""
    doublings = (len(unlabelled_ids) // FEWEST_GUESSED).bit_length()
    content = (labelled, doublings) if labelled and doublings else labelled or unlabelled_ids
    return hashlib.sha256(repr(content).encode()).hexdigest()


def store_roles(connection: sa.Connection, snapshot: Snapshot) -> None:
    rows = snapshot.role_is_new.nonzero()[:, 0]
    roles = zip(snapshot.ids_of(rows), snapshot.groups[rows].tolist(), snapshot.held_out[rows].tolist(), strict=True)
    if values := [{"sample": id, "group_number": group, "held_out": held} for id, group, held in roles]:
        connection.execute(samples.update().where(samples.c.id == sa.bindparam("sample")), values)
    # From now on their role no longer shows that the versions so far have learnt from them.
    if seen := snapshot.ids_where(snapshot.role_is_new & snapshot.held_out & snapshot.trained_before):
        marking = templates.update().where(templates.c.sample_id == sa.bindparam("sample")).values(trained=True)
        night_made = sa.select(versions.c.id).where(versions.c.night_id.is_not(None))
        connection.execute(marking.where(templates.c.version_id.in_(night_made)), [{"sample": id} for id in seen])


def _column(rows: Sequence[Row], value: Callable[[Row], int], dtype: torch.dtype = torch.bool) -> Tensor:
    return torch.tensor([value(row) for row in rows], dtype=dtype)
