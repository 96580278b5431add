"""SQLite and PostgreSQL behind one interface. In both, writers take turns and readers see one moment."""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

import sqlalchemy as sa

from app.errors import NightschoolError, StoreUnavailable
from app.store.database_errors import NO_WRITABLE_HOST, READ_ONLY, READ_ONLY_FILE
from app.store.database_errors import database_errors as database_errors
from app.store.files import disk_errors

SQLITE_FILE = "nightschool.db"
OLDEST_SQLITE = (3, 35)  # the first with RETURNING
WAIT_SECONDS = 60  # for the write lock: far longer than any write of the service's own takes
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


class Database(Protocol):
    engine: sa.Engine

    def begin(self, connection: sa.Connection, *, write: bool) -> None: ...

    def require_writable(self, connection: sa.Connection) -> None:
        """Raise `StoreUnavailable` if the database is read-only. It writes nothing, and waits for no writer."""

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Exclude every other process of the service from this name, until the end or this process's death."""

    def is_locked(self, name: str) -> bool: ...


class Sqlite:
    def __init__(self, data_dir: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            found, oldest = (".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, OLDEST_SQLITE))
            raise NightschoolError(
                f"This Python has SQLite {found}, and Nightschool needs {oldest} or later. "
                "Use a Python with a newer SQLite, or set NIGHTSCHOOL_DATABASE_URL to use PostgreSQL."
            )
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

    def require_writable(self, connection: sa.Connection) -> None:
        if not os.access(self._data_dir / SQLITE_FILE, os.W_OK):
            raise StoreUnavailable(READ_ONLY_FILE)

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
        from app.store.postgres_url import connection_options  # it needs psycopg, which is optional

        self.options = connection_options(url)
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            connect_args=self.options,
            pool_size=10,
            max_overflow=5,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        if "target_session_attrs" in self.options and "target_session_attrs" not in url:  # not the user's own choice
            sa.event.listen(self.engine, "do_connect", self._connect)
        sa.event.listen(self.engine, "checkout", self._leave_read_only_host)
        sa.event.listen(self.engine, "handle_error", self._reconnect_after_refused_write)

    @staticmethod
    def _connect(dialect: sa.Dialect, _record: object, _arguments: object, options: dict[str, Any]) -> object:
        """While no host takes writes, settle for one that can be read, so that predictions go on."""
        try:
            return dialect.connect(**options)
        except dialect.loaded_dbapi.OperationalError as error:
            if NO_WRITABLE_HOST not in str(error):
                raise
            return dialect.connect(**options | {"target_session_attrs": "any"})

    @staticmethod
    def _leave_read_only_host(connection: Any, record: sa.pool.ConnectionPoolEntry, _proxy: object) -> None:
        """Use a read-only connection only once, so that no request reads old rows once another host takes writes."""
        states = map(connection.info.parameter_status, ("in_hot_standby", "default_transaction_read_only"))
        if "on" in states and record.info.get("was_used"):
            raise sa.exc.DisconnectionError  # the pool connects again
        record.info["was_used"] = True

    @staticmethod
    def _reconnect_after_refused_write(context: sa.engine.ExceptionContext) -> None:
        """For the poolers and older servers that do not report those states."""
        if type(context.original_exception).__name__ == "ReadOnlySqlTransaction":
            context.is_disconnect = True

    def begin(self, connection: sa.Connection, *, write: bool) -> None:
        if write:  # the timeouts keep a process that hangs with the lock from stopping the others
            connection.exec_driver_sql(
                f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'; "
                f"SET LOCAL idle_in_transaction_session_timeout = '{WAIT_SECONDS}s'; "
                f"SELECT pg_advisory_xact_lock({_number('write')})"
            )
        else:
            connection.execution_options(isolation_level="REPEATABLE READ")

    def require_writable(self, connection: sa.Connection) -> None:
        if connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "on":
            connection.invalidate()
            raise StoreUnavailable(READ_ONLY)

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
