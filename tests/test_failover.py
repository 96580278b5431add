"""The API and the worker, while PostgreSQL fails queries, turns read-only, or moves to another host."""

import os
import threading
import time
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest

from app.errors import StoreUnavailable
from app.operations.nights import NightRequest
from app.settings import Settings
from app.store.database import Store
from app.store.jobs import hand_out_nights
from app.store.tables import NightState, classifiers, nights
from benchmarks.server import wait_for
from tests.checks import PIXELS, QUICK, assert_known, assert_problem, in_process, teach_in
from tests.forks import forked
from tests.pictures import shapes
from tests.stores import Postgres
from worker.process.cluster import take_nights

TIMEOUT_SECONDS = 1.5  # of a worker


def execute(statement):
    with psycopg.connect(os.environ["NIGHTSCHOOL_DATABASE_URL"], autocommit=True) as connection:
        connection.execute(statement)


@contextmanager
def failing(action, table):
    execute("CREATE OR REPLACE FUNCTION fail() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql")
    execute(f"CREATE TRIGGER fail BEFORE {action} ON {table} EXECUTE FUNCTION fail()")
    yield
    execute(f"DROP TRIGGER fail ON {table}")


@pytest.fixture
def postgres(cluster, monkeypatch):
    """A server that this test may stop."""
    with closing(Postgres()) as postgres:
        monkeypatch.setenv("NIGHTSCHOOL_DATABASE_URL", postgres.new_database())
        yield postgres


@pytest.fixture
def attempts(postgres, tmp_path):
    """Queue a night for two workers. Yield a list with an event for each time it was taken, which ends that attempt."""
    with in_process(tmp_path) as service:
        teach_in(service, shapes(1))
        with service.store.write() as connection:
            night = {"classifier_id": connection.scalar(classifiers.select()), "request": NightRequest().model_dump()}
            connection.execute(nights.insert().values(method="auto", state=NightState.QUEUED, **night))
            hand_out_nights(connection)
    taken, test_ended = [], threading.Event()

    def see_through(_night_id):
        taken.append(attempt_ended := threading.Event())
        wait_for(lambda: attempt_ended.is_set() or test_ended.is_set())

    def work():
        with closing(Store(Settings(data_dir=tmp_path))) as store:
            while not test_ended.wait(0.1):
                with suppress(StoreUnavailable):
                    take_nights(store, see_through, timeout_seconds=TIMEOUT_SECONDS)

    workers = [threading.Thread(target=work, daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    wait_for(lambda: taken)
    yield taken
    test_ended.set()
    execute("DROP FUNCTION procrastinate_fetch_job_v2")  # which stops them
    for worker in workers:
        worker.join(30)


def test_a_worker_keeps_its_night_through_failed_heartbeats_and_a_long_outage(postgres, attempts):
    with failing("UPDATE", "procrastinate_workers"):
        time.sleep(TIMEOUT_SECONDS / 3)
    time.sleep(2 * TIMEOUT_SECONDS)
    assert len(attempts) == 1
    postgres.crash()
    time.sleep(2 * TIMEOUT_SECONDS)
    postgres.start()
    time.sleep(3 * TIMEOUT_SECONDS)
    assert len(attempts) == 1


def test_a_night_that_is_left_open_is_taken_again_though_its_job_could_not_be_ended_at_once(attempts):
    with failing("DELETE", "procrastinate_jobs"):
        attempts[0].set()
        time.sleep(TIMEOUT_SECONDS / 3)
    wait_for(lambda: len(attempts) == 2, seconds=15)


def test_a_job_that_cannot_be_stored_names_the_cause(attempts, tmp_path):
    with closing(Store(Settings(data_dir=tmp_path))) as store, failing("INSERT", "procrastinate_jobs"):
        execute("DELETE FROM procrastinate_jobs")
        with pytest.raises(StoreUnavailable, match="disk is full"), store.write() as connection:
            hand_out_nights(connection)


def test_a_read_only_database_is_named_and_left_for_the_host_that_takes_writes(postgres, tmp_path):
    def require_writable():
        with store.read() as connection:
            store.database.require_writable(connection)

    with closing(postgres.new_standby()) as standby:
        database = os.environ["NIGHTSCHOOL_DATABASE_URL"].rpartition("/")[2]
        hosts = f"host=127.0.0.1:{standby.port}&host=127.0.0.1:{postgres.port}"
        url = f"postgresql://postgres:{postgres.password}@/{database}?{hosts}"
        with (
            forked(**PIXELS, NIGHTSCHOOL_WORKER_TIMEOUT_SECONDS="6", NIGHTSCHOOL_DATABASE_URL=url) as server,
            closing(Store(Settings(data_dir=tmp_path, database_url=url))) as store,
        ):
            classifier, new = server.create(), shapes(1, start=50)
            ids = classifier.teach(shapes(8))
            require_writable()
            wait_for(lambda: "The worker is ready" in server.log.read_text())

            postgres.set_read_only()
            wait_for(lambda: "The database is read-only" in server.log.read_text())  # the worker has noticed
            refused = server.http.post(f"/v1{classifier.path}/samples", content=new[0].image)
            assert_problem(refused, 503, "read-only")
            assert_problem(server.http.get("/readyz"), 503, "read-only")
            with pytest.raises(StoreUnavailable, match="read-only"):
                require_writable()
            assert_known(classifier, ids, shapes(8))
            with pytest.raises(StoreUnavailable, match="read-only"):
                Store(Settings(data_dir=tmp_path, database_url=f"{url}&target_session_attrs=read-write"))

            standby.promote()
            require_writable()
            assert server.http.get("/readyz").status_code == 200
            assert_known(classifier, classifier.teach(new), new)
            assert classifier.finish_night(classifier.start_night(**QUICK), timeout_seconds=120)["state"] == "promoted"
            log = server.log.read_text()
    assert postgres.password not in log
    assert "Traceback" not in log, log
