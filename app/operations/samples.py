"""Reading, relabelling and deleting samples."""

from collections import Counter

import sqlalchemy as sa

from app.errors import Conflict, NotFound
from app.store.database import Store
from app.store.queries import (
    Page,
    Paging,
    active_version,
    ensure_labels,
    get_classifier,
    has_template,
    next_change,
    read_page,
    samples_with_labels,
)
from app.store.tables import Row, labels, samples


def list_samples(
    store: Store, name: str, paging: Paging, *, label: str | None, labelled: bool | None, external_id: str | None
) -> Page[Row]:
    with store.read() as connection:
        query = samples_with_labels(get_classifier(connection, name).id)
        if label is not None:
            query = query.where(labels.c.classifier_id == samples.c.classifier_id, labels.c.name == label)
        if labelled is not None:
            query = query.where(samples.c.label_id.is_not(None) if labelled else samples.c.label_id.is_(None))
        if external_id is not None:
            query = query.where(samples.c.external_id == external_id)
        return read_page(connection, query, paging)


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


def relabel(store: Store, name: str, sample_id: str, label: str | None) -> Row:
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        sample = _sample(connection, classifier, sample_id)
        if label != sample.label:
            usable = sa.or_(samples.c.has_image, has_template(active_version(connection, classifier).id))
            if label is not None and not connection.scalar(sa.select(usable).where(samples.c.id == sample.id)):
                raise Conflict(
                    f"Sample {sample_id} has neither image nor template left, so a label would teach nothing. "
                    "Teach the image again with its label."
                )
            values = {
                "label_id": None if label is None else ensure_labels(connection, classifier.id, [label])[label],
                "change": next_change(connection, classifier.id),
                "corrected": sample.corrected or sample.captured or sample.label is not None,
            }
            connection.execute(samples.update().where(samples.c.id == sample.id).values(values))
            _refill(connection, classifier, Counter([sample.label_id]))
        return _sample(connection, classifier, sample_id)


def delete_samples(connection: sa.Connection, classifier: Row, which: sa.ColumnElement[bool]) -> list[str]:
    """Delete rows and templates. Returns the samples whose image files are to be deleted after the commit."""
    deleting = samples.delete().where(samples.c.classifier_id == classifier.id, which)
    deleted = connection.execute(deleting.returning(samples.c.id, samples.c.label_id)).all()
    if lost := Counter(sample.label_id for sample in deleted if sample.label_id):
        next_change(connection, classifier.id, rewrite=True)
        _refill(connection, classifier, lost)
    return [sample.id for sample in deleted]


def delete_sample(store: Store, name: str, sample_id: str) -> None:
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        deleted = delete_samples(connection, classifier, samples.c.id == _sample(connection, classifier, sample_id).id)
    store.blobs.delete_images(classifier.id, deleted)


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
            if chosen := connection.scalars(spare.order_by(samples.c.id.desc()).limit(count)).all():
                change = next_change(connection, classifier.id)
                connection.execute(samples.update().where(samples.c.id.in_(chosen)).values(change=change))
