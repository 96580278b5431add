"""The log of predictions: feedback, stats, drift, and capturing by rule."""

from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from app.errors import StoreUnavailable
from app.operations.stats import stats
from app.store.prediction_log import append, hour_of, prune, read_sums
from app.store.queries import get_classifier
from app.store.tables import first_id_at, now, predictions, tallies
from benchmarks.image_sets import Sample
from benchmarks.server import wait_for
from tests.checks import (
    SMALL,
    assert_known,
    assert_problem,
    in_process,
    key_headers,
    label_path,
    predict_in,
    summary,
    teach_in,
)
from tests.pictures import dots, saved, shapes, tinted

pytestmark = pytest.mark.any_store


def tell(classifier, answer, label, headers=None, **more):
    path = f"/v1{classifier.path}/predictions/{answer['id']}/feedback"
    return classifier.server.http.post(path, json={"label": label, **more}, headers=headers)


def figures(classifier, **query):
    found = classifier.server.call("GET", f"{classifier.path}/stats", params=query)
    return tuple(found[name] for name in ("predictions", "unknown", "feedback", "accuracy"))


def label_names(classifier):
    return {label["name"] for label in classifier.server.items(f"{classifier.path}/labels")}


def test_feedback_counts_once_at_once_and_a_misspelt_label_makes_none(server, taught):
    ring, box, cross = taught.predict(shapes(1))
    assert taught.predict(shapes(1), record=False)[0]["id"] is None
    assert [tell(taught, answer, "ring").json()["was_right"] for answer in (ring, ring, box)] == [True, True, False]
    assert figures(taught) == (3, 0, 2, 0.5)
    assert_problem(tell(taught, cross, "crosss"), 422, "Did you mean 'cross'")
    assert_problem(tell(taught, {"id": "0" * 24}, "ring"), 404, "30 days")
    assert (label_names(taught), figures(taught)) == ({"ring", "box", "cross"}, (3, 0, 2, 0.5))

    server.call("PATCH", label_path(taught, "cross"), json={"name": "box"})
    assert tell(taught, cross, "box").json()["was_right"]
    assert tell(taught, ring, "star", create=True).is_success
    server.call("DELETE", f"{taught.path}/samples", params={"label": "ring"})
    assert (label_names(taught), figures(taught)) == ({"box", "star"}, (3, 0, 3, 0.3333))
    logged = server.items(f"{taught.path}/predictions")
    assert [(own["label"], own["feedback"]) for own in logged] == [
        ("box", "box"),
        ("box", "(deleted)"),
        ("(deleted)", "star"),
    ]
    server.call("DELETE", label_path(taught, "star"))
    assert label_names(taught) == {"box"}


def test_feedback_labels_a_capture_but_lets_no_teaching_key_relabel(server, taught):
    till, new = key_headers(server, "teach"), shapes(1, start=50)[:1]
    [answer], [known] = taught.predict(new, capture=True), taught.predict(shapes(1)[:1], capture=True)
    for label in ("box", "ring"):
        assert tell(taught, answer, label, till).json()["sample_id"] == answer["sample_id"]
    assert_known(taught, [answer["sample_id"]], new)
    for label in ("ring", "box"):
        tell(taught, known, label, till)
    assert_known(taught, [known["sample_id"]], shapes(1)[:1])


def test_a_rule_captures_the_unknown_and_the_unsure(server):
    classifier, asked = server.create(**SMALL), tinted(3, start=50) + dots(["white"], 3)
    classifier.teach(tinted(8))
    plain = classifier.settled(asked)
    assert not any(answer["sample_id"] for answer in plain)
    bar = sorted(answer["confidence"] for answer in plain)[6]
    server.call("PATCH", classifier.path, json={"capture_below": bar})
    assert not any(answer["sample_id"] for answer in classifier.predict(asked, record=False))
    kept = [answer["sample_id"] is not None for answer in classifier.predict(asked)]
    assert kept == [answer["label"] is None or answer["confidence"] < bar for answer in plain]
    assert summary(classifier)["sample_count"] == 24 + sum(kept) == 30
    assert_problem(server.http.patch(f"/v1{classifier.path}", json={"keep_images": False}), 422, "capture_below")


def test_drift_shows_in_stats_and_metrics(server):
    def drift():
        return server.call("GET", f"{classifier.path}/stats")["drift"]

    classifier = server.create(**SMALL)
    classifier.teach(tinted(8))
    classifier.settled(tinted(110, start=50))
    assert wait_for(lambda: drift()["scores"]) and not drift()["detected"]
    classifier.predict(shapes(50, start=50))
    wait_for(lambda: drift()["detected"])
    assert f'nightschool_drift{{classifier="{classifier.name}"}} 1.0' in server.http.get("/metrics").text


START = hour_of(now()) - timedelta(days=3)
minutes = st.integers(0, 300).map(lambda minute: START + timedelta(minutes=minute))


def entry(moment, number):
    values = {"label_id": "a", "confidence": 1, "novelty": 0, "distance": 0, "brightness": 0, "template_count": 1}
    return values | {"id": f"{first_id_at(moment)}{number:010}", "version": number % 2, "is_unknown": number % 3 == 0}


@pytest.fixture
def logging(tmp_path):
    with in_process(tmp_path) as service:
        teach_in(service, shapes(1))
        with service.store.read() as connection:
            classifier_id = get_classifier(connection, "shapes").id
        yield service, classifier_id


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(minutes, min_size=1), minutes, minutes)
def test_sums_between_any_two_times_are_those_of_the_log(logging, times, first, second):
    (service, classifier_id), (after, before) = logging, sorted([first, second])
    rows = [entry(moment, number) for number, moment in enumerate(times)]
    with service.store.write() as connection:
        for table in (predictions, tallies):
            connection.execute(table.delete())
        for _ in range(2):  # as after a commit whose confirmation was lost
            append(connection, classifier_id, rows)
        sums = read_sums(connection, classifier_id, after, before)
    inside = [row for row, moment in zip(rows, times, strict=True) if after <= moment < before]
    for version in (0, 1):
        own = [counts for (_, number), counts in sums.items() if number == version]
        assert sum(counts["predictions"] for counts in own) == sum(row["version"] == version for row in inside)
    assert sum(counts["unknown"] for counts in sums.values()) == sum(row["is_unknown"] for row in inside)


def test_the_log_keeps_to_its_age_and_size_and_its_sums_outlast_it(logging):
    service, classifier_id = logging
    with service.store.write() as connection:
        append(connection, classifier_id, [entry(START + timedelta(hours=6 * number), number) for number in range(12)])
    for limits, left in (({"age": timedelta(days=2), "most": 100}, 7), ({"age": timedelta(days=9), "most": 3}, 3)):
        prune(service.store, **limits)
        with service.store.read() as connection:
            assert sorted(int(row.id[14:]) for row in connection.execute(predictions.select())) == [
                *range(12 - left, 12)
            ]
    found = stats(service, "shapes", None, None)
    assert found.predictions == sum(day.predictions for day in found.by_day) == 12
    assert [(own.version, own.predictions) for own in found.by_version] == [(0, 6), (1, 6)]


def test_each_prediction_is_logged_with_its_own_images_brightness(logging):
    service, _ = logging
    predict_in(service, [Sample("grey", saved(Image.new("L", (32, 32), level))) for level in (51, 204)])
    service.recorder.write()
    with service.store.read() as connection:
        logged = connection.execute(predictions.select().order_by(predictions.c.id)).all()
    assert [row.brightness for row in logged] == pytest.approx([0.2, 0.8])


def test_predictions_wait_out_an_outage(logging, monkeypatch):
    def fail():
        raise StoreUnavailable("The disk is full.")

    service, _ = logging
    predict_in(service, shapes(1))
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(service.store, "write", fail)
        service.recorder.write()
    service.recorder.write()
    assert stats(service, "shapes", None, None).predictions == 3


def test_a_key_has_a_name_and_shows_its_last_use(server):
    def listed():
        return next(key for key in server.items("/admin/keys") if key["id"] == made["id"])

    made = server.call("POST", "/admin/keys", json={"scope": "predict", "name": "Till 3", "neighbor_details": True})
    assert (listed()["name"], listed()["last_used_at"]) == ("Till 3", None)
    server.call("GET", "/key", headers={"Authorization": f"Bearer {made['key']}"})
    assert wait_for(lambda: listed()["last_used_at"]) > made["created_at"]
    assert server.call("PATCH", f"/admin/keys/{made['id']}", json={"name": "Till 4"})["neighbor_details"]
