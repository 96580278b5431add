"""Reading, relabelling and deleting samples."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from app.errors import BadInput, Conflict, NotFound
from app.store.database import Store
from app.store.queries import (
    Page,
    Paging,
    active_version,
    discard_images,
    ensure_labels,
    get_classifier,
    has_metadata,
    has_template,
    next_change,
    read_page,
    samples_with_labels,
)
from app.store.tables import Row, labels, samples


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Matches the samples that meet every condition given."""

    ids: list[str] | None = None
    label: str | None = None
    labelled: bool | None = None
    external_id: str | None = None
    metadata: dict[str, Any] | None = None
    before: datetime | None = None
    after: datetime | None = None

    def conditions(self, connection: sa.Connection, classifier: Row) -> list[sa.ColumnElement[bool]]:
        named = sa.select(labels.c.id).where(labels.c.classifier_id == classifier.id, labels.c.name == self.label)
        conditions = [
            None if self.ids is None else samples.c.id.in_(self.ids),
            None if self.label is None else samples.c.label_id == named.correlate(None).scalar_subquery(),
            None if self.labelled is None else samples.c.label_id.is_not(None) == self.labelled,
            None if self.external_id is None else samples.c.external_id == self.external_id,
            None if self.before is None else samples.c.created_at < self.before,
            None if self.after is None else samples.c.created_at >= self.after,
            *(has_metadata(connection, key, value) for key, value in (self.metadata or {}).items()),
        ]
        return [condition for condition in conditions if condition is not None]

    def required(self, connection: sa.Connection, classifier: Row) -> sa.ColumnElement[bool]:
        if not (conditions := self.conditions(connection, classifier)):
            raise BadInput("Say which samples, by id, label, labelled, external_id, metadata, before or after.")
        return sa.and_(*conditions)


def list_samples(store: Store, name: str, which: Filter, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        return read_page(
            connection, samples_with_labels(classifier.id).where(*which.conditions(connection, classifier)), paging
        )


def _sample(connection: sa.Connection, classifier: Row, sample_id: str) -> Row:
    if (
        sample := connection.execute(samples_with_labels(classifier.id).where(samples.c.id == sample_id)).first()
    ) is None:
        raise NotFound(f"Classifier {classifier.name!r} has no sample {sample_id!r}. It may have been deleted.")
    return sample


def get_sample(store: Store, name: str, sample_id: str) -> Row:
    with store.read() as connection:
        return _sample(connection, get_classifier(connection, name), sample_id)


def get_image(store: Store, name: str, sample_id: str) -> tuple[bytes, str]:
    """Return the original bytes and their media type."""
    sample = get_sample(store, name, sample_id)
    if not sample.has_image or (data := store.blobs.read_image(sample.classifier_id, sample.id)) is None:
        raise NotFound(f"The image of sample {sample_id} was erased. Set keep_images to keep later ones.")
    return data, sample.media_type


def _relabel(connection: sa.Connection, classifier: Row, which: sa.ColumnElement[bool], label: str | None) -> int:
    """Return how many samples changed."""
    label_id = None if label is None else ensure_labels(connection, classifier.id, [label])[label]
    changing = samples.c.classifier_id == classifier.id, which, samples.c.label_id.is_distinct_from(label_id)
    usable = sa.or_(samples.c.has_image, has_template(active_version(connection, classifier).id))
    if label is not None and (empty := connection.scalar(sa.select(samples.c.id).where(*changing, ~usable).limit(1))):
        raise Conflict(
            f"Sample {empty} has neither image nor template left, so a label would teach nothing. "
            "Teach the image again with its label."
        )
    if lost := Counter(connection.scalars(sa.select(samples.c.label_id).where(*changing))):
        values = {
            "label_id": label_id,
            "change": next_change(connection, classifier.id),
            "corrected": samples.c.corrected | samples.c.captured | samples.c.label_id.is_not(None),
        }
        connection.execute(samples.update().where(*changing).values(values))
        _refill(connection, classifier, lost)
    return lost.total()


def relabel_each(store: Store, name: str, new_labels: Mapping[str, str | None]) -> int:
    """Give each sample id its label: all of them, or none."""
    with store.write() as connection:
        classifier, ids_by_label = get_classifier(connection, name), defaultdict(list)
        for sample_id, label in new_labels.items():
            ids_by_label[label].append(_sample(connection, classifier, sample_id).id)
        return sum(
            _relabel(connection, classifier, samples.c.id.in_(ids), label) for label, ids in ids_by_label.items()
        )


def relabel_matching(store: Store, name: str, which: Filter, label: str | None) -> int:
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        return _relabel(connection, classifier, which.required(connection, classifier), label)


def delete_samples(connection: sa.Connection, classifier: Row, which: sa.ColumnElement[bool]) -> int:
    """Delete rows and templates, discard the images, and return how many samples went."""
    deleting = samples.delete().where(samples.c.classifier_id == classifier.id, which)
    deleted = connection.execute(deleting.returning(samples.c.id, samples.c.label_id)).all()
    if lost := Counter(sample.label_id for sample in deleted if sample.label_id):
        next_change(connection, classifier.id, rewrite=True)
        _refill(connection, classifier, lost)
    discard_images(connection, classifier.id, (sample.id for sample in deleted))
    return len(deleted)


def delete_matching(store: Store, name: str, which: Filter) -> int:
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        count = delete_samples(connection, classifier, which.required(connection, classifier))
    store.purge()
    return count


def _refill(connection: sa.Connection, classifier: Row, lost: Counter[str | None]) -> None:
    """Bring back samples that the template budget left out, so that a label with samples always has templates."""
    version = active_version(connection, classifier)
    for label_id, count in lost.items():
        if label_id is not None:
            spare = sa.select(samples.c.id).where(
                samples.c.label_id == label_id,
                samples.c.has_image,
                samples.c.change <= version.snapshot_change,
                ~has_template(version.id),
            )
            chosen = spare.order_by(samples.c.id.desc()).limit(count).correlate(None)
            if connection.scalar(chosen.limit(1)):
                change = next_change(connection, classifier.id)
                connection.execute(samples.update().where(samples.c.id.in_(chosen)).values(change=change))
