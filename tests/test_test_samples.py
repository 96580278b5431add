"""Test samples, and what is worked out from them."""

from contextlib import closing

import pytest

from app.store.queries import active_version, get_classifier
from benchmarks.image_sets import Sample
from tests.checks import ONE_STEP, QUICK, SLOW, SMALL, assert_known, assert_problem, label_path, nearest, summary
from tests.pictures import dots, frames, shapes, tinted
from worker.night.snapshot import take_snapshot

TESTS = shapes(10, start=100)


@pytest.mark.any_store
def test_a_test_sample_never_answers_or_trains_and_evaluation_agrees_with_predictions(server, taught):
    ids = taught.teach(TESTS, split="test")
    assert (summary(taught)["sample_count"], summary(taught)["test_count"]) == (66, 30)
    assert [own["id"] for own in server.call("GET", f"{taught.path}/samples", params={"split": "test"})["items"]] == ids
    assert server.call("GET", f"{taught.path}/insight")["examined"] == 36
    night = taught.night(**QUICK)
    assert night["report"]["samples"]["trained"] == 36

    for number, when in ((0, "before"), (1, "after")):
        found, answers = taught.judged(number), taught.settled(TESTS, version=number)
        assert {answer["version"] for answer in answers} == {number}
        assert not {near["sample_id"] for answer in answers for near in answer["neighbors"]} & set(ids)
        guesses = [answer["candidates"][0]["label"] for answer in answers]
        wrong = {id for id, guess, test in zip(ids, guesses, TESTS, strict=True) if guess != test.label}
        assert 0 < len(wrong) < 30
        assert {mistake["sample_id"] for mistake in found["mistakes"]} == wrong
        assert found["accuracy"] == night["report"]["test"][when]["accuracy"] == round(1 - len(wrong) / 30, 4)
        assert found["interval"][0] < found["accuracy"] < found["interval"][1]
        assert found["unknown"] == sum(answer["label"] is None for answer in answers)
        [ring] = (own for own in found["labels"] if own["label"] == "ring")
        right = guesses[::3].count("ring")
        assert (ring["recall"], ring["precision"]) == pytest.approx(
            (right / 10, right / guesses.count("ring")), abs=1e-4
        )

    both = taught.judged(1, "comparison", other=0)
    before, after = ({own["sample_id"] for own in taught.judged(number)["mistakes"]} for number in (0, 1))
    assert (set(both["only_right"]), set(both["only_other_right"])) == (before - after, after - before)
    assert summary(taught)["version"] == 1


@pytest.mark.any_store
def test_a_curator_moves_samples_between_the_splits_and_a_sender_cannot_by_accident(server, taught):
    [moved], samples = taught.teach(sample := TESTS[:1]), f"{taught.path}/samples"
    assert server.call("PATCH", f"{samples}/{moved}", json={"split": "test"})["split"] == "test"
    assert nearest(taught, sample)[0][0] != moved
    assert taught.teach(sample) == [moved]
    assert taught.judged(0)["count"] == 1

    def send(**query):
        return server.http.post(f"/v1{samples}", content=sample[0].image, params=query)

    assert_problem(send(label="ring", split="train"), 409, "split test")
    assert_problem(send(split="test"), 422, "needs a label")
    assert_problem(send(label="ring", split="validation"), 422, "split")
    assert_problem(server.http.patch(f"/v1{samples}/{moved}", json={"label": None}), 409, "needs a label")
    assert_problem(server.http.patch(f"/v1{taught.path}", json={"keep_images": False}), 409, "test samples")
    assert (
        server.call("PATCH", samples, params={"split": "test"}, json={"split": "train", "label": "box"})["count"] == 1
    )
    assert_known(taught, [moved], [Sample("box", sample[0].image)])
    assert_problem(server.http.get(f"/v1/admin{taught.path}/versions/0/evaluation"), 409, "no test samples")


def test_a_classifier_that_keeps_no_images_refuses_test_samples(server):
    private = server.create(keep_images=False)
    with pytest.raises(RuntimeError, match="keeps no images"):
        private.teach(TESTS, split="test")
    assert summary(private)["sample_count"] == 0


def test_a_sample_that_a_night_has_read_is_counted_apart_and_leaves_later_nights(server, taught):
    [first, *_] = server.items(f"{taught.path}/samples")
    taught.night(**ONE_STEP)
    server.call("PATCH", f"{taught.path}/samples/{first['id']}", json={"split": "test"})
    assert taught.judged(1)["like_taught_ids"] == [first["id"]]
    with closing(server.open_store()) as store:
        with store.read() as connection:
            active = active_version(connection, get_classifier(connection, taught.name))
        snapshot = take_snapshot(store, active, budget=200, hold_out=True, rebuild=False)
    assert first["id"] not in snapshot.sample_ids + snapshot.unlabelled_ids


def test_frames_of_one_clip_are_one_sample_and_the_next_frame_is_no_test(server):
    classifier = server.create(**SMALL)
    classifier.teach([frame for clip in range(4) for frame in frames("ABCD"[clip], clip, range(12))])
    found = server.call("GET", f"{classifier.path}/insight")
    assert [(own["groups"], own["needs_samples"]) for own in found["labels"]] == [(1, True)] * 4
    assert found["accuracy"] is None and "test samples" in found["doubt"]

    following = classifier.teach([frames("ABCD"[clip], clip, [12])[0] for clip in range(4)], split="test")
    classifier.teach(frames("A", 50, range(10)) + frames("B", 51, range(10)), split="test")
    found = classifier.judged(0)
    assert (found["like_taught_ids"], found["without_like_taught"]["count"], found["groups"]) == (following, 20, 6)
    low, high = found["without_like_taught"]["interval"]
    assert high - low > 0.6


def test_insight_trusts_many_separate_samples_but_not_bursts(server):
    def doubt(samples):
        classifier = server.create(**SMALL)
        classifier.teach(samples)
        return server.call("GET", f"{classifier.path}/insight")["doubt"]

    assert doubt(separate := dots(["red", "lime", "blue"], 40, each=60)) is None
    assert "near-copies" in doubt(separate + frames("red", 0, range(12)))


def test_test_samples_of_defects_do_not_end_the_inspection_of_a_single_label(server, shallow_dino):
    line = server.create(**shallow_dino)
    line.teach(tinted(8, labels=["ring"]))
    before = line.settled(asked := shapes(1), record=False, explain=True)
    line.teach(asked, split="test")
    assert line.settled(asked, record=False, explain=True) == before
    assert {own["novelty"] for own in line.judged(0)["mistakes"]} == {answer["novelty"] for answer in before[1:]}


def test_an_archived_label_is_not_answered_and_comes_back_whole(server, taught):
    taught.teach(TESTS, split="test")
    before, box = taught.settled(shapes(3), record=False), label_path(taught, "box")
    assert server.call("PATCH", box, json={"archived": True})["sample_count"] == 22
    [late] = taught.teach(extra := shapes(1, start=300, labels=["box"]))
    for answer in taught.predict(shapes(3) + extra):
        assert "box" not in [own["label"] for own in answer["candidates"] + answer["neighbors"]]
    assert taught.judged(0)["count"] == 20
    assert [own["name"] for own in server.call("GET", f"{taught.path}/insight")["labels"]] == ["cross", "ring"]

    server.call("PATCH", box, json={"archived": False})
    assert_known(taught, [late], extra)
    server.call("DELETE", f"{taught.path}/samples/{late}")
    assert taught.settled(shapes(3), record=False) == before
    for name in ("ring", "box", "cross"):
        server.call("PATCH", label_path(taught, name), json={"archived": True})
    assert_problem(server.http.post(f"/v1{taught.path}/predict", content=extra[0].image), 409, "archived")


def test_a_night_that_draws_a_label_together_does_not_make_its_new_images_near_copies(server):
    classifier = server.create(**SMALL)
    classifier.teach(taught := shapes(12))
    classifier.night(**SLOW)
    assert all(answer["like_taught"] for answer in classifier.settled(taught))
    assert sum(answer["like_taught"] for answer in classifier.predict(TESTS)) < len(TESTS) / 3
