"""Migrations, the pairing of rows and files, and housekeeping."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
from alembic import command

from app.encoding.bases import _ensure, ensure_base
from app.errors import NightschoolError, StoreUnavailable
from app.operations.backup import restore
from app.operations.classifiers import Choices, create_classifier, list_classifiers, summarise
from app.operations.nights import cancel_night, list_nights
from app.operations.samples import Filter, delete_matching, list_samples
from app.operations.schedules import get_schedule, queue_due_nights
from app.settings import Settings
from app.store.bases import Edition
from app.store.blobs import image_key
from app.store.database import Store
from app.store.queries import Paging, next_change
from app.store.schema import alembic_config
from app.store.tables import now, samples, schedules
from tests.checks import file_names, in_process, predict_in, teach_in
from tests.pictures import shapes
from worker.process.housekeeping import sweep_orphans, tidy

RELEASED = sorted((Path(__file__).parent / "released").glob("*.zip"))
any_store = pytest.mark.any_store


@any_store
def test_the_migrations_match_the_tables_though_several_processes_start_at_once(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(Store, [Settings(data_dir=tmp_path)] * 3))
    with stores[0].read() as connection:
        command.check(alembic_config(connection))  # raises if a revision is missing
        assert connection.exec_driver_sql("SELECT count(*) FROM identity").scalar() == 1
    for store in stores:
        store.close()


def assert_as_released(data_dir, answers):
    with in_process(data_dir) as service:
        found = summarise(service.store, "shapes")
        assert (found.sample_count, found.images_held, found.label_count) == (7, 7, 3)
        assert (found.settings["promote"], len(file_names(service.store, "images"))) == ("manual", 7)
        for answer, then in zip(map(asdict, predict_in(service, shapes(1, start=3))), answers, strict=True):
            assert [n["sample_id"] for n in answer["neighbors"]] == [n["sample_id"] for n in then["neighbors"]]
            assert answer["label"] == then["label"]
            assert answer["confidence"] == pytest.approx(then["confidence"], abs=1e-3)


@pytest.mark.parametrize("release", RELEASED, ids=lambda file: file.stem)
def test_a_data_folder_of_each_release_opens_whole_and_answers_as_it_did(tmp_path, release):
    assert version("nightschool") in [file.stem for file in RELEASED]
    shutil.unpack_archive(release, tmp_path)
    assert_as_released(tmp_path, json.loads((tmp_path / "answers.json").read_text()))


@any_store
@pytest.mark.parametrize("release", RELEASED, ids=lambda file: file.stem)
def test_a_data_folder_of_each_release_is_restored_whole_and_left_unchanged(tmp_path, release):
    shutil.unpack_archive(release, old := tmp_path / "old")
    before = {file: file.read_bytes() for file in old.rglob("*") if file.is_file()}
    assert restore(Settings(data_dir=tmp_path / "new"), old).damaged == []
    assert_as_released(tmp_path / "new", json.loads((old / "answers.json").read_text()))
    assert {file: file.read_bytes() for file in old.rglob("*") if file.is_file()} == before


@any_store
def test_data_from_a_newer_release_is_refused(tmp_path):
    with closing(Store(Settings(data_dir=tmp_path))) as store, store.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(NightschoolError, match="newer release"):
        Store(Settings(data_dir=tmp_path))


@any_store
def test_rows_and_files_that_are_not_each_others_are_refused(tmp_path):
    one = Settings(data_dir=tmp_path / "one")
    with closing(Store(one)) as store:
        ensure_base(store, "pixels", None)
    with pytest.raises(NightschoolError, match="not this database's"):
        Store(one.model_copy(update={"storage_url": str(tmp_path / "elsewhere")}))
    with pytest.raises(NightschoolError, match="belong to another"):
        Store(Settings(data_dir=tmp_path / "two", database_url=None, storage_url=one.storage_url or str(one.data_dir)))
    shutil.unpack_archive(RELEASED[0], tmp_path / "old")
    with pytest.raises(NightschoolError, match="None of this database's"):
        Store(Settings(data_dir=tmp_path / "old", database_url=None, storage_url=(tmp_path / "elsewhere").as_uri()))
    Store(one).close()


@any_store
def test_writers_of_several_stores_take_turns_and_several_clocks_queue_one_night(tmp_path):
    with in_process(tmp_path) as service, closing(Store(service.settings)) as other, ThreadPoolExecutor(4) as pool:
        create_classifier(service, "shapes", Choices())
        id, stores = summarise(other, "shapes").id, [service.store, other] * 10
        overdue = schedules.update().values(next_run=now() - timedelta(days=3))
        with other.write() as connection:
            connection.execute(overdue)

        def change(store):
            queue_due_nights(store)
            with store.write() as connection:
                return next_change(connection, id)

        assert sorted(pool.map(change, stores)) == list(range(1, 21))
        [night] = list_nights(other, "shapes", Paging())[0].items
        cancel_night(other, night["id"])
        with other.write() as connection:
            connection.execute(overdue)  # as after a clock was set back
        queue_due_nights(other)
        assert len(list_nights(other, "shapes", Paging())[0].items) == 1
        assert get_schedule(other, "shapes").next_run > now()


@any_store
def test_more_classifiers_than_the_database_has_connections_can_be_created_at_once(tmp_path):
    with in_process(tmp_path) as service, ThreadPoolExecutor(30) as pool:
        list(pool.map(lambda number: create_classifier(service, f"c{number}", Choices()), range(30)))
        assert len(list_classifiers(service.store, None, Paging()).items) == 30


@any_store
def test_metadata_with_a_nul_is_kept_and_spoils_no_filter(tmp_path):
    with in_process(tmp_path) as service:
        ids, given = teach_in(service, shapes(1)), [{"a": "x\0", "b": 1}, {"a": r"x\u0000", "b": 1.0}, {"b": [1]}]
        with service.store.write() as connection:
            for id, metadata in zip(ids, given, strict=True):
                connection.execute(samples.update().where(samples.c.id == id).values(metadata=metadata))
        for wanted, found in (({"b": 1}, given[:2]), ({"a": r"x\u0000"}, given[1:2])):
            page = list_samples(service.store, "shapes", Filter(metadata=wanted), Paging())
            assert [row["metadata"] for row in page.items] == found


@any_store
def test_tidying_takes_old_orphans_and_aged_private_images_and_nothing_else(tmp_path):
    with in_process(tmp_path) as service:
        store, ids = service.store, {}
        for name in ("kept", "private"):
            create_classifier(service, name, Choices(keep_images=name == "kept"))
            ids[name] = teach_in(service, shapes(1), name)
        with store.write() as connection:
            aged = samples.c.id.in_([ids["kept"][0], ids["private"][0]])
            connection.execute(samples.update().where(aged).values(created_at=now() - timedelta(days=8)))
        store.blobs.files.put({image_key(summarise(store, "kept").id, "orphan"): b"?", image_key("gone", "too"): b"?"})

        tidy(store, service.settings)
        assert file_names(store, "images") == {*ids["kept"], *ids["private"][1:], "orphan", "too"}
        time.sleep(1)  # S3 rounds its times
        sweep_orphans(store, timedelta(0))
        assert file_names(store, "images") == {*ids["kept"], *ids["private"][1:]}
        assert predict_in(service, shapes(1), "private")[0].neighbors[0].sample_id == ids["private"][0]


@any_store
def test_a_deletion_that_the_storage_missed_is_made_up(tmp_path, monkeypatch):
    def fail(_):
        raise StoreUnavailable("Down.")

    with in_process(tmp_path) as service:
        ids = teach_in(service, shapes(1))
        with monkeypatch.context() as patch:
            patch.setattr(service.store.blobs.files, "delete", fail)
            assert delete_matching(service.store, "shapes", Filter(ids=ids[:1])) == 1
        assert file_names(service.store, "images") == set(ids)
        service.store.purge()
        assert file_names(service.store, "images") == set(ids[1:])


@pytest.mark.parametrize(
    ("backbone", "size", "stride", "stored"),
    [
        ("facebook/dinov2-small", 56, 192, [0.06163, 0.51895, 0.30545, 0.79432, 0.04371, -0.40361, -0.06126, 0.10477]),
        ("pixels", None, 101, [-0.96863, -0.21569, 0.53725, 0.91373, -0.46667, 0.16078, -1.0, 1.0]),
    ],
)
def test_version_0_still_gives_the_stored_templates_and_mends_itself(
    tmp_path, monkeypatch, backbone, size, stride, stored
):
    """If the first assertion fails, stored versions no longer pass their probes: keep the old features for format 1."""
    with closing(Store(Settings(data_dir=tmp_path))) as store:
        as_released = partial(_ensure, store.blobs, backbone, "", size, Edition.FIRST)
        released = as_released()
        with monkeypatch.context() as patch:
            patch.setattr("app.encoding.bases.download", None)  # an upgrade needs no hub
            base = ensure_base(store, backbone, size)
        assert released.manifest["probe"][::stride] == pytest.approx(stored, abs=2e-3)
        assert (base.manifest["probe"] == released.manifest["probe"]) == (backbone == "pixels")
        for own in (released, base):
            largest = max(own.folder.iterdir(), key=lambda file: file.stat().st_size)
            whole = largest.read_bytes()
            largest.write_bytes(b"?")
            assert ensure_base(store, backbone, size) == base
            assert largest.read_bytes() == whole
