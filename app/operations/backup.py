"""Copying a whole store: into a backup while it serves, and from a backup into an empty store of any kind.

A backup is a data folder.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from app.errors import BadInput, Conflict, Damaged
from app.settings import Settings
from app.store.blobs import MANIFEST, Blobs, image_key
from app.store.database import BACKUP_LOCK, Store
from app.store.engines import SQLITE_FILE
from app.store.files import disk_errors, make_folder, remove_folder, sync
from app.store.jobs import hand_out_nights
from app.store.schema import MARKER
from app.store.tables import (
    Row,
    classifiers,
    discarded,
    identity,
    keys,
    metadata,
    samples,
    unscrubbed,
    versions,
    webhooks,
)

ROWS_AT_ONCE = 1000  # bounds the memory that a table takes while it is copied
IMAGES_AT_ONCE = 32  # likewise, for files that can take 50 MB each
READS_AT_ONCE = 8  # reading from S3 is mostly waiting


@dataclass(frozen=True)
class Copied:
    classifiers: int
    samples: int
    damaged: list[str]  # files that were missing, or differed from their checksums


def back_up(settings: Settings, folder: Path) -> Copied:
    """The folder gets its name only once it is whole."""
    if not settings.database_url and not (settings.data_dir / SQLITE_FILE).is_file():
        raise BadInput(f"{settings.data_dir} is not a data folder. Give --data-dir.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise Conflict(f"{folder} exists already. Name a new folder.")
    folder = folder.resolve()
    make_folder(folder.parent)
    unfinished = Path(tempfile.mkdtemp(prefix=f"{folder.name}.unfinished-", dir=folder.parent))
    try:
        with closing(Store(settings)) as store, closing(Store(_at(unfinished))) as backup:
            try:
                with store.database.lock(BACKUP_LOCK):
                    _copy_rows(store, backup)
                    copied = _copy_files(backup, store.blobs, backup.blobs)
            finally:
                store.purge()  # what waited for the backup
        unfinished.rename(folder)
    finally:
        remove_folder(unfinished)
    sync(folder.parent)
    return copied


def restore(settings: Settings, folder: Path) -> Copied:
    """The rows go last, in one transaction, so a restore that stops halfway can simply be run again."""
    if not (folder / SQLITE_FILE).is_file():
        raise BadInput(f"{folder} is not a backup, since it has no {SQLITE_FILE}.")
    with _opened_unchanged(folder, settings.data_dir) as backup, closing(Store(settings)) as store:
        store.purge()
        with store.read() as connection:
            _require_empty(connection)
        copied = _copy_files(backup, Blobs(folder.resolve()), store.blobs)
        _copy_rows(backup, store)
    return copied


def _at(data_dir: Path) -> Settings:
    return Settings(data_dir=data_dir, database_url=None, storage_url=None)


@contextmanager
def _opened_unchanged(folder: Path, scratch: Path) -> Iterator[Store]:
    """Open a copy of a backup's rows, since opening migrates them, and the backup may be read-only."""
    make_folder(scratch.resolve())
    with tempfile.TemporaryDirectory(prefix="restoring-", dir=scratch) as copy:
        with disk_errors():
            for pattern in (f"{SQLITE_FILE}*", MARKER, f"bases/*/{MANIFEST}"):
                for file in folder.glob(pattern):
                    make_folder((target := copy / file.relative_to(folder)).parent)
                    shutil.copyfile(file, target)
        with closing(Store(_at(Path(copy)))) as backup:
            yield backup


def _require_empty(connection: sa.Connection) -> None:
    if any(connection.scalar(sa.select(table.c.id).limit(1)) for table in (classifiers, keys, webhooks)):
        raise Conflict(
            "The store has classifiers or keys already, or webhooks. Restore into a new data folder or database."
        )
    if connection.scalar(discarded.select().limit(1)):  # they may have the very keys that are to be restored
        raise Conflict("Files of deleted classifiers are still being removed. Try again when no backup runs.")


def _copy_rows(source: Store, target: Store) -> None:
    with source.read() as reading, target.write() as writing:
        _require_empty(writing)
        for table in metadata.sorted_tables:
            if table not in (identity, discarded, unscrubbed):
                for rows in reading.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE)).partitions():
                    writing.execute(table.insert(), [row._asdict() for row in rows])
        hand_out_nights(writing)


def _copy_files(index: Store, source: Blobs, target: Blobs) -> Copied:
    """Copy the files that the rows of `index` name, as they are, and check each."""
    with index.read() as connection:
        counts = [connection.scalar(sa.select(sa.func.count()).select_from(t)) or 0 for t in (classifiers, samples)]
        held = sa.select(samples.c.classifier_id, samples.c.id, samples.c.content_hash).where(samples.c.has_image)
        images: list[Row] = list(connection.execute(held))
        folders = connection.execute(sa.select(versions.c.folder, versions.c.manifest_sha256).distinct()).all()
    damaged = []
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        for start in range(0, len(images), IMAGES_AT_ONCE):
            hashes = {image_key(r.classifier_id, r.id): r.content_hash for r in images[start : start + IMAGES_AT_ONCE]}
            found = dict(zip(hashes, pool.map(source.files.get, hashes), strict=True))
            damaged += [key for key, data in found.items() if hashlib.sha256(data or b"").hexdigest() != hashes[key]]
            target.files.put({key: data for key, data in found.items() if data is not None})
    for folder, manifest_sha256 in folders:
        for key, _ in source.files.list(f"{folder}/"):
            target.files.put({key: source.files.get(key) or b""})
        try:
            target.open_version(folder, manifest_sha256)
        except Damaged as error:
            damaged += [f"{folder}/{name}" for name in error.facts["files"]]
    return Copied(counts[0], counts[1], damaged)
