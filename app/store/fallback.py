"""Going back to the last good version when the active one's files are damaged."""

import logging
from collections.abc import Callable
from contextlib import suppress

from app.errors import Conflict, Damaged
from app.store.activation import switch_to
from app.store.database import Store
from app.store.queries import active_version, reread_classifier
from app.store.tables import Row, nights, versions

log = logging.getLogger(__name__)


def open_last_good[Opened](store: Store, classifier_id: str, open_version: Callable[[Row], Opened]) -> Opened:
    """Open the active version. If it is damaged, first activate the one that served last and is whole."""
    while True:
        with store.read() as connection:
            version = active_version(connection, reread_classifier(connection, classifier_id))
        try:
            return open_version(version)
        except Damaged as damage:
            if not _replace(store, version, damage):
                raise


def _replace(store: Store, damaged: Row, damage: Damaged) -> bool:
    others = versions.select().where(
        versions.c.classifier_id == damaged.classifier_id,
        versions.c.id != damaged.id,
        versions.c.activated_at.is_not(None),
    )
    with store.read() as connection:
        # A later version that is not active was rolled back from, so it comes last.
        ranked = others.order_by(versions.c.number > damaged.number, versions.c.activated_at.desc())
        candidates = connection.execute(ranked).all()
    for version in candidates:
        with suppress(Damaged, Conflict):  # a conflict means that it would lose samples whose images are erased
            store.blobs.open_version(version.folder, version.manifest_sha256)
            with store.write() as connection:
                classifier = reread_classifier(connection, damaged.classifier_id)
                if classifier.active_version == damaged.number:
                    switch_to(connection, classifier, version)
                    note = f"Version {damaged.number} was found damaged, and version {version.number} took its place."
                    # Without its hash, the snapshot counts as not yet judged, and the next night learns it again.
                    amending = nights.update().where(nights.c.id == damaged.night_id)
                    connection.execute(amending.values(reason=nights.c.reason + f" {note}", snapshot_hash=None))
                    log.error("Classifier %r: %s %s", classifier.name, note, damage)
            return True
    return False
