"""Taking deleted text off the disk, where SQLite would leave it.

`secure_delete` overwrites a deleted row, but two kinds of copy outlive it. The write-ahead log holds earlier states of
each page. And when rows move between pages, stale copies stay in the pages' unused space: about 1 deleted row in 2,000
left one in a trial. So the tables concerned are written anew, and then the log is emptied. `VACUUM` would do the same,
but it also rewrites the templates, which are thirty times larger.
"""

import sqlalchemy as sa

from app.store.database import BACKUP_LOCK, Store
from app.store.database_errors import database_errors
from app.store.tables import metadata, unscrubbed

READERS_WAIT_MILLISECONDS = 2000  # writers are held up meanwhile, so a longer read is left for the next call


def scrub(store: Store) -> None:
    if store.database.engine.dialect.name != "sqlite" or store.database.is_locked(BACKUP_LOCK):
        return
    with database_errors(), store.database.engine.connect() as connection:
        connection.detach()  # its settings must not reach another user of the pool
        if connection.scalar(unscrubbed.select().limit(1)):
            _rewrite_tables(connection)
        connection.exec_driver_sql(f"PRAGMA busy_timeout={READERS_WAIT_MILLISECONDS}")
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()


def _rewrite_tables(connection: sa.Connection) -> None:
    connection.exec_driver_sql("PRAGMA foreign_keys=OFF")  # or emptying a table would take the rows that refer to it
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    for name in connection.scalars(unscrubbed.delete().returning(unscrubbed.c.table_name)).all():
        table = metadata.tables[name]
        connection.exec_driver_sql(f'CREATE TEMP TABLE kept AS SELECT * FROM "{table.name}"')
        connection.execute(table.delete())  # frees every page of the table and its indexes, which overwrites them
        connection.exec_driver_sql(f'INSERT INTO "{table.name}" SELECT * FROM kept')
        connection.exec_driver_sql("DROP TABLE kept")
    connection.commit()
