"""What SQLite and PostgreSQL raise, as errors that name the cause and the remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from app.errors import BadInput, NightschoolError, StoreUnavailable

READ_ONLY = "The database is read-only, as after a failover. Make it writable, or list every host in DATABASE_URL."
READ_ONLY_FILE = "The database is read-only. Let the server write to its data folder."
NO_WRITABLE_HOST = "session is read-only"  # as libpq says it when it connects
NUL_CHARACTER = re.compile(r"\bNUL\b|: 0x00|\\u0000 cannot")  # as psycopg says it, and PostgreSQL of text and of JSON


@contextmanager
def database_errors() -> Iterator[None]:
    """An error that is neither the request's fault nor the database's is a bug, and passes unchanged."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise StoreUnavailable("Every connection to the database is in use. Try again, or add replicas.") from error
    except sa.exc.DBAPIError as error:
        if (explained := _explain(error)) is None:
            raise
        raise explained from error


def _explain(error: sa.exc.DBAPIError) -> NightschoolError | None:
    cause = str(error.orig).partition("\n")[0]
    match _name_of(error.orig):
        case "ReadOnlySqlTransaction":
            return StoreUnavailable(READ_ONLY)
        case "SQLITE_READONLY":
            return StoreUnavailable(READ_ONLY_FILE)
        case "LockNotAvailable" | "SQLITE_BUSY" | "SQLITE_LOCKED":
            return StoreUnavailable(
                "Another process held the database's lock for too long. Try again, or end that process's transaction."
            )
        case "DiskFull" | "SQLITE_FULL":
            return StoreUnavailable("The database's disk is full. Free some space, then try again.")
        case "SQLITE_IOERR" | "SQLITE_CANTOPEN":
            return StoreUnavailable(f"The database failed ({cause}). Check its disk, then try again.")
        case "SQLITE_CORRUPT" | "SQLITE_NOTADB" | "DataCorrupted" | "IndexCorrupted":
            return StoreUnavailable(f"The database is damaged ({cause}). Restore a backup.")
        case "InsufficientPrivilege":
            return StoreUnavailable(f"The database refused the server ({cause}). Grant its user that right.")
        case "ProgramLimitExceeded":
            return BadInput(f"A value is too large for the database ({cause}). Shorten it.")
    if isinstance(error, sa.exc.DataError):
        if NUL_CHARACTER.search(str(error.orig)):
            return BadInput("The request holds a NUL character, which the database cannot store. Remove it.")
        return BadInput(f"The database refused a value ({cause}). Change it.")
    if NO_WRITABLE_HOST in str(error.orig):
        return StoreUnavailable(READ_ONLY)
    if error.connection_invalidated or isinstance(error, sa.exc.OperationalError):
        return StoreUnavailable(f"The database failed ({cause}). Check it, then try again.")
    return None


def _name_of(error: BaseException | None) -> str:
    """Return SQLite's primary result code, as SQLITE_BUSY for SQLITE_BUSY_RECOVERY, or psycopg's class of error."""
    return "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2]) or type(error).__name__
