"""`keep_images=false`. An image's row is marked first; its file is purged after the commit."""

from datetime import timedelta

import sqlalchemy as sa

from app.settings import PIXELS_BACKBONE
from app.store.database import Store
from app.store.queries import active_version, discard_images, lacks_template, next_change
from app.store.tables import NightState, Row, classifiers, nights, now, samples, templates, versions


def erase_absorbed(connection: sa.Connection, active: Row) -> None:
    """Erase the images of the active version's snapshot. Only `pixels` trains on samples without a label."""
    if not active.copies_images:  # which has learnt nothing yet
        labelled = sa.true() if active.backbone == PIXELS_BACKBONE else samples.c.label_id.is_not(None)
        _erase(connection, active, samples.c.change <= active.snapshot_change, labelled)


def erase_old_images(store: Store, max_age: timedelta) -> None:
    """Erase what no night absorbed in time. A night that is running counts on its images, so they wait for its end."""
    is_sleeping = sa.exists().where(nights.c.classifier_id == classifiers.c.id, nights.c.state == NightState.RUNNING)
    with store.write() as connection:
        for classifier in connection.execute(
            classifiers.select().where(~classifiers.c.keep_images, ~is_sleeping)
        ).all():
            _erase(connection, active_version(connection, classifier), samples.c.created_at < now() - max_age)
    store.purge()


def _erase(connection: sa.Connection, active: Row, *which: sa.ColumnElement[bool]) -> None:
    """Every erasure passes here, and none takes the image of a labelled sample that has no template."""
    held = samples.update().where(
        samples.c.classifier_id == active.classifier_id, samples.c.has_image, ~lacks_template(active), *which
    )
    if erased := connection.scalars(held.values(has_image=False).returning(samples.c.id)).all():
        next_change(connection, active.classifier_id, rewrite=True)
        discard_images(connection, active.classifier_id, erased)
    _drop_copies(connection, active)


def _drop_copies(connection: sa.Connection, active: Row) -> None:
    """A template that is a small picture goes with its image, unless it is all that lets a labelled sample count."""
    copying = sa.select(versions.c.id).where(versions.c.classifier_id == active.classifier_id, versions.c.copies_images)
    is_needed = sa.and_(templates.c.version_id == active.id, samples.c.label_id.is_not(None))
    is_spare = sa.exists().where(samples.c.id == templates.c.sample_id, ~samples.c.has_image, ~is_needed)
    connection.execute(templates.delete().where(templates.c.version_id.in_(copying), is_spare.correlate(templates)))
