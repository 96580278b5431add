"""Kills, a full disk, a lack of memory and damaged files."""

import os
import resource
import signal
import subprocess
from contextlib import closing, contextmanager, suppress
from itertools import count

import pytest

from app.store.blobs import CLASSIFIERS
from app.store.database import Store
from benchmarks import faults
from benchmarks.processes import descendants
from benchmarks.server import wait_for
from tests.checks import PIXELS, QUICK, SLOW, assert_known, assert_problem, file_names, summary, wait_until_training
from tests.forks import FORKS, forked
from tests.pictures import shapes
from worker.night import run as night_module
from worker.night.attempt import Attempt
from worker.process.endings import run_attempt

pytestmark = pytest.mark.fault


@pytest.mark.any_store
def test_random_kills_lose_nothing():
    found = faults.run(kills=5, seed=1, pause_seconds=0.2)
    assert {fault: found[fault] for fault in faults.FAULTS if found[fault]} == {}
    assert found["acknowledged"] > 30
    assert found["nights promoted"] > 0


def run_until_step(settings, night_id, last_step):
    """Run a night, and die before or after the file write or commit with this number, counted from publishing."""
    store, steps, write_candidate = Store(settings), count(), night_module.write_candidate
    write, put = store.write, store.blobs.files.put

    def step():
        if next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    @contextmanager
    def writing():
        with write() as connection:
            yield connection
            step()
        step()

    def publish(*arguments):
        store.write, store.blobs.files.put = writing, lambda items: (step(), put(items))
        return write_candidate(*arguments)

    night_module.write_candidate, Attempt.progress = publish, lambda *_: None
    assert run_attempt(store, settings, Attempt.claim(store, night_id)) is None


@pytest.mark.any_store
def test_a_kill_at_each_step_of_publishing_leaves_one_whole_version():
    with forked("--no-worker", **PIXELS) as server, closing(server.open_store()) as store:
        outcomes = []
        for step in count():
            classifier = server.create(keep_images=False, input_size=16)
            ids, night_id = classifier.teach(shapes(7)), classifier.start_night(**QUICK)
            night = FORKS.Process(target=run_until_step, args=(server.settings, night_id, step))
            night.start()
            night.join()
            server.http.delete(f"/v1/admin/nights/{night_id}")
            outcomes.append((classifier.finish_night(night_id)["state"], night.exitcode))
            is_promoted = outcomes[-1][0] == "promoted"
            found = summary(classifier)
            assert (found["version"], found["images_held"]) == ((1, 0) if is_promoted else (0, 21))
            assert_known(classifier, ids, shapes(7))
            store.purge()
            assert file_names(store, "images") == (set() if is_promoted else set(ids))
            server.call("DELETE", classifier.path)
            assert not list(store.blobs.files.list(CLASSIFIERS))
            if night.exitcode != -signal.SIGKILL:
                break
    assert list(dict.fromkeys(outcomes)) == [("cancelled", -9), ("promoted", -9), ("promoted", 0)]
    assert len(outcomes) >= 10


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "data").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_refuses_writes_goes_on_answering_and_recovers(small_disk):
    def fill(spare_bytes):
        with (small_disk / "filler").open("wb", buffering=0) as file, suppress(OSError):
            while file.write(bytes(4096)):
                continue
        os.truncate(small_disk / "filler", (small_disk / "filler").stat().st_size - spare_bytes)

    with forked(folder=small_disk.parent, **PIXELS) as server:
        classifier = server.create()
        ids, new = classifier.teach(shapes(8)), shapes(1, start=20)
        for spare_bytes in (0, 4096):  # no room for the image, and then none for its row
            fill(spare_bytes)
            refused = server.http.post(f"/v1{classifier.path}/samples?label=ring", content=new[0].image)
            assert_problem(refused, 503, "disk is full")
            assert_known(classifier, ids, shapes(8))
        fill(600_000)  # room for rows, but none for a version
        night = classifier.finish_night(classifier.start_night(**QUICK))
        assert (night["state"], "disk" in night["reason"], "3 attempts" in night["reason"]) == ("failed", True, True)
        assert not list(small_disk.glob("classifiers/*/versions/*"))

        (small_disk / "filler").unlink()
        assert_known(classifier, classifier.teach(new), new)
        assert classifier.night(**QUICK)["state"] == "promoted"
        assert summary(classifier)["sample_count"] == 27
        assert "Traceback" not in server.log.read_text()


def test_a_night_that_runs_out_of_memory_is_tried_again(server, taught):
    night_id = taught.start_night(**SLOW)
    wait_until_training(taught, night_id)
    _, runner = descendants(server.process.pid)
    resource.prlimit(runner, resource.RLIMIT_AS, (1, 1))
    assert taught.finish_night(night_id)["state"] == "promoted"
    assert f"Attempt 1 of night {night_id} failed" in server.log.read_text()


@pytest.mark.any_store
def test_a_damaged_version_gives_way_to_the_last_good_one_and_nights_go_on(tmp_path):
    def damage_the_newest():
        key = max(key for key, _ in store.blobs.files.list(CLASSIFIERS) if key.endswith("vae.safetensors"))
        store.blobs.files.put({key: b"rot"})
        store.blobs.local_folder(key).write_bytes(b"rot")

    with forked(folder=tmp_path, **PIXELS) as server, closing(server.open_store()) as store:
        classifier = server.create()
        ids = classifier.teach(shapes(8))
        classifier.night(**QUICK)
        second = classifier.night(**QUICK)
        server.kill()
        damage_the_newest()
        server.start()
        assert classifier.predict(shapes(1))[0]["version"] == 1
        assert_known(classifier, ids, shapes(8))
        assert "found damaged, and version 1 took" in classifier.finish_night(second["id"])["reason"]
        assert_problem(server.http.post(f"/v1/admin{classifier.path}/versions/2/activate"), 503, "damaged")

        assert classifier.night(**QUICK)["version"] == 3
        damage_the_newest()  # under a server that has it in memory, so the night is the first to notice
        assert classifier.night(**QUICK)["report"]["from_version"] == 1
        assert wait_for(lambda: classifier.predict(shapes(1))[0]["version"] == 4)
