"""Where a backbone's version 0 lies in the store, and removing those that nothing uses any more."""

import hashlib
import json
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

import sqlalchemy as sa

from app.settings import PIXELS_BACKBONE
from app.store.blobs import BASES, MANIFEST
from app.store.database import BACKUP_LOCK, Store
from app.store.tables import OPEN_STATES, classifiers, nights, versions

Wanted = tuple[str, int | None]  # a backbone and an input size
_turns: dict[str, threading.Lock] = {}  # by key


class Edition(StrEnum):
    """A backbone has had several versions 0. A store may hold any of them, with templates that it made."""

    FIRST = ""  # format 1, and all that `pixels` has
    CUT_POSITIONS = "\nfitted"  # format 1 for a small input, with only DINOv2's smaller table of positions
    LISTED_POOLING = "\npooling"  # format 2


def base_key(backbone: str, folder_sha256: str, input_size: int | None, edition: Edition) -> str:
    """`folder_sha256` is that of a checkpoint folder's weights, and empty for any other backbone."""
    return BASES + hashlib.sha256(f"{backbone}\n{folder_sha256}\n{input_size}{edition}".encode()).hexdigest()[:24]


def latest_edition(backbone: str) -> Edition:
    return Edition.FIRST if backbone == PIXELS_BACKBONE else Edition.LISTED_POOLING


@contextmanager
def base_lock(store: Store, key: str) -> Iterator[None]:
    """Whoever holds this may make, mend or remove the base."""
    # Threads queue here first. Waiting at the database, they could take every connection that the holder needs.
    with _turns.setdefault(key, threading.Lock()), store.database.lock(key.replace("/", "-")):
        yield


def sweep_bases(store: Store, default_backbone: str) -> None:
    """Keep the default backbone, every version 0, and whatever a rebuild of a kept version would start from."""
    for key in _stored_keys(store):
        if _is_needed(store, key, default_backbone):
            continue
        with base_lock(store, key):
            # In this order, a backup that starts after the check cannot have rows that need these files.
            if not _is_needed(store, key, default_backbone) and not store.database.is_locked(BACKUP_LOCK):
                store.blobs.files.delete([f"{key}/", f"{key}.unfinished/"])


def trim_base_copies(store: Store) -> None:
    """Drop this machine's cached and compiled copies of the bases that were swept."""
    manifests = {key: store.blobs.files.get(f"{key}/{MANIFEST}") or b"" for key in _stored_keys(store)}
    store.blobs.trim_cache(BASES, {key: hashlib.sha256(manifest).hexdigest() for key, manifest in manifests.items()})


def _stored_keys(store: Store) -> set[str]:
    return {key.rpartition("/")[0].removesuffix(".unfinished") for key, _ in store.blobs.files.list(BASES)} - {"bases"}


def _is_needed(store: Store, key: str, default_backbone: str) -> bool:
    with store.read() as connection:
        if connection.scalar(sa.select(versions.c.id).where(versions.c.folder == key).limit(1)):
            return True
        requests = connection.scalars(sa.select(nights.c.request).where(nights.c.state.in_(OPEN_STATES))).all()
        in_use = connection.execute(sa.select(versions.c.backbone, classifiers.c.settings).join(classifiers)).all()
    if any(request.get(field) for request in requests for field in ("from_scratch", "backbone", "crop")):
        return True  # a rebuild may be reading any of them
    wanted = {(default_backbone, None), *((row.backbone, row.settings["input_size"]) for row in in_use)}
    return key in _keys_of(wanted, _revision(store, key))


def _revision(store: Store, key: str) -> str:
    with suppress(ValueError, KeyError):  # it is damaged or unfinished
        return json.loads(store.blobs.files.get(f"{key}/{MANIFEST}") or b"")["source"]["revision"]
    return ""


def _keys_of(wanted: Collection[Wanted], revision: str) -> set[str]:
    """A folder's revision is the checksum of its weights, which saves reading them here."""
    return {
        base_key(backbone, revision if backbone.startswith("/") else "", input_size, edition)
        for backbone, input_size in wanted
        for edition in (Edition.FIRST, latest_edition(backbone))  # the latest can be made from the first
    }
