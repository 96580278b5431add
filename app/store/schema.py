"""Bringing a database up to this release, and making sure that it goes with the files beside it."""

from itertools import chain

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from app.errors import NightschoolError
from app.store.blobs import BASES, CLASSIFIERS, MANIFEST
from app.store.files import Files
from app.store.tables import identity, new_id, versions

MARKER = "store.id"


def alembic_config(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    return config


def migrate(connection: sa.Connection) -> bool:
    """Return whether the database was empty."""
    config = alembic_config(connection)
    current = MigrationContext.configure(connection).get_current_revision()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if current is not None and current not in known:
        raise NightschoolError(f"The data was written by a newer release (schema {current}). Upgrade Nightschool.")
    command.upgrade(config, "head")
    return current is None


def pair(connection: sa.Connection, files: Files, *, is_new: bool) -> None:
    """Refuse rows and files that are not each other's: files without rows would be swept, and rows lack images."""
    remedy = "Check DATA_DIR, DATABASE_URL and STORAGE_URL. To move data, use `nightschool backup` and `restore`."
    if (store_id := connection.scalar(sa.select(identity.c.id))) is not None:
        if (files.get(MARKER) or b"").strip() != store_id.encode():
            raise NightschoolError(f"The files are not this database's, whose {MARKER} holds {store_id}. {remedy}")
        return
    if is_new and any(chain(files.list(CLASSIFIERS), files.list(BASES))):
        raise NightschoolError(f"The database is empty, but the files belong to another. {remedy}")
    folders = connection.scalars(sa.select(versions.c.folder).distinct()).all()
    if folders and not any(files.get(f"{folder}/{MANIFEST}") for folder in folders):
        raise NightschoolError(f"None of this database's versions is among the files. {remedy}")
    connection.execute(identity.insert().values(id=(store_id := new_id())))
    files.put({MARKER: f"{store_id}\n".encode()})
