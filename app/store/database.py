"""Opening the store, its two kinds of transaction, and deleting the files that they discard."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from app.errors import NightschoolError, StoreUnavailable
from app.settings import Settings
from app.store.blobs import CLASSIFIERS, Blobs
from app.store.engines import Database, Postgres, Sqlite, database_errors
from app.store.files import make_folder
from app.store.schema import migrate, pair
from app.store.tables import discarded, versions

BACKUP_LOCK = "backup"
PURGED_AT_ONCE = 1000  # files, which is also the most that S3 deletes in one request

log = logging.getLogger(__name__)


class Store:
    """The rows and the blobs. Opening a store creates or migrates it."""

    def __init__(self, settings: Settings) -> None:
        data_dir, url = settings.data_dir.resolve(), settings.database_url
        make_folder(data_dir)
        try:
            self.blobs = Blobs(data_dir, settings.storage_url)
            self.database: Database = Postgres(url.get_secret_value()) if url else Sqlite(data_dir)
        except ModuleNotFoundError as error:
            raise NightschoolError(
                f"PostgreSQL and S3 need {error.name}. Install the extra: pip install '.[cluster]'."
            ) from error
        # A database makes a second writer poll or hold a connection; the threads of one process can simply queue.
        self._writer = threading.Lock()
        try:
            with self.database.lock("migration"), self.write() as connection:
                pair(connection, self.blobs.files, is_new=migrate(connection))
            self.database.is_locked(BACKUP_LOCK)  # so that its file is the server's, whoever takes the first backup
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Every query inside sees the same moment."""
        with database_errors(), self.database.engine.connect() as connection:
            self.database.begin(connection, write=False)
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """No other writer runs meanwhile, in any process. Commits at the end."""
        with self._writer, database_errors(), self.database.engine.begin() as connection:
            self.database.begin(connection, write=True)
            yield connection

    def purge(self) -> None:
        """Delete the files that committed transactions discarded. What cannot go now waits for the next call."""
        try:
            while True:
                with self.read() as connection:
                    keys = connection.scalars(sa.select(discarded.c.key).limit(PURGED_AT_ONCE)).all()
                # In this order, a backup that starts after the check cannot have rows that need these files.
                if not keys or self.database.is_locked(BACKUP_LOCK):
                    return
                self.blobs.files.delete(keys)
                with self.write() as connection:
                    connection.execute(discarded.delete().where(discarded.c.key.in_(keys)))
        except StoreUnavailable as error:
            log.warning("Discarded files are not deleted yet. %s", error)

    def trim_cache(self) -> None:
        with self.read() as connection:
            kept = dict(connection.execute(sa.select(versions.c.folder, versions.c.manifest_sha256)).all())
        self.blobs.trim_cache(CLASSIFIERS, kept)

    def close(self) -> None:
        self.database.engine.dispose()
