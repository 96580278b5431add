"""A PostgreSQL from before revision 0004, with a night queued under Procrastinate 3.10.

The archive holds the files of such a store, and the INSERT statements of `pg_dump --data-only --column-inserts`.
"""

import os
import shutil
from contextlib import closing
from pathlib import Path

import psycopg
from alembic import command
from procrastinate.schema import SchemaManager

from app.store.engines import Postgres
from app.store.schema import alembic_config
from benchmarks.server import Classifier
from tests.checks import PIXELS
from tests.forks import forked
from tests.pictures import shapes

ARCHIVE = Path(__file__).parent / "released/postgres/queued_night.zip"


def make_old_database(url, rows):
    database = Postgres(url)
    with database.engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0003")
    database.engine.dispose()
    with closing(psycopg.connect(url, autocommit=True)) as connection:
        for migration in sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql")):
            if migration.name < "03.11":
                connection.execute(migration.read_text())
        connection.execute(rows)
        connection.execute("CREATE SCHEMA other; CREATE TABLE other.procrastinate_jobs ()")
        return connection.execute("SELECT args ->> 'night_id' FROM procrastinate_jobs").fetchone()[0]


def test_the_queued_night_runs_after_the_upgrade(cluster, tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    url = os.environ["NIGHTSCHOOL_DATABASE_URL"]
    night_id = make_old_database(url, (tmp_path / "rows.sql").read_text())
    with forked(folder=tmp_path, NIGHTSCHOOL_STORAGE_URL="", **PIXELS) as server:
        classifier = Classifier(server, "shapes")
        assert classifier.finish_night(night_id, timeout_seconds=120)["state"] == "promoted"
        assert [answer["label"] for answer in classifier.predict(shapes(1))] == [sample.label for sample in shapes(1)]
    with psycopg.connect(url) as connection:
        connection.execute("SELECT FROM other.procrastinate_jobs")  # another program's is left alone
