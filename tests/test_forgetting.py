"""Removing samples from the weights, and deleting versions."""

from contextlib import closing

import pytest

from app.operations.forgetting import forget_matching
from app.operations.nights import cancel_night
from app.operations.samples import Filter
from app.operations.schedules import queue_due_nights
from app.operations.versions import list_versions
from app.store.queries import Paging
from app.store.tables import nights, now, schedules
from tests.checks import (
    ONE_STEP,
    SMALL,
    assert_known,
    assert_problem,
    file_names,
    in_process,
    key_headers,
    night_in,
    summary,
    teach_in,
    version_numbers,
)
from tests.pictures import shapes

pytestmark = pytest.mark.any_store


def version_files(server):
    with closing(server.open_store()) as store:
        return file_names(store, "versions")


def forget(classifier, headers=None, **which):
    return classifier.server.http.delete(
        f"/v1{classifier.path}/samples", params=which | {"forget": True}, headers=headers
    )


def test_forgetting_leaves_no_version_file_or_log_row_that_knew_the_samples(server):
    others, classifier = version_files(server), server.create(**SMALL)
    ids = classifier.teach(few := shapes(4))  # too few to train on, which makes the rebuild quick
    [captured] = classifier.predict(shapes(1, start=50)[:1], capture=True)
    extra = classifier.teach(shapes(4, start=10))
    for _ in range(2):
        classifier.night(**ONE_STEP)
    learnt = version_files(server) - others
    server.call("PATCH", classifier.path, json={"promote": "manual"})
    assert_problem(forget(classifier, key_headers(server, "curate"), id=extra), 403, "admin")
    assert forget(classifier, label="none").json() == {"count": 0, "night_id": None}
    assert (version_numbers(classifier), len(learnt)) == ([2, 1, 0], 2)

    found = forget(classifier, id=[*extra, captured["sample_id"]]).json()
    assert (found["count"], 1 in version_numbers(classifier)) == (13, False)
    assert classifier.finish_night(found["night_id"])["state"] == "promoted"
    assert (version_numbers(classifier), learnt & version_files(server)) == ([3, 0], set())
    assert server.items(f"{classifier.path}/predictions") == []
    assert_problem(server.http.post(f"/v1{classifier.path}/predict?version=2", content=few[0].image), 404, "no version")
    assert_known(classifier, ids, few)


def test_an_impossible_rebuild_is_refused_before_anything_is_deleted(server):
    classifier = server.create(**SMALL, keep_images=False)
    ids = classifier.teach(shapes(8))
    unslept = forget(classifier, id=ids[0]).json()
    assert classifier.finish_night(unslept["night_id"])["state"] == "skipped"
    classifier.night(**ONE_STEP)
    assert_problem(forget(classifier, id=ids[1]), 409, "Nothing was deleted")
    assert (summary(classifier)["sample_count"], version_numbers(classifier)) == (23, [1, 0])


def test_every_night_is_a_rebuild_until_the_samples_are_forgotten(tmp_path):
    def listed():
        return [(own["number"], own["must_forget"]) for own in list_versions(service.store, "shapes", Paging()).items]

    with in_process(tmp_path) as service:
        ids = teach_in(service, shapes(8))
        night_in(service, **ONE_STEP)
        cancel_night(service.store, forget_matching(service, "shapes", Filter(ids=ids[:1])).night_id)
        assert listed() == [(1, True), (0, False)]
        with service.store.write() as connection:
            connection.execute(schedules.update().values(next_run=now()))
        queue_due_nights(service.store)
        with service.store.read() as connection:
            scheduled = connection.execute(nights.select().where(nights.c.due_at.is_not(None))).one()
        assert scheduled.request["from_scratch"]
        cancel_night(service.store, scheduled.id)
        assert night_in(service, **ONE_STEP)["report"]["request"]["from_scratch"]
        assert listed() == [(2, False), (0, False)]


def test_a_candidate_can_be_tried_and_declined_but_the_active_version_stays(server, taught):
    server.call("PATCH", taught.path, json={"promote": "manual"})
    others, night, path = version_files(server), taught.night(**ONE_STEP), f"/v1/admin{taught.path}/versions"
    [late] = taught.teach(new := shapes(1, start=50)[:1])
    [answer] = taught.predict(new, version=1)
    assert (answer["version"], answer["neighbors"][0]["sample_id"], summary(taught)["version"]) == (1, late, 0)
    assert_problem(server.http.delete(f"{path}/0"), 409, "active")
    assert server.http.delete(f"{path}/1").status_code == 204
    assert (taught.finish_night(night["id"])["state"], version_numbers(taught)) == ("rejected", [0])
    assert version_files(server) <= others

    taught.activate(taught.night(**ONE_STEP)["version"])
    assert server.http.delete(f"{path}/0").status_code == 204
    assert_known(taught, [late], new)
    assert server.create(**SMALL).teach(new), "others share the files of version 0"
