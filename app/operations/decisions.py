"""Giving each of many samples its own label, as a reviewer does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType

from app.errors import Conflict, NotFound
from app.operations.samples import relabel, sample_row
from app.store.database import Store
from app.store.queries import drop_empty_labels, get_classifier
from app.store.tables import samples


@dataclass(frozen=True)
class Decision:
    sample_id: str
    label: str | None
    expected_label: str | EllipsisType | None = ...  # which the reviewer saw; by default, any
    keep: bool | None = None  # with true, it is no suspect while it has this label


def decide(store: Store, name: str, decisions: Sequence[Decision], *, skip_changed: bool) -> tuple[int, list[str]]:
    """Return how many samples changed, and the ids of those passed over. Without `skip_changed` it is all or none."""
    with store.write() as connection:
        classifier, skipped = get_classifier(connection, name), []
        ids_by_label, ids_by_keep = defaultdict(list), defaultdict(list)
        for decision in {decision.sample_id: decision for decision in decisions}.values():
            try:
                sample = sample_row(connection, classifier, decision.sample_id)
                if decision.expected_label not in (..., sample.label):
                    raise Conflict(f"Nothing was done: the label of sample {sample.id} has changed meanwhile.")
            except NotFound, Conflict:
                if not skip_changed:
                    raise
                skipped.append(decision.sample_id)
                continue
            ids_by_label[decision.label].append(sample.id)
            ids_by_keep[decision.keep].append(sample.id)
        count = sum(
            relabel(connection, classifier, samples.c.id.in_(ids), label) for label, ids in ids_by_label.items()
        )
        for keep, kept_label in ((True, samples.c.label_id), (False, None)):
            if ids := ids_by_keep[keep]:
                connection.execute(samples.update().where(samples.c.id.in_(ids)).values(kept_label_id=kept_label))
        drop_empty_labels(connection, classifier.id)
    return count, skipped
