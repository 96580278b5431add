"""Removing what is no longer needed: old versions, images past their age, and files that a crash left behind."""

import time
from collections.abc import Collection, Iterator
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from app.operations.erasure import erase_old_images
from app.settings import Settings
from app.store.blobs import remove_folder
from app.store.database import Store
from app.store.tables import NightState, classifiers, nights, samples, versions

CANDIDATES_KEPT = 2
ORPHAN_AGE = timedelta(days=1)  # a younger file may belong to a request that has not committed yet


def tidy(store: Store, settings: Settings) -> None:
    erase_old_images(store, timedelta(days=settings.max_image_age_days))
    with store.read() as connection:
        classifier_ids = set(connection.scalars(sa.select(classifiers.c.id)))
    for folder in _orphans(store.blobs.classifier_folder(""), classifier_ids):
        remove_folder(folder)
    for classifier_id in classifier_ids:
        prune_versions(store, classifier_id, keep=settings.keep_versions)
        with store.read() as connection:
            held = sa.select(samples.c.id).where(samples.c.classifier_id == classifier_id, samples.c.has_image)
            sample_ids, version_ids = set(connection.scalars(held)), set(connection.scalars(sa.select(versions.c.id)))
        for file in _orphans(store.blobs.image_folder(classifier_id), sample_ids):
            file.unlink(missing_ok=True)
        for folder in _orphans(store.blobs.version_folder(classifier_id, ""), version_ids):
            remove_folder(folder)


def prune_versions(store: Store, classifier_id: str, *, keep: int) -> None:
    """Keep version 0, the `keep` last activated, the newest candidates, and whatever a running night is writing."""
    with store.write() as connection:
        query = sa.select(versions, nights.c.state).outerjoin(nights, nights.c.id == versions.c.night_id)
        rows = connection.execute(query.where(versions.c.classifier_id == classifier_id).order_by(versions.c.id)).all()
        active = connection.scalar(sa.select(classifiers.c.active_version).where(classifiers.c.id == classifier_id))
        served = sorted((row for row in rows if row.activated_at), key=lambda row: row.activated_at)
        candidates = [row for row in rows if row.number is not None and not row.activated_at]
        needed = [row for row in rows if row.number in (0, active) or row.state == NightState.RUNNING]
        kept = {row.id for row in (*served[-keep:], *candidates[-CANDIDATES_KEPT:], *needed)}
        pruned = [row for row in rows if row.id not in kept]
        connection.execute(versions.delete().where(versions.c.id.in_([row.id for row in pruned])))
        waiting = [row.night_id for row in pruned if row.state == NightState.AWAITING_APPROVAL]
        expired = {"state": NightState.CANCELLED, "reason": "Later candidates replaced it before it was approved."}
        connection.execute(nights.update().where(nights.c.id.in_(waiting)).values(expired))
    for row in pruned:
        remove_folder(store.blobs.version_folder(classifier_id, row.id))


def _orphans(folder: Path, known: Collection[str]) -> Iterator[Path]:
    for path in folder.glob("*"):
        if path.name not in known and time.time() - path.stat().st_mtime > ORPHAN_AGE.total_seconds():
            yield path
