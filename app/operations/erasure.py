"""`keep_images=false`. An image's row is marked first; its file is purged after the commit."""

from datetime import timedelta

import sqlalchemy as sa

from app.settings import PIXELS_BACKBONE
from app.store.database import Store
from app.store.queries import active_version, discard_images, needs_template, next_change
from app.store.tables import Row, classifiers, now, samples


def _mark(connection: sa.Connection, classifier_id: str, *which: sa.ColumnElement[bool]) -> None:
    held = samples.update().where(samples.c.classifier_id == classifier_id, samples.c.has_image, *which)
    erased = list(connection.scalars(held.values(has_image=False).returning(samples.c.id)))
    if erased:
        next_change(connection, classifier_id, rewrite=True)
        discard_images(connection, classifier_id, erased)


def mark_absorbed(connection: sa.Connection, version: Row) -> None:
    """Mark the images of a version's snapshot. Only `pixels` learns from samples without a label."""
    labelled = sa.true() if version.backbone == PIXELS_BACKBONE else samples.c.label_id.is_not(None)
    _mark(connection, version.classifier_id, samples.c.change <= version.snapshot_change, labelled)


def erase_old_images(store: Store, max_age: timedelta) -> None:
    """Erase what no night absorbed in time, once its template is stored."""
    with store.write() as connection:
        for classifier in connection.execute(classifiers.select().where(~classifiers.c.keep_images)).all():
            has_template = ~needs_template(active_version(connection, classifier))
            _mark(connection, classifier.id, samples.c.created_at < now() - max_age, has_template)
    store.purge()
