"""Counting, renaming, merging and deleting labels."""

from typing import Any

import sqlalchemy as sa

from app.errors import Conflict, NotFound
from app.operations.expectations import expect_count
from app.operations.samples import delete_samples
from app.store.database import Store
from app.store.queries import Page, Paging, drop_empty_labels, get_classifier, next_change, read_page, scrub_later
from app.store.tables import Row, classifiers, labels, predictions, samples


def counted(classifier: Row) -> sa.Select[*tuple[object, ...]]:
    count = sa.select(sa.func.count()).where(samples.c.label_id == labels.c.id)
    counts = {"sample_count": count, "test_count": count.where(samples.c.is_test)}
    columns = (query.scalar_subquery().label(name) for name, query in counts.items())
    return sa.select(labels, *columns).where(labels.c.classifier_id == classifier.id)


def _label(connection: sa.Connection, classifier: Row, label_id: str) -> Row:
    if (label := connection.execute(counted(classifier).where(labels.c.id == label_id)).first()) is None:
        raise NotFound(
            f"Classifier {classifier.name!r} has no label with the id {label_id!r}. "
            f"GET /v1/classifiers/{classifier.name}/labels lists the ids."
        )
    return label


def list_labels(store: Store, name: str, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        return read_page(connection, counted(get_classifier(connection, name)), paging)


def change_label(
    store: Store,
    name: str,
    label_id: str,
    changes: dict[str, Any],
    *,
    may_merge: bool = True,
    expected_count: int | None = None,
) -> Row:
    """Set `name`, `strictness` or `archived`, and return the label. A name that another has merges into that."""
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        label = _label(connection, classifier, label_id)
        new_name = changes.get("name", label.name)
        target = connection.execute(counted(classifier).where(labels.c.name == new_name)).first() or label
        expect_count(expected_count, label.sample_count)
        if target.id != label.id and not may_merge:
            raise Conflict(
                f"Nothing was done: there is a label {new_name!r} already.", sample_count=target.sample_count
            )
        connection.execute(labels.update().where(labels.c.id == target.id).values(changes | {"name": new_name}))
        if target.id != label.id:
            connection.execute(samples.update().where(samples.c.label_id == label.id).values(label_id=target.id))
            for column in predictions.c["label_id", "true_label_id"]:
                logged = predictions.c.classifier_id == classifier.id, column == label.id
                connection.execute(predictions.update().where(*logged).values({column: target.id}))
            if label.sample_count:
                connection.execute(labels.update().where(labels.c.id == target.id).values(is_expected=False))
            connection.execute(labels.delete().where(labels.c.id == label.id))
        if classifier.settings.get("normal_label") == label.name:
            renamed = classifier.settings | {"normal_label": new_name}
            connection.execute(classifiers.update().where(classifiers.c.id == classifier.id).values(settings=renamed))
            scrub_later(connection, classifiers)
        next_change(connection, classifier.id, rewrite=True)
        scrub_later(connection, labels)
        return _label(connection, classifier, target.id)


def delete_label(store: Store, name: str, label_id: str, *, expected_count: int | None = None) -> None:
    """Delete the label with its samples."""
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        label = _label(connection, classifier, label_id)
        expect_count(expected_count, label.sample_count)
        connection.execute(labels.update().where(labels.c.id == label.id).values(is_expected=False))
        delete_samples(connection, classifier, samples.c.label_id == label.id)
        drop_empty_labels(connection, classifier.id)
    store.purge()
