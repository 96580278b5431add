"""Nights, the gate, versions and erasure, against a real server and worker."""

import json
from contextlib import closing
from datetime import timedelta

import pytest
import transformers

from app.operations.nights import NightRequest
from app.store.tables import now, schedules
from tests.checks import (
    QUICK,
    SMALL,
    assert_known,
    assert_problem,
    image_files,
    summary,
    wait_for,
    wait_until_training,
)
from tests.forks import forked
from tests.pictures import COLOURS, dots, letters, shapes, tinted

# Rebuilding an image of 16 px weighs a quarter of what it does at 32, so the other two losses shrink to match.
SMALL_WEIGHTS = {"kl_weight": 0.05, "contrastive_weight": 50}


def versions(classifier):
    return [
        version["number"] for version in classifier.server.call("GET", f"/admin{classifier.path}/versions")["items"]
    ]


def test_sleep_improves_a_pretrained_backbone_and_the_gate_stops_a_useless_night(server, shallow_dino):
    classifier, test = server.create(**shallow_dino | {"input_size": 28}), dots(COLOURS, 100, start=500)
    classifier.teach(dots(COLOURS, 200))
    before = classifier.accuracy(test)
    idle = classifier.night(options={"effort": 0.02, "learning_rate": 0, "details": False})
    assert (idle["state"], idle["version"], summary(classifier)["version"]) == ("rejected", 1, 0)
    night = classifier.night(options={"epochs": 8, "learning_rate": 1e-4, "blend": 1, "details": False})
    assert (night["state"], night["version"], night["progress"]) == ("promoted", 2, 1), night["reason"]
    assert night["report"]["device"] == "cpu"
    assert classifier.accuracy(test) > before + 10
    classifier.activate(1)
    assert classifier.predict(test[:1])[0]["version"] == 1


def test_swrl_learns_new_labels_on_a_pretrained_backbone_well_enough_for_the_gate(server, shallow_dino):
    """It matches by plain kNN, since the day's adapter would learn much of this and hide the night's part."""
    classifier = server.create(**shallow_dino | {"input_size": 28}, keep_images=False, k=1)
    old, test = letters("OX", 12), dots(COLOURS[:3], 50, start=500, each=2)
    classifier.teach(old)
    classifier.night(gate=False, options={"effort": 0.02, "ripple_steps": 5})
    assert summary(classifier)["images_held"] == 0
    classifier.teach(dots(COLOURS[:3], 100, each=2))
    before = classifier.accuracy(test)
    night = classifier.night(options={"epochs": 12, "top_learning_rate": 3e-4, "ripple_steps": 5})
    assert (night["state"], night["report"]["method"]) == ("promoted", "swrl"), night["reason"]
    assert classifier.accuracy(test) > before + 15
    assert classifier.guesses(old) == [sample.label for sample in old]


def test_pixels_learn_two_days_without_keeping_an_image(server):
    classifier, first, second = server.create(**SMALL, keep_images=False), letters("OXT", 30), letters("L", 30)
    ids = classifier.teach(first) + classifier.teach(letters("OXT", 20, start=100), labelled=False)
    options = SMALL_WEIGHTS | {"initial_steps": 500, "steps": 200}
    assert classifier.night(gate=False, options=options)["state"] == "promoted"
    assert summary(classifier)["images_held"] == 0
    wait_for(lambda: not image_files(server) & set(ids))  # files go after the commit
    assert_problem(server.http.get(f"/v1{classifier.path}/samples/{ids[0]}/image"), 404, "erased")

    absorbed = letters("T", 1, start=119)
    assert_problem(server.http.patch(f"/v1{classifier.path}/samples/{ids[-1]}", json={"label": "T"}), 409, "again")
    assert classifier.teach(absorbed) == ids[-1:]
    assert_known(classifier, ids[-1:], absorbed)
    server.call("DELETE", f"{classifier.path}/samples/{ids[-1]}")

    ids = classifier.teach(second)
    assert_known(classifier, ids, second)
    night = classifier.night(gate=False, options=options)
    assert night["report"]["training"]["dreamt_samples"] > 60
    assert night["report"]["training"]["dream_fidelity"] > 0.95
    assert classifier.accuracy(letters("OXTL", 25, start=500)) >= 95

    assert_problem(server.http.post(f"/v1/admin{classifier.path}/versions/0/activate"), 409, "120 samples")
    rebuild = server.http.post(f"/v1/admin{classifier.path}/nights", json={"from_scratch": True})
    assert_problem(rebuild, 409, "120 samples")
    classifier.activate(1)
    assert_known(classifier, ids, second)


@pytest.mark.parametrize("method", ["sleep", "swrl"])
def test_each_method_learns_new_labels_of_pixels_well_enough_for_the_gate(server, method):
    classifier, test = server.create(**SMALL), letters("EFHP", 25, start=500)
    classifier.teach(
        tinted(15, labels=["ring", "box"])
    )  # so unlike letters that the first night cannot help with those
    classifier.night(method=method, gate=False, options={"initial_steps": 50, "steps": 30})
    classifier.teach(letters("EFHP", 50))
    before, night = classifier.accuracy(test), classifier.night(method=method, options={"steps": 400})
    assert night["state"] == "promoted", night["reason"]
    assert classifier.accuracy(test) > before + 10


def test_the_gate_rejects_a_night_whose_dreams_lost_their_labels(server):
    classifier = server.create(**SMALL, keep_images=False)
    classifier.teach(shapes(15))
    classifier.night(**QUICK)
    classifier.teach(shapes(30, labels=["triangle", "ring"], start=50))
    night = classifier.night(options=QUICK["options"])
    assert (night["state"], summary(classifier)["images_held"]) == ("rejected", 60)
    assert "dreams of erased images" in night["reason"]


def test_without_old_images_sleep_leaves_the_backbone_alone_and_old_templates_stay_true(server, shallow_dino):
    classifier, first = server.create(**shallow_dino, keep_images=False), shapes(5)
    ids = classifier.teach(first)
    assert (
        classifier.night(method="sleep", gate=False, options={"effort": 0.1})["report"]["training"]["plastic_blocks"]
        > 0
    )
    classifier.teach(shapes(5, labels=["triangle"]))
    assert classifier.night(method="sleep", gate=False)["report"]["training"]["plastic_blocks"] == 0
    assert_known(classifier, ids, first)
    assert min(answer["neighbors"][0]["similarity"] for answer in classifier.predict(first)) > 0.98
    capture = server.http.post(f"/v1{classifier.path}/predict?capture=true", content=first[0].image)
    assert_problem(capture, 409, "keeps no images")


def test_the_papers_recipe_runs_and_a_seed_repeats_it(server):
    answers = []
    for seed in (1, 1, 2):
        classifier = server.create(**SMALL)
        classifier.teach(shapes(10, start=100), labelled=False)
        classifier.night(recipe="paper", seed=seed, **QUICK)
        classifier.teach(shapes(4))
        night = classifier.night(recipe="paper", seed=seed, **QUICK)
        assert (night["report"]["training"]["dreamt_samples"], night["report"]["options"]["contrastive"]) == (
            12,
            "margin",
        )
        answers.append(classifier.predict(shapes(1, start=50))[0]["neighbors"][0]["similarity"])
    assert answers[0] == answers[1] != answers[2]


@pytest.mark.parametrize(
    "model",
    [
        lambda: transformers.ViTModel(
            transformers.ViTConfig(hidden_size=32, num_hidden_layers=3, num_attention_heads=2, intermediate_size=64)
        ),
        lambda: transformers.ResNetModel(
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 32], depths=[1, 1, 1], layer_type="basic")
        ),
    ],
    ids=["vit", "resnet"],
)
def test_another_backbone_is_a_rebuild_while_the_old_version_serves(server, model, tmp_path):
    taught = server.create()
    taught.teach(shapes(12))
    model().save_pretrained(tmp_path)
    assert_problem(server.http.patch(f"/v1{taught.path}", json={"backbone": str(tmp_path)}), 422, "preprocessor_config")
    (tmp_path / "preprocessor_config.json").write_text("{")
    assert_problem(server.http.patch(f"/v1{taught.path}", json={"backbone": str(tmp_path)}), 422, "not a readable")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    assert server.call("PATCH", taught.path, json={"backbone": str(tmp_path), "input_size": 64})["backbone"] == "pixels"
    assert taught.predict(shapes(1))[0]["version"] == 0
    night = taught.finish_night(server.call("GET", f"/admin{taught.path}/nights")["items"][0]["id"])
    taught.activate(night["version"])
    assert summary(taught)["backbone"] == str(tmp_path)
    assert_known(taught, taught.teach(shapes(12)), shapes(12))


def test_from_scratch_forgets_deleted_samples(server):
    similarities = []
    for secret in ([], shapes(10, labels=["triangle"])):
        classifier = server.create(**SMALL)
        classifier.teach(shapes(10))
        secret_ids = classifier.teach(secret)
        classifier.night(**QUICK)
        for id in secret_ids:
            server.call("DELETE", f"{classifier.path}/samples/{id}")
        classifier.night(from_scratch=True, **QUICK)
        similarities.append([n["similarity"] for n in classifier.predict(shapes(1, start=50))[0]["neighbors"]])
    assert similarities[0] == similarities[1]


def test_too_little_evidence_is_skipped_with_advice(server, shallow_dino):
    classifier = server.create(**shallow_dino)
    classifier.teach(shapes(3, labels=["ring"]))
    assert "two labels" in classifier.night()["reason"]
    classifier.teach(shapes(3))
    night = classifier.night()
    assert (night["state"], night["version"]) == ("skipped", None)
    assert night["reason"].startswith("Add photos, and it can sleep: 15 more of ring.")


@pytest.mark.any_store
def test_one_night_at_a_time_and_cancelling_or_activating_stops_it(server, taught):
    taught.night(**QUICK)
    for stop in (lambda id: server.call("DELETE", f"/admin/nights/{id}"), lambda id: taught.activate(0)):
        night_id = taught.start_night(gate=False)
        assert_problem(server.http.post(f"/v1/admin{taught.path}/nights"), 409, night_id)
        wait_until_training(taught, night_id)
        stop(night_id)
        assert taught.finish_night(night_id)["state"] == "cancelled"
        assert_problem(server.http.delete(f"/v1/admin/nights/{night_id}"), 409, "already ended")
    assert taught.night(**QUICK)["version"] == 2


def test_a_time_budget_ends_training_early(server, taught):
    night = taught.night(gate=False, time_budget_seconds=0.2)
    assert night["report"]["training"]["steps"] < 100


@pytest.mark.any_store
def test_manual_promotion_waits_for_approval(server, taught):
    server.call("PATCH", taught.path, json={"promote": "manual"})
    night = taught.night(**QUICK)
    assert (night["state"], summary(taught)["version"]) == ("awaiting_approval", 0)
    taught.activate(night["version"])
    assert (taught.finish_night(night["id"])["state"], summary(taught)["version"]) == ("promoted", 1)


@pytest.mark.any_store
def test_old_versions_are_pruned(server, taught):
    for _ in range(7):
        taught.night(gate=False, options={"initial_steps": 1, "steps": 1})
    wait_for(lambda: versions(taught) == [7, 6, 5, 4, 3, 0])
    assert_problem(server.http.post(f"/v1/admin{taught.path}/versions/1/activate"), 404, "no version 1")


@pytest.mark.any_store
def test_templates_keep_to_their_budget_and_a_label_never_runs_out_of_them(server):
    classifier, rings = server.create(**SMALL), shapes(230, labels=["ring"])
    ids = classifier.teach(rings) + classifier.teach(shapes(5, labels=["box"]))
    assert classifier.night(**QUICK)["report"]["samples"]["templates"] == 205
    own = {answer["neighbors"][0]["sample_id"] for answer in classifier.predict(rings)} & set(ids[:230])
    assert len(own) == 200
    assert set(ids[180:230]) <= own
    for id in own:
        server.call("DELETE", f"{classifier.path}/samples/{id}")
    left = [(id, sample) for id, sample in zip(ids, rings, strict=False) if id not in own]
    assert_known(classifier, *zip(*left, strict=True))


@pytest.mark.parametrize(
    ("request_body", "words"),
    [
        ({"method": "nap"}, "method"),
        ({"options": {"step": 1}}, "options.step"),
        ({"options": {"steps": 0}}, "between"),
        ({"backbone": "/no/such/folder"}, "lacks"),
    ],
)
def test_a_bad_request_for_a_night_is_refused(server, request_body, words):
    assert_problem(server.http.post(f"/v1/admin{server.create().path}/nights", json=request_body), 422, words)


@pytest.mark.any_store
def test_a_missed_schedule_runs_once_and_does_not_undo_a_rollback():
    def miss_three_nights(day):
        server.kill()
        with closing(server.open_store()) as store, store.write() as connection:
            connection.execute(schedules.update().values(next_run=now() - timedelta(days=day)))
        server.start()

    def nights():
        return server.call("GET", f"/admin{classifier.path}/nights")["items"]

    with forked(NIGHTSCHOOL_BACKBONE="pixels") as server:
        classifier = server.create(**SMALL)
        classifier.teach(shapes(7), labelled=False)
        schedule = server.call(
            "PUT", f"/admin{classifier.path}/schedule", json={"cron": "0 3 29 2 *", "timezone": "Asia/Tokyo"}
        )
        assert schedule["next_run"].endswith("-02-28T18:00:00Z")
        miss_three_nights(3)
        assert classifier.finish_night(wait_for(nights)[0]["id"])["state"] == "promoted"
        classifier.activate(0)
        miss_three_nights(4)
        wait_for(lambda: len(nights()) == 2)
        assert "has changed since" in classifier.finish_night(nights()[0]["id"])["reason"]
        assert summary(classifier)["version"] == 0
        assert server.call("GET", f"/admin{classifier.path}/schedule") == schedule


def test_swrl_and_sleep_alternate_without_images_and_the_memory_follows_a_rollback(server, shallow_dino):
    classifier, quick = server.create(**shallow_dino, keep_images=False), {"gate": False, "options": {"effort": 0.2}}
    labels = ["ring", "box", "cross", "triangle"]
    rings, boxes, crosses, triangles = (tinted(5, labels=labels)[column :: len(labels)] for column in range(4))
    first = rings[:4] + boxes[:4]
    ids = classifier.teach(first)
    assert classifier.night(**quick)["report"]["method"] == "swrl"
    assert "Teach some more" in classifier.night(**quick)["reason"]
    classifier.teach(crosses[:4])
    assert classifier.night(method="sleep", gate=False, time_budget_seconds=2)["state"] == "promoted"
    classifier.teach(triangles[:4])
    night = classifier.night(**quick)
    assert (night["report"]["training"]["ripples"], summary(classifier)["images_held"]) == (16, 0)
    assert_known(classifier, ids, first)
    assert classifier.accuracy(tinted(10, start=50, labels=labels)) >= 85

    classifier.activate(2)
    classifier.teach(rings[4:])
    for id in ids[4:]:
        server.call("DELETE", f"{classifier.path}/samples/{id}")
    assert classifier.night(**quick)["report"]["training"]["ripples"] == 13


@pytest.mark.parametrize(("replay", "reason"), [(True, "may have forgotten old labels"), (False, "but it forgets")])
def test_the_gate_sees_forgetting_without_an_old_image(server, shallow_dino, replay, reason):
    classifier = server.create(**shallow_dino | {"input_size": 28}, keep_images=False)
    classifier.teach(shapes(80))
    classifier.night(from_scratch=True, options={"effort": 0.02, "ripple_steps": 5})
    assert summary(classifier)["images_held"] == 0
    classifier.teach(shapes(20, labels=["triangle"]))
    unprotected = {"anchoring": 0, "retention": 0, "ripples_in_drift": False, "top_learning_rate": 1e-2}
    night = classifier.night(options=unprotected | {"replay": replay, "effort": 0.5})
    assert night["report"]["training"]["replay"] == replay
    assert (night["state"], summary(classifier)["version"]) == ("rejected", 1)
    assert reason in night["reason"]
    assert classifier.accuracy(shapes(10, start=500)) >= 90


def test_swrl_on_pixels_leaves_dreams_that_sleep_can_use(server):
    classifier = server.create(**SMALL, keep_images=False)
    options = SMALL_WEIGHTS | {"initial_steps": 500, "steps": 200}
    classifier.teach(letters("OXT", 30))
    classifier.night(method="swrl", options=options)
    classifier.teach(letters("L", 30))
    night = classifier.night(method="swrl", options=options)
    assert {own["label"] for own in night["report"]["gate"]["labels"]} == set("OXTL")
    classifier.activate(night["version"])
    assert classifier.accuracy(letters("OXTL", 25, start=500)) >= 90
    assert classifier.night(gate=False, options={"steps": 1})["report"]["training"]["dream_fidelity"] > 0.9


def test_the_papers_recipe_turns_replay_off_and_an_option_overrides_it():
    def stages(**request):
        options = NightRequest(**request).method_options("facebook/dinov2-small", keep_images=False)
        return options.replay, options.preview, options.integration, options.retention

    assert stages() == (True, False, "none", 64)
    assert stages(recipe="paper") == (False, True, "learned", 0)
    assert stages(recipe="paper", options={"integration": "constant"}) == (False, True, "constant", 0)
