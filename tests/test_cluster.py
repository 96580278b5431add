"""Two replicas and two workers, which share only PostgreSQL and S3."""

import json
import os
import signal
from contextlib import ExitStack, closing

import pytest

from app.errors import NightschoolError
from app.settings import Settings
from app.store.database import Store
from benchmarks.processes import descendants
from benchmarks.server import Classifier, wait_for
from tests.checks import (
    PIXELS,
    QUICK,
    SLOW,
    SMALL,
    assert_known,
    assert_problem,
    nightschool,
    version_numbers,
    wait_until_training,
)
from tests.forks import forked
from tests.loopback import answering
from tests.pictures import shapes
from tests.relay import Relay

SETTINGS = PIXELS | {"NIGHTSCHOOL_ADMIN_KEY": "the-same-on-both", "NIGHTSCHOOL_WORKER_TIMEOUT_SECONDS": "6"}


@pytest.fixture
def replicas(cluster):
    with ExitStack() as stack:
        servers = [stack.enter_context(forked("--no-worker", **SETTINGS)) for _ in range(2)]
        for server in servers:
            server.start_worker()
        first = servers[0].create(**SMALL)
        yield first, Classifier(servers[1], first.name)
        for server in servers:
            assert cluster.postgres.password not in (log := server.log.read_text())
            assert all(map(json.loads, log.splitlines()))


def test_replicas_agree_and_the_night_of_a_dead_or_frozen_worker_is_finished_by_the_other(replicas):
    def busy_worker():
        [worker] = wait_for(lambda: [w for r in replicas for w in r.server.workers if descendants(w.pid)])
        return worker

    one, other = replicas
    ids = one.teach(shapes(12))
    for writer, reader, sample in zip(replicas, replicas[::-1], shapes(1, start=50), strict=False):
        assert_known(reader, writer.teach([sample]), [sample])

    night_id = one.start_night(**SLOW)
    wait_until_training(one, night_id)
    frozen = busy_worker()
    os.killpg(frozen.pid, signal.SIGSTOP)
    assert other.finish_night(night_id, timeout_seconds=300)["state"] == "promoted"
    os.killpg(frozen.pid, signal.SIGCONT)  # it goes on with an attempt that is no longer its own
    for replica in replicas:
        assert replica.finish_night(night_id)["version"] == replica.predict(shapes(1))[0]["version"] == 1
        assert_known(replica, ids, shapes(12))

    night_id = other.start_night(**SLOW)
    wait_until_training(one, night_id)
    [holder] = (r for r in replicas if f'started", "night_id": "{night_id}"' in r.server.log.read_text())
    holder.server.workers[0].kill()
    assert one.finish_night(night_id, timeout_seconds=300)["state"] == "promoted"
    assert version_numbers(other) == [2, 1, 0]
    assert all(f'started", "night_id": "{night_id}"' in r.server.log.read_text() for r in replicas)

    other.activate(1)
    wait_for(lambda: one.predict(shapes(1))[0]["version"] == 1)
    assert_known(one, ids, shapes(12))


def test_a_database_crash_gives_a_clear_error_and_everything_recovers(cluster, replicas):
    one, other = replicas
    ids, night_id = one.teach(shapes(12)), one.start_night(**SLOW)
    wait_until_training(one, night_id)
    cluster.postgres.crash()
    try:
        refused = one.server.http.post(f"/v1{one.path}/predict", content=shapes(1)[0].image)
        assert_problem(refused, 503, "The database failed")
        assert refused.headers["retry-after"]
        assert [one.server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert "nightschool_database_up 0" in one.server.http.get("/metrics").text
        started = nightschool("worker", "--data-dir", one.server.data_dir)
        assert (started.returncode, json.loads(started.stderr)["message"][:19]) == (1, "The database failed")
    finally:
        cluster.postgres.start()
    assert_known(other, ids, shapes(12))
    assert one.finish_night(night_id, timeout_seconds=300)["state"] == "promoted"
    assert other.night(**QUICK)["state"] == "promoted"
    assert version_numbers(one) == [2, 1, 0]
    assert all(replica.server.workers[0].poll() is None for replica in replicas)


def test_s3_with_wrong_or_no_credentials_is_named(cluster, tmp_path, monkeypatch):
    with closing(Store(Settings(data_dir=tmp_path))) as store:
        assert store.blobs.files.get("store.id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(NightschoolError, match="refused the server's credentials"):
        Store(Settings(data_dir=tmp_path))
    monkeypatch.setattr("app.store.bucket.S3Store", None)  # so that no client is ever made without keys
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(NightschoolError, match="S3 needs credentials"):
        Store(Settings(data_dir=tmp_path))


def test_without_s3_teaching_is_refused_and_predictions_go_on(cluster):
    relay = Relay(cluster.s3.environment["AWS_ENDPOINT_URL"])
    with closing(relay), forked("--no-worker", **PIXELS, AWS_ENDPOINT_URL=relay.url) as server:
        classifier, new = server.create(), shapes(1, start=50)
        ids = classifier.teach(shapes(2))
        relay.is_open = False
        assert_problem(server.http.post(f"/v1{classifier.path}/samples", content=new[0].image), 503, "S3")
        assert_known(classifier, ids, shapes(2))
        relay.is_open = True
        assert_known(classifier, classifier.teach(new), new)


def test_feedback_works_at_once_on_another_replica_and_an_event_is_sent_once(replicas):
    (one, other), events = replicas, []
    one.teach(shapes(8))
    [answer] = one.predict(shapes(1)[:1])
    assert other.server.call("POST", f"{one.path}/predictions/{answer['id']}/feedback", json={"label": "ring"})[
        "was_right"
    ]
    with answering(lambda request: (events.append(request.headers["webhook-id"]), request.reply(200))) as url:
        path = f"/admin/webhooks/{one.server.call('POST', '/admin/webhooks', json={'url': url})['id']}/deliveries"
        one.night(**QUICK)
        wait_for(lambda: [delivery["has_arrived"] for delivery in other.server.items(path)] == [True])
    assert len(events) == 1
