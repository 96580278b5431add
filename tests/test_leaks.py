"""What a key may see, and what is left after a deletion."""

import json
import random
import re
import subprocess
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.encoding.bases import ensure_base
from app.errors import Conflict
from app.operations.classifiers import Choices, create_classifier, delete_classifier, summarise
from app.operations.samples import Filter, delete_matching
from app.operations.versions import activate
from app.store.blobs import BASES
from app.store.erasure import erase_old_images
from app.store.scrubbing import scrub
from app.store.tables import samples, templates, versions
from benchmarks.server import Classifier, wait_for
from tests.checks import ONE_STEP, assert_problem, in_process, is_on_disk, key_headers, night_in, predict_in, teach_in
from tests.pictures import shapes
from worker.process.housekeeping import tidy

IMAGE = shapes(1)[0].image


@pytest.mark.any_store
def test_neighbours_details_go_only_to_keys_that_may_read_samples_or_were_made_to_see_them(server):
    def details(headers):
        reply = server.call("POST", f"{classifier.path}/predict", content=IMAGE, headers=headers)
        return [reply["predictions"][0]["neighbors"][0][field] for field in ("external_id", "metadata")]

    classifier, shown = server.create(), ["order-1", {"who": "me"}]
    query = {"label": "a", "external_id": shown[0], "metadata": json.dumps(shown[1])}
    server.call("POST", f"{classifier.path}/samples", content=IMAGE, params=query)
    assert (
        details(key_headers(server, "curate"))
        == details(key_headers(server, "predict", neighbor_details=True))
        == shown
    )
    assert details(key_headers(server, "teach")) == details(till := key_headers(server, "predict")) == [None, None]
    server.call("PATCH", f"/admin/keys/{server.items('/admin/keys')[-1]['id']}", json={"neighbor_details": True})
    assert details(till) == shown


@pytest.mark.any_store
def test_a_keys_right_ends_with_its_classifier(server, taught):
    other = server.create()
    only, both = key_headers(server, "admin", [taught.name]), key_headers(server, "admin", [taught.name, other.name])
    server.call("DELETE", taught.path)
    Classifier(server, taught.name).teach(shapes(1))
    for headers in (only, both):
        assert_problem(server.http.post(f"/v1{taught.path}/predict", content=IMAGE, headers=headers), 403, "limited")
    assert [len(server.call("GET", "/classifiers", headers=headers)["items"]) for headers in (only, both)] == [0, 1]


def test_a_refusal_does_not_name_another_classifier(server, taught):
    night_id, headers = taught.start_night(**ONE_STEP), key_headers(server, "admin", ["other"])
    for method in ("GET", "DELETE"):
        refusal = server.http.request(method, f"/v1/admin/nights/{night_id}", headers=headers)
        assert (refusal.status_code, taught.name in refusal.text) == (403, False)


def test_deleted_text_leaves_a_running_servers_disk_and_its_reports(server):
    kept, deleted = server.create(), server.create()
    for classifier, secret in ((kept, "first secret"), (deleted, "second secret")):
        classifier.teach(shapes(10, labels=["ring", "box"]))
        classifier.teach([sample._replace(label=f"{secret} label") for sample in shapes(10, labels=["cross"])])
        for number in range(2):
            query = {"external_id": f"{secret} id {number}", "metadata": json.dumps({"note": f"{secret} note"})}
            server.call("POST", f"{classifier.path}/samples", content=shapes(1, start=90)[0].image, params=query)
    night = kept.night(options=ONE_STEP["options"])
    assert {entry["label"] for entry in night["report"]["gate"]["labels"]} == {"ring", "box", "first secret label"}
    assert is_on_disk(server.data_dir, "first secret note")

    server.call("DELETE", f"{kept.path}/samples", params={"external_id": "first secret id 1"})
    server.call("PATCH", f"{kept.path}/samples", params={"label": "first secret label"}, json={"label": "box"})
    server.call("DELETE", deleted.path)
    report = kept.finish_night(night["id"])["report"]
    assert {entry["label"] for entry in report["gate"]["labels"]} == {"ring", "box", "(deleted)"}
    wait_for(lambda: not any(is_on_disk(server.data_dir, text) for text in ("t secret", "d secret", deleted.name)))


def test_no_stale_copy_of_a_deleted_row_stays_in_a_page(tmp_path):
    """With only `secure_delete` and a checkpoint, a few of these thousands stay."""
    chance, living = random.Random(0), set()
    with in_process(tmp_path) as service:
        store, [first] = service.store, teach_in(service, shapes(1)[:1])
        shared = {"classifier_id": summarise(store, "shapes").id, "media_type": "", "captured": False}
        for _ in range(40):
            new = [f"secret{chance.randrange(10**12):012}" for _ in range(300)]
            rows = [
                shared | {"id": id, "content_hash": id, "external_id": id + "x" * chance.randrange(99)} for id in new
            ]
            with store.write() as connection:
                connection.execute(samples.insert(), rows)
            living.update(new)
            living.difference_update(gone := chance.sample(sorted(living), 200))
            delete_matching(store, "shapes", Filter(ids=gone))
        scrub(store)
        found = subprocess.run(["grep", "-raoE", "secret[0-9]{12}", tmp_path], capture_output=True, text=True).stdout
        assert set(re.findall(r"secret\d{12}", found)) == living
        assert predict_in(service, shapes(1))[0].neighbors[0].sample_id == first


@pytest.mark.any_store
def test_unslept_pixels_keep_no_small_copy_of_an_erased_image(tmp_path):
    def copies():
        with service.store.read() as connection:
            return set(
                connection.scalars(sa.select(templates.c.sample_id).join(versions).where(versions.c.number == 0))
            )

    with in_process(tmp_path) as service:
        create_classifier(service, "shapes", Choices(keep_images=False, input_size=16))
        teach_in(service, [sample._replace(label=None) for sample in shapes(1, start=50)])
        erase_old_images(service.store, timedelta(0))
        ids = teach_in(service, shapes(7))
        assert copies() == set(ids)
        night_in(service, **ONE_STEP)
        assert copies() == set()
        with pytest.raises(Conflict, match="21 samples"):
            activate(service, "shapes", 0)


@pytest.mark.any_store
def test_bases_that_nothing_uses_are_swept_with_their_compiled_copies(tmp_path):
    def tidied():
        tidy(store, service.settings)
        return {key.split("/")[1] for key, _ in store.blobs.files.list(BASES)}, len(
            list(tmp_path.glob("compiled/bases/*"))
        )

    with in_process(tmp_path) as service:
        store = service.store
        default, used, deleted, _ = (ensure_base(store, "pixels", size).folder.name for size in (None, 16, 24, 40))
        for name, size in (("used", 16), ("deleted", 24)):
            create_classifier(service, name, Choices(input_size=size))
            teach_in(service, shapes(1), name)
        assert tidied() == ({default, used, deleted}, 2)
        delete_classifier(store, "deleted")
        assert tidied() == ({default, used}, 1)
        create_classifier(service, "again", Choices(input_size=24))
        assert tidied()[0] == {default, used, deleted}
