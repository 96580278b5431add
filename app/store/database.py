"""Opening the store, and its two kinds of transaction."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from app.errors import NightschoolError
from app.store.blobs import Blobs, make_folder

BUSY_TIMEOUT_SECONDS = 60
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


class Store:
    """The rows and blobs of a data folder. Opening one creates or migrates it."""

    def __init__(self, data_dir: Path) -> None:
        data_dir = data_dir.resolve()
        make_folder(data_dir)
        self.blobs = Blobs(data_dir)
        database = data_dir / "nightschool.db"
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(database)),
            connect_args={"timeout": BUSY_TIMEOUT_SECONDS},
            max_overflow=-1,
        )
        sa.event.listen(self._engine, "connect", _configure)
        # SQLite makes a second writer poll; the threads of one process can simply queue.
        self._writer = threading.Lock()
        with FileLock(data_dir / "migration.lock"):
            database.touch(mode=0o600)
            with self.write() as connection:
                _migrate(connection)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Every query inside sees the same moment."""
        with self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Commit at the end. The write lock is taken at once, since a read cannot be upgraded under a second writer."""
        with self._writer, self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._engine.dispose()


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # the driver must not begin transactions of its own
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def alembic_config(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    return config


def _migrate(connection: sa.Connection) -> None:
    config = alembic_config(connection)
    current = MigrationContext.configure(connection).get_current_revision()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if current is not None and current not in known:
        raise NightschoolError(
            f"The data folder was written by a newer release (schema {current}). Upgrade Nightschool."
        )
    command.upgrade(config, "head")
