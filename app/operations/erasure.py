"""`keep_images=false`. An image's row is marked first; its file is deleted after the commit."""

from datetime import timedelta

import sqlalchemy as sa

from app.settings import PIXELS_BACKBONE
from app.store.database import Store
from app.store.queries import active_version, needs_template, next_change
from app.store.tables import Row, classifiers, now, samples


def _mark(connection: sa.Connection, classifier_id: str, *which: sa.ColumnElement[bool]) -> list[str]:
    held = samples.update().where(samples.c.classifier_id == classifier_id, samples.c.has_image, *which)
    erased = list(connection.scalars(held.values(has_image=False).returning(samples.c.id)))
    if erased:
        next_change(connection, classifier_id, rewrite=True)
    return erased


def mark_absorbed(connection: sa.Connection, version: Row) -> list[str]:
    """Mark the images of a version's snapshot. Only `pixels` learns from samples without a label."""
    labelled = sa.true() if version.backbone == PIXELS_BACKBONE else samples.c.label_id.is_not(None)
    return _mark(connection, version.classifier_id, samples.c.change <= version.snapshot_change, labelled)


def erase_old_images(store: Store, max_age: timedelta) -> None:
    """Erase what no night absorbed in time, once its template is stored."""
    with store.write() as connection:
        erased = {
            classifier.id: _mark(
                connection,
                classifier.id,
                samples.c.created_at < now() - max_age,
                ~needs_template(active_version(connection, classifier)),
            )
            for classifier in connection.execute(classifiers.select().where(~classifiers.c.keep_images)).all()
        }
    for classifier_id, sample_ids in erased.items():
        store.blobs.delete_images(classifier_id, sample_ids)
