"""Backing up while serving, and restoring."""

import pytest

from app.operations import backup
from app.operations.samples import Filter, delete_matching
from app.settings import Settings
from app.store.blobs import CLASSIFIERS
from benchmarks.server import Classifier
from tests.checks import PIXELS, QUICK, SMALL, file_names, in_process, nightschool, teach_in
from tests.forks import forked
from tests.pictures import shapes

pytestmark = pytest.mark.any_store
ONE_MACHINE = {"NIGHTSCHOOL_DATABASE_URL": "", "NIGHTSCHOOL_STORAGE_URL": ""}


def test_a_backup_of_a_running_server_answers_equally_once_restored(tmp_path):
    """With `--cluster` it goes from SQLite into PostgreSQL and S3, and is backed up again from there."""
    with forked(**PIXELS, **ONE_MACHINE) as first:
        classifier = first.create(**SMALL)
        classifier.teach(shapes(8))
        classifier.night(**QUICK)
        classifier.teach(shapes(2, start=20))
        key = first.call("POST", "/admin/keys", json={"scope": "admin"})["key"]
        paths = [f"{classifier.path}/samples", f"/admin{classifier.path}/versions", f"/admin{classifier.path}/nights"]
        classifier.teach(shapes(1, start=40), split="test")
        [answer] = classifier.predict(shapes(1)[:1])
        first.call("POST", f"{classifier.path}/predictions/{answer['id']}/feedback", json={"label": "ring"})
        first.call("POST", "/admin/webhooks", json={"url": "http://127.0.0.1:9/", "events": ["night.failed"]})
        paths += [f"{classifier.path}/predictions", "/admin/webhooks"]
        counted = first.call("GET", f"{classifier.path}/stats")
        listed = [first.items(path) for path in paths]
        done = nightschool("backup", tmp_path / "backup", "--data-dir", first.data_dir, **ONE_MACHINE)
        assert (done.returncode, done.stdout) == (0, "Backed up 1 classifiers with 33 samples.\n"), done.stderr
        answers = classifier.settled(shapes(2, start=50))

    assert nightschool("restore", tmp_path / "backup", "--data-dir", tmp_path / "data").returncode == 0
    again = nightschool("restore", tmp_path / "backup", "--data-dir", tmp_path / "data")
    assert (again.returncode, "has classifiers or keys already" in again.stderr) == (1, True)
    with forked("--no-worker", folder=tmp_path, **PIXELS) as second:
        second.http.headers["Authorization"] = f"Bearer {key}"
        assert [second.items(path) for path in paths] == listed
        assert second.call("GET", f"{classifier.path}/stats") == counted
        for answer, then in zip(Classifier(second, classifier.name).predict(shapes(2, start=50)), answers, strict=True):
            assert (answer["version"], answer["label"]) == (1, then["label"])
            assert [n["sample_id"] for n in answer["neighbors"]] == [n["sample_id"] for n in then["neighbors"]]
            assert answer["confidence"] == pytest.approx(then["confidence"], abs=1e-4)
        assert backup.back_up(Settings(data_dir=second.data_dir), tmp_path / "later") == backup.Copied(1, 33, [])


def test_erasure_waits_for_a_backup(tmp_path, monkeypatch):
    with in_process(tmp_path / "data") as service:
        ids, copy_files = teach_in(service, shapes(2)), backup._copy_files

        def delete_meanwhile(*stores):
            assert delete_matching(service.store, "shapes", Filter(ids=ids[:2])) == 2
            return copy_files(*stores)

        monkeypatch.setattr(backup, "_copy_files", delete_meanwhile)
        assert backup.back_up(service.settings, tmp_path / "backup") == backup.Copied(1, 6, [])
        assert {file.name for file in tmp_path.glob("backup/classifiers/*/images/*")} == set(ids)
        assert file_names(service.store, "images") == set(ids[2:])


def test_a_backup_names_damaged_files_and_overwrites_nothing(tmp_path):
    with in_process(tmp_path / "data") as service:
        teach_in(service, shapes(1))
        key, _ = next(service.store.blobs.files.list(CLASSIFIERS))
        service.store.blobs.files.put({key: b"rot"})
    done = nightschool("backup", tmp_path / "backup", "--data-dir", tmp_path / "data")
    assert (done.returncode, done.stderr) == (3, f"{key} is missing or damaged.\n")
    assert "exists already" in nightschool("backup", tmp_path / "backup", "--data-dir", tmp_path / "data").stderr
    assert "not a data folder" in nightschool("backup", tmp_path / "b", "--data-dir", tmp_path, **ONE_MACHINE).stderr
    assert "not a backup" in nightschool("restore", tmp_path, "--data-dir", tmp_path / "new").stderr
