"""Migrations and housekeeping."""

import json
import os
import shutil
import time
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import pytest
from alembic import command

from app.encoding.bases import ensure_base
from app.encoding.decode import Upload
from app.errors import NightschoolError
from app.operations.classifiers import Choices, create_classifier, summarise
from app.operations.predict import predict
from app.operations.submissions import submit
from app.operations.teach import teach
from app.service import Service
from app.settings import Settings
from app.store.blobs import Blobs
from app.store.database import Store, alembic_config
from app.store.tables import now, samples
from tests.pictures import shapes
from worker.housekeeping import tidy


def test_the_migrations_match_the_tables(tmp_path):
    store = Store(tmp_path)
    with store.read() as connection:
        command.check(alembic_config(connection))  # raises if a revision is missing
        assert connection.exec_driver_sql("SELECT count(*) FROM samples").scalar() == 0
    store.close()


def test_a_data_folder_of_the_first_release_opens_whole_and_answers_as_it_did(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "released/0.1.0.zip", tmp_path)
    service = Service(Settings(data_dir=tmp_path, backbone="pixels", device="cpu"))
    found = summarise(service.store, "shapes")
    assert (found.sample_count, found.images_held, found.label_count, found.settings["promote"]) == (7, 7, 3, "manual")
    asked = [submit(service.settings, Upload("a", s.image), None, None, None) for s in shapes(1, start=3)]
    answers = predict(service, "shapes", asked, top_k=5, among=None, capture=False).predictions
    for answer, then in zip(map(asdict, answers), json.loads((tmp_path / "answers.json").read_text()), strict=True):
        assert [n["sample_id"] for n in answer["neighbors"]] == [n["sample_id"] for n in then["neighbors"]]
        assert answer["label"] == then["label"]
        assert answer["confidence"] == pytest.approx(then["confidence"], abs=1e-3)
    service.store.close()


def test_data_from_a_newer_release_is_refused(tmp_path):
    store = Store(tmp_path)
    with store.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    store.close()
    with pytest.raises(NightschoolError, match="newer release"):
        Store(tmp_path)


def test_tidying_takes_old_orphans_and_aged_private_images_and_nothing_else(tmp_path):
    service = Service(Settings(data_dir=tmp_path, backbone="pixels", device="cpu"))
    store, ids = service.store, {}
    submissions = [submit(service.settings, Upload("a", s.image), s.label, None, None) for s in shapes(1)]
    for name in ("kept", "private"):
        create_classifier(service, name, Choices(keep_images=name == "kept"))
        ids[name] = [taught.id for taught in teach(service, name, submissions, on_conflict="error", may_create=False)]
    with store.write() as connection:
        aged = samples.c.id.in_([ids["kept"][0], ids["private"][0]])
        connection.execute(samples.update().where(aged).values(created_at=now() - timedelta(days=8)))
    folder = store.blobs.image_folder(summarise(store, "kept").id)
    (folder / "old-orphan").touch()
    for file in folder.iterdir():
        os.utime(file, (0, time.time() - 2 * 86400))
    (folder / "young-orphan").touch()

    tidy(store, service.settings)
    left = {file.name for file in tmp_path.glob("classifiers/*/images/*")}
    assert left == {*ids["kept"], *ids["private"][1:], "young-orphan"}
    [answer] = predict(service, "private", submissions[:1], top_k=1, among=None, capture=False).predictions
    assert answer.neighbors[0].sample_id == ids["private"][0]
    store.close()


@pytest.mark.parametrize(
    ("backbone", "size", "stride", "stored"),
    [
        ("facebook/dinov2-small", 56, 192, [0.06163, 0.51895, 0.30545, 0.79432, 0.04371, -0.40361, -0.06126, 0.10477]),
        ("pixels", None, 101, [-0.96863, -0.21569, 0.53725, 0.91373, -0.46667, 0.16078, -1.0, 1.0]),
    ],
)
def test_version_0_still_gives_the_templates_that_users_have_stored(tmp_path, backbone, size, stride, stored):
    """If this fails, stored versions no longer pass their probes: keep the old features for format 1."""
    assert ensure_base(Blobs(tmp_path), backbone, size).manifest["probe"][::stride] == pytest.approx(stored, abs=2e-3)
