"""Whether a night that started now would train, told before anyone starts it."""

from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa
import torch

from app.encoding.encoder import unpack
from app.learning.evidence.groups import UNGROUPED, find_groups
from app.operations.nights import NightRequest
from app.operations.readiness import Skipped, check_counts, held_out_share, require_labels
from app.store.database import Store
from app.store.queries import IS_TAUGHT, active_version, get_classifier, template_under
from app.store.reports import label_names, spell_out
from app.store.tables import Row, samples, templates

# Grouping takes the square of this. More samples than this lack six groups only if nearly all are one picture, and
# the night then says so itself.
MOST_GROUPED = 1000


@dataclass(frozen=True)
class Outlook:
    can_sleep: bool
    reason: str | None  # what to add, if it cannot


def outlook(store: Store, name: str) -> Outlook:
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        active, names = active_version(connection, classifier), label_names(connection, classifier.id)
    request = NightRequest().for_version(active)
    try:
        check_counts(store, classifier.id, request)
        if not (request.is_rebuild or active.copies_images):
            _check_groups(store, active)
    except Skipped as lack:
        return Outlook(False, spell_out(str(lack), names))
    return Outlook(True, None)


def _check_groups(store: Store, active: Row) -> None:
    """Near-copies count as one, as they will in the night."""
    taught = samples.c.classifier_id == active.classifier_id, IS_TAUGHT
    with store.read() as connection:
        count = connection.execute(sa.select(sa.func.count()).where(*taught)).scalar_one()
        if count > MOST_GROUPED:
            return
        query = sa.select(samples, templates.c.data).join(templates, template_under(active.id)).where(*taught)
        rows = connection.execute(query.order_by(samples.c.id)).all()
    if len(rows) < count:  # some are still to be encoded
        return
    numbers = {label_id: number for number, label_id in enumerate({row.label_id for row in rows})}
    found = find_groups(
        unpack([row.data for row in rows])[:, 0],
        torch.tensor([numbers[row.label_id] for row in rows]),
        torch.tensor([UNGROUPED if row.held_out is None else row.group_number for row in rows]),
        first_number=1 + max(row.group_number or 0 for row in rows),
    )
    grouped = list(zip(rows, found.tolist(), strict=True))
    groups = Counter(label_id for label_id, _ in {(row.label_id, group) for row, group in grouped})
    held = Counter(label_id for label_id, _ in {(row.label_id, group) for row, group in grouped if row.held_out})
    require_labels(groups, {key: max(held[key], held_out_share(size)) for key, size in groups.items()}, gate=True)
