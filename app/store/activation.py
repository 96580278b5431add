"""Making a version the active one: the transaction that promotion, approval and rollback share."""

import sqlalchemy as sa

from app.errors import Conflict
from app.store.budget import refill_unsearched_labels
from app.store.endings import delete_versions
from app.store.erasure import erase_absorbed
from app.store.queries import active_version, has_template, lacks_template
from app.store.tables import Row, classifiers, now, samples, versions


def refuse_loss(connection: sa.Connection, classifier: Row, version: Row) -> None:
    serving = has_template(active_version(connection, classifier).id)
    lost = sa.select(sa.func.count()).select_from(samples).where(lacks_template(version), ~samples.c.has_image, serving)
    if count := connection.scalar(lost):
        raise Conflict(
            f"Version {version.number} has no template for {count} samples of {classifier.name!r} whose images were "
            "erased, so they would be lost. Activate a later version, or delete them first."
        )


def switch_to(connection: sa.Connection, classifier: Row, version: Row) -> None:
    """It may discard images, so purge after the commit."""
    refuse_loss(connection, classifier, version)
    switched = {"active_version": version.number, "activation": classifier.activation + 1}
    connection.execute(classifiers.update().where(classifiers.c.id == classifier.id).values(switched))
    connection.execute(versions.update().where(versions.c.id == version.id).values(activated_at=now()))
    refill_unsearched_labels(connection, version)
    delete_versions(connection, classifier.id, sa.and_(versions.c.must_forget, versions.c.id != version.id))
    if not classifier.keep_images:
        erase_absorbed(connection, version)
