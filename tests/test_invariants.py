"""The first eight invariants in docs/architecture.md, in order, against real processes."""

import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import count
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa
import torch

from app.encoding.decoding.decode import Upload
from app.operations.classifiers import Choices, create_classifier
from app.operations.predict import predict
from app.operations.submissions import submit
from app.operations.teach import teach
from app.operations.versions import activate
from app.service import Service
from app.settings import Settings
from app.store import files
from app.store.tables import NightState
from benchmarks.processes import descendants, is_alive
from benchmarks.server import Classifier, running
from tests.checks import (
    DINO,
    PIXELS,
    QUICK,
    SLOW,
    SMALL,
    assert_known,
    assert_problem,
    file_names,
    in_process,
    nearest,
    summary,
    wait_for,
    wait_until_training,
)
from tests.forks import forked
from tests.pictures import shapes
from worker.night import run as night_module
from worker.night.attempt import Attempt, Superseded
from worker.night.run import run_night
from worker.process.attempts import see_through
from worker.process.endings import run_attempt


@pytest.mark.any_store
def test_1_acknowledged_samples_survive_a_kill():
    with forked("--no-worker", **PIXELS) as server, ThreadPoolExecutor(1) as pool:
        classifier, acknowledged = server.create(), {}

        def teach_until_killed():
            with suppress(httpx.TransportError):
                for seed in count():
                    samples = shapes(1, start=seed)
                    acknowledged.update(zip(classifier.teach(samples), samples, strict=True))

        teaching = pool.submit(teach_until_killed)
        wait_for(lambda: len(acknowledged) > 40)
        server.kill()
        teaching.result()
        server.start("--no-worker")
        assert_known(classifier, list(acknowledged), list(acknowledged.values()))
        for id, sample in acknowledged.items():
            assert server.http.get(f"/v1{classifier.path}/samples/{id}/image").content == sample.image


def test_1_the_image_is_synced_before_its_row_is_written(tmp_path, monkeypatch):
    service, events = Service(Settings(data_dir=tmp_path, backbone="pixels", device="cpu")), []
    monkeypatch.setattr(files, "sync", lambda path: events.append(path.stem))
    with service.store.read() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL
        sa.event.listen(connection.engine, "before_cursor_execute", lambda *call: events.append(call[2][:19]))
    submission = submit(service.settings, Upload("a", shapes(1)[0].image), "ring", None, None)
    [taught] = teach(service, "shapes", [submission], on_conflict="error", may_create=True)
    service.store.close()
    assert events.index(taught.id) < events.index("images") < events.index("INSERT INTO samples")


@pytest.mark.any_store
def test_2_the_next_request_sees_a_write_even_in_another_process(server, taught):
    with forked("--no-worker", folder=server.data_dir.parent, **PIXELS) as second:
        other = Classifier(second, taught.name)
        other.predict(shapes(1))
        for sample in shapes(3, start=100):
            [id] = taught.teach([sample])
            assert_known(other, [id], [sample])
            second.call("PATCH", f"{taught.path}/samples/{id}", json={"label": "new"})
            assert nearest(taught, [sample]) == [(id, "new")]
            server.call("DELETE", f"{taught.path}/samples/{id}")
            assert nearest(other, [sample])[0][0] != id


@pytest.mark.any_store
def test_3_and_4_answers_come_from_one_version_and_never_fail_during_swaps(server, taught):
    """Version 0 and version 1 differ in width, so any mixture of the two fails or finds another neighbour."""
    stop, seeds = threading.Event(), count(1000)
    ids, samples, versions = [], [], set()

    def teach_and_predict():
        while not stop.wait(0.05):
            samples.extend(new := shapes(1, start=next(seeds))[:1])
            ids.extend(taught.teach(new))
            [answer] = taught.predict(new)
            assert (answer["neighbors"][0]["sample_id"], answer["label"]) == (ids[-1], "ring")
            assert answer["neighbors"][0]["similarity"] > 0.999
            versions.add(answer["version"])

    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(teach_and_predict)
        try:
            assert taught.night(**QUICK)["state"] == "promoted"
            assert taught.predict(shapes(1))[0]["version"] == 1
            wait_for(lambda: 1 in versions or client.done())
            for number in (0, 1, 0):
                taught.activate(number)
                assert taught.predict(shapes(1))[0]["version"] == number
        finally:
            stop.set()
        client.result()
    assert versions == {0, 1}
    assert_known(taught, ids, samples)


@pytest.mark.any_store
def test_4_requests_are_answered_while_a_version_is_loading(server, taught):
    taught.night(**QUICK)
    taught.activate(0)
    service = Service(Settings(data_dir=server.data_dir, backbone="pixels", device="cpu"))

    def version_that_answers():
        submission = submit(service.settings, Upload("a", shapes(1)[0].image), None, None, None)
        return predict(
            service, taught.name, [submission], top_k=1, among=None, capture=False, neighbor_details=False
        ).version

    assert version_that_answers() == 0
    loading, release, load = threading.Event(), threading.Event(), service.registry.load
    service.registry.load = lambda version: (loading.set(), release.wait(60), load(version))[-1]
    with ThreadPoolExecutor(2) as pool:
        swap = pool.submit(activate, service, taught.name, 1)
        assert loading.wait(60)
        assert pool.submit(version_that_answers).result(timeout=30) == 0
        release.set()
        swap.result()
    assert version_that_answers() == 1
    service.store.close()


@pytest.mark.any_store
def test_5_changes_during_a_night_are_right_after_the_swap_and_a_rollback(server):
    classifier, old, new = server.create(**SMALL), shapes(12), shapes(2, start=50)
    old_ids = classifier.teach(old)
    night_id = classifier.start_night(**SLOW)
    wait_until_training(classifier, night_id)
    new_ids = classifier.teach(new)
    server.call("PATCH", f"{classifier.path}/samples/{old_ids[0]}", json={"label": "moved"})
    server.call("DELETE", f"{classifier.path}/samples/{old_ids[1]}")
    assert server.call("GET", f"/admin/nights/{night_id}")["state"] == "running"
    assert classifier.finish_night(night_id)["state"] == "promoted"
    for number in (1, 0):
        classifier.activate(number)
        assert_known(classifier, [*new_ids, *old_ids[2:]], [*new, *old[2:]])
        assert nearest(classifier, old[:1]) == [(old_ids[0], "moved")]
        assert nearest(classifier, old[1:2])[0][0] != old_ids[1]


def test_6_a_killed_night_runs_again_and_promotes_once():
    with forked(**PIXELS) as server:
        classifier = server.create(**SMALL)
        ids = classifier.teach(shapes(12))
        night_id = classifier.start_night(**SLOW)
        wait_until_training(classifier, night_id)
        children = descendants(server.process.pid)
        assert len(children) == 2
        server.process.kill()  # the API alone: its worker and the night's process must follow by themselves
        server.process.wait()
        wait_for(lambda: not any(is_alive(pid) for pid in children))
        server.start()
        assert_known(classifier, ids, shapes(12))
        assert classifier.finish_night(night_id)["state"] == "promoted"
        assert [v["number"] for v in server.call("GET", f"/admin{classifier.path}/versions")["items"]] == [1, 0]


@pytest.mark.any_store
def test_6_a_night_that_fails_or_runs_twice_promotes_at_most_once(monkeypatch):
    with forked("--no-worker", **PIXELS) as server, closing(server.open_store()) as store:
        classifier, settings = server.create(**SMALL), Settings(data_dir=server.data_dir, device="cpu")
        ids, run = classifier.teach(shapes(12)), partial(run_attempt, store, settings)

        for step in ("train", "write_candidate", "write_support", "conclude"):
            night_id = classifier.start_night(**QUICK)
            with monkeypatch.context() as patch:
                patch.setattr(night_module, step, lambda *_, **__: 1 / 0)
                see_through(store, settings, night_id, run)
            assert classifier.finish_night(night_id)["state"] == "failed"
        assert summary(classifier)["version"] == 0
        assert not file_names(store, "versions")

        # The first attempt is taken for dead just before it concludes, and a second one overtakes it.
        night_id, conclude = classifier.start_night(**QUICK), night_module.conclude

        def overtaken(*arguments, **options):
            monkeypatch.setattr(night_module, "conclude", conclude)
            assert run_night(store, settings, Attempt.claim(store, night_id)) == NightState.PROMOTED
            return conclude(*arguments, **options)

        monkeypatch.setattr(night_module, "conclude", overtaken)
        with pytest.raises(Superseded):
            run_night(store, settings, Attempt.claim(store, night_id))
        see_through(store, settings, night_id, run)
        assert classifier.finish_night(night_id)["version"] == 1
        assert [v["number"] for v in server.call("GET", f"/admin{classifier.path}/versions")["items"]] == [1, 0]
        assert_known(classifier, ids, shapes(12))

        night_id = classifier.start_night(**QUICK)
        monkeypatch.setattr(night_module, "train", lambda *_: torch.empty(2**50))
        monkeypatch.setattr("worker.process.attempts.RETRY_SECONDS", 0)
        see_through(store, settings, night_id, run)
        assert re.search("out of memory.*last of 3 attempts", classifier.finish_night(night_id)["reason"])


def test_7_an_answer_depends_neither_on_its_company_nor_on_a_restart(shallow_dino):
    settings = PIXELS | {"NIGHTSCHOOL_THREADS": "2"}  # so that an image gets more threads alone than in company
    with forked("--no-worker", **settings) as server:
        classifier, probes = server.create(**shallow_dino), shapes(4, start=100)
        ids = [classifier.teach([sample])[0] for sample in shapes(8)]
        server.call("DELETE", f"{classifier.path}/samples/{ids[3]}")
        server.call("PATCH", f"{classifier.path}/samples/{ids[4]}", json={"label": "ring"})
        with (
            forked("--no-worker", folder=server.data_dir.parent, **settings) as restarted,
            ThreadPoolExecutor(6) as pool,
        ):
            alone = [a for [a] in pool.map(Classifier(restarted, classifier.name).predict, [[p] for p in probes])]
        for one, other in zip(alone, classifier.settled(probes), strict=True):
            assert [n["sample_id"] for n in one["neighbors"]] == [n["sample_id"] for n in other["neighbors"]]
            assert (one["confidence"], one["novelty"]) == pytest.approx(
                (other["confidence"], other["novelty"]), abs=1e-4
            )


def test_8_nothing_is_readable_without_a_key(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path] if "/v1/" in path]
    assert len(routes) > 20
    for method, path in routes:
        for header in ("", "Bearer", "Bearer wrong", server.environment["NIGHTSCHOOL_ADMIN_KEY"]):
            assert_problem(server.http.request(method, path, headers={"Authorization": header}), 401, "key")
    links = re.findall(r'(?:src|href)="(.*?)"', server.http.get("/docs", headers={"Authorization": ""}).text)
    assert {server.http.get(link, headers={"Authorization": ""}).status_code for link in links} == {200}
    assert not any("//" in link for link in links)
    assert server.data_dir.stat().st_mode & 0o077 == 0


WATCH_CONNECTIONS = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        with open(os.environ["CONNECTIONS"], "a") as file:
            print(event, arguments, file=file)
sys.addaudithook(watch)
open(os.environ["CONNECTIONS"], "a").write("watching\\n")
"""


def test_8_with_the_weights_in_place_no_process_contacts_any_host(tmp_path, shallow_dino, monkeypatch):
    monkeypatch.setattr("app.encoding.bases.download", lambda _: Path(shallow_dino["backbone"]))
    with in_process(tmp_path / "data") as service:  # the backbone has its name on the hub, which a server could ask for
        create_classifier(service, "shapes", Choices(**DINO))
    (tmp_path / "sitecustomize.py").write_text(WATCH_CONNECTIONS)
    watched = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        "CONNECTIONS": str(tmp_path / "connections"),
        "HOME": str(tmp_path / "home"),
    }
    with running(folder=tmp_path, **PIXELS, **watched) as server:
        classifier = Classifier(server, "shapes")
        server.call("DELETE", f"/admin{classifier.path}/schedule")
        classifier.teach(shapes(4))
        assert classifier.night(gate=False, options={"effort": 0.05})["state"] == "promoted"
        assert classifier.predict(shapes(1))[0]["version"] == 1
    assert (tmp_path / "connections").read_text().splitlines() == ["watching"] * 3
    assert not (tmp_path / "home" / "intel").exists()  # where OpenVINO's telemetry keeps its client id
