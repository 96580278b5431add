"""SQLite and PostgreSQL behind one interface. In both, writers take turns and readers see one moment."""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from app.errors import BadInput, StoreUnavailable
from app.store.files import disk_errors

SQLITE_FILE = "nightschool.db"
WAIT_SECONDS = 60
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# So that a database which vanishes without closing its connections is noticed.
LIBPQ_DEFAULTS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}


class Database(Protocol):
    engine: sa.Engine

    def begin(self, connection: sa.Connection, *, write: bool) -> None: ...

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Exclude every other process of the service from this name, until the end or this process's death."""

    def is_locked(self, name: str) -> bool: ...


@contextmanager
def database_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.DataError as error:
        raise BadInput("The request holds a NUL character, or a value out of range. Remove it.") from error
    except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
        if isinstance(error, sa.exc.DBAPIError) and not (
            error.connection_invalidated or isinstance(error, sa.exc.OperationalError)
        ):
            raise
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise StoreUnavailable(f"The database failed ({cause}). Check it and its disk, then try again.") from error


class Sqlite:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        (data_dir / SQLITE_FILE).touch(mode=0o600)
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(data_dir / SQLITE_FILE)),
            connect_args={"timeout": WAIT_SECONDS},
            max_overflow=-1,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "connect", self._configure)

    @staticmethod
    def _configure(connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None  # the driver must not begin transactions of its own
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    def begin(self, connection: sa.Connection, *, write: bool) -> None:
        """The write lock is taken at once, since a read cannot be upgraded under a second writer."""
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    @contextmanager
    def lock(self, name: str, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
        with disk_errors():  # only for reading, since a backup that root took may have made the file
            descriptor = os.open(self._data_dir / f"{name}.lock", os.O_RDONLY | os.O_CREAT, 0o644)
        try:
            fcntl.flock(descriptor, mode)
            yield
        finally:
            os.close(descriptor)

    def is_locked(self, name: str) -> bool:
        try:
            with self.lock(name, fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True


class Postgres:
    def __init__(self, url: str) -> None:
        given = sa.make_url(url).set(drivername="postgresql+psycopg")
        self.engine = sa.create_engine(
            given.set(query={**LIBPQ_DEFAULTS, **given.query}),
            pool_size=10,
            max_overflow=5,
            pool_pre_ping=True,
            hide_parameters=True,
        )

    def begin(self, connection: sa.Connection, *, write: bool) -> None:
        if write:  # the timeouts keep a process that hangs with the lock from stopping the others
            connection.exec_driver_sql(
                f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; "
                f"SET LOCAL idle_in_transaction_session_timeout = '{WAIT_SECONDS}s'; "
                f"SELECT pg_advisory_xact_lock({_number('write')})"
            )
        else:
            connection.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        with database_errors(), self.engine.connect() as connection:
            try:
                connection.exec_driver_sql(f"SELECT pg_advisory_lock({_number(name)})")
                connection.commit()
                yield
            finally:
                connection.invalidate()  # closing it is the one way of unlocking that cannot fail

    def is_locked(self, name: str) -> bool:
        with database_errors(), self.engine.connect() as connection:
            return not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock_shared({_number(name)})").scalar()


def _number(lock: str) -> int:
    return zlib.crc32(f"nightschool {lock}".encode())
