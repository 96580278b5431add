"""Removing what is no longer needed: old versions and bases, aged images, and files that a crash left behind."""

import time
from datetime import timedelta

import sqlalchemy as sa

from app.settings import Settings
from app.store.bases import sweep_bases, trim_base_copies
from app.store.blobs import CLASSIFIERS, image_key
from app.store.database import Store
from app.store.endings import delete_versions
from app.store.erasure import erase_old_images
from app.store.queries import discard
from app.store.tables import NightState, classifiers, nights, samples, versions

CANDIDATES_KEPT = 2  # of those that await approval, and as many rejected ones: each is a full copy of the weights
ORPHAN_AGE = timedelta(days=1)  # a younger file may belong to a request that has not committed yet


def tidy(store: Store, settings: Settings) -> None:
    erase_old_images(store, timedelta(days=settings.max_image_age_days))
    with store.read() as connection:
        classifier_ids = connection.scalars(sa.select(classifiers.c.id)).all()
    for classifier_id in classifier_ids:
        prune_versions(store, classifier_id, keep=settings.keep_versions)
    sweep_orphans(store, ORPHAN_AGE)
    sweep_bases(store, settings.backbone)
    store.trim_cache()
    trim_base_copies(store)


def sweep_orphans(store: Store, age: timedelta) -> None:
    """Delete files of this age that no row names."""
    written_before = time.time() - age.total_seconds()
    with store.read() as connection:
        held = connection.execute(sa.select(samples.c.classifier_id, samples.c.id).where(samples.c.has_image))
        needed = {image_key(*row) for row in held} | set(connection.scalars(sa.select(versions.c.folder)))
    orphans = set()
    for key, written in store.blobs.files.list(CLASSIFIERS):
        folder = key.rpartition("/")[0]
        if written < written_before and key not in needed and folder not in needed:
            orphans.add(f"{folder}/" if "/versions/" in folder else key)
    with store.write() as connection:
        discard(connection, orphans)
    store.purge()


def prune_versions(store: Store, classifier_id: str, *, keep: int) -> None:
    """Keep version 0, the `keep` last activated, the newest candidates, and whatever a running night is writing."""
    with store.write() as connection:
        query = sa.select(versions, nights.c.state).outerjoin(nights, nights.c.id == versions.c.night_id)
        rows = connection.execute(query.where(versions.c.classifier_id == classifier_id).order_by(versions.c.id)).all()
        active = connection.scalar(sa.select(classifiers.c.active_version).where(classifiers.c.id == classifier_id))
        served = sorted((row for row in rows if row.activated_at), key=lambda row: row.activated_at)
        candidates = [row for row in rows if row.number is not None and not row.activated_at]
        passed = [row for row in candidates if row.state == NightState.AWAITING_APPROVAL]
        rejected = [row for row in candidates if row.state != NightState.AWAITING_APPROVAL]
        needed = [row for row in rows if row.number in (0, active) or row.state == NightState.RUNNING]
        kept = {row.id for row in (*served[-keep:], *passed[-CANDIDATES_KEPT:], *rejected[-CANDIDATES_KEPT:], *needed)}
        pruned = versions.c.id.in_([row.id for row in rows if row.id not in kept])
        expired = NightState.CANCELLED, "Later versions replaced it before it was approved."
        delete_versions(connection, classifier_id, pruned, if_waiting=expired)
    store.purge()
    store.trim_cache()
