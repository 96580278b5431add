"""Day settings, bulk changes, insight, the review queue and the ONNX file, against a real server."""

import io
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.image_sets import Sample
from tests.checks import DINO, QUICK, assert_known, assert_problem, image_files, summary
from tests.pictures import drawing, letters, saved, shapes, tinted

pytestmark = pytest.mark.any_store

NOISE = Sample("", saved(Image.frombytes("RGB", (224, 224), random.Random(0).randbytes(3 * 224**2))))


def label_path(classifier, name):
    labels = classifier.server.call("GET", f"{classifier.path}/labels")["items"]
    return f"{classifier.path}/labels/" + next(label["id"] for label in labels if label["name"] == name)


def test_strictness_moves_the_line_for_a_classifier_and_for_a_label(server):
    classifier, asked = server.create(**DINO), [*shapes(1, start=50, labels=["ring", "box"]), NOISE]
    classifier.teach(shapes(10))

    def labels():
        return [answer["label"] for answer in classifier.settled(asked)]

    assert labels() == ["ring", "box", None]
    server.call("PATCH", classifier.path, json={"strictness": 0})
    assert None not in labels()
    server.call("PATCH", label_path(classifier, "ring"), json={"strictness": 1})
    assert server.call("PATCH", label_path(classifier, "ring"), json={"name": "hoop"})["strictness"] == 1
    assert labels()[:2] == [None, "box"]
    server.call("PATCH", label_path(classifier, "hoop"), json={"strictness": None})
    assert labels()[:2] == ["hoop", "box"]
    assert_problem(server.http.patch(f"/v1{classifier.path}", json={"strictness": 2}), 422, "strictness")


@pytest.mark.parametrize(("labels", "count"), [(["ring"], 1), (["ring"], 10), (["ring", "box", "cross"], 1)])
def test_unknown_works_with_one_label_or_one_sample(server, labels, count):
    classifier = server.create(backbone="facebook/dinov2-small")
    classifier.teach(shapes(count, labels=labels))
    answers = classifier.settled([*shapes(3, start=50, labels=["ring"]), NOISE])
    assert [answer["label"] for answer in answers] == ["ring", "ring", "ring", None]


def test_plain_knn_lets_the_nearest_templates_vote(server):
    classifier, rings = server.create(**DINO), shapes(6, labels=["ring"])
    classifier.teach([rings[0]._replace(label="odd"), *rings[1:], *shapes(3, labels=["cross"])])
    for k, winner in ((None, "odd"), (3, "ring"), (1, "odd")):
        assert server.call("PATCH", classifier.path, json={"k": k})["k"] == k
        assert classifier.predict(rings[:1])[0]["candidates"][0]["label"] == winner


def test_a_crop_hides_the_rest_of_the_image_and_follows_versions(server):
    def beside(left, right):
        image = Image.new("RGB", (128, 64))
        image.paste(drawing(left, 0))
        image.paste(drawing(right, 0), (64, 0))
        return Sample(f"{left} {right}", saved(image))

    classifier, asked = server.create(crop=[0, 0, 0.5, 1]), [beside("ring", "box")]
    classifier.teach([beside("ring", "cross"), beside("cross", "box")])
    assert classifier.predict(asked)[0]["neighbors"][0]["label"] == "ring cross"
    assert server.call("PATCH", classifier.path, json={"crop": [0.5, 0, 1, 1]})["crop"] == [0, 0, 0.5, 1]
    night_id = server.call("GET", f"/admin{classifier.path}/nights")["items"][0]["id"]
    assert classifier.finish_night(night_id)["state"] == "promoted"
    assert summary(classifier)["crop"] == [0.5, 0, 1, 1]
    assert classifier.predict(asked)[0]["neighbors"][0]["label"] == "cross box"
    classifier.activate(0)
    assert classifier.predict(asked)[0]["neighbors"][0]["label"] == "ring cross"
    assert_problem(server.http.patch(f"/v1{classifier.path}", json={"crop": [9, 9, 90, 90]}), 422, "from 0 to 1")


def test_filters_list_relabel_and_delete_in_bulk(server):
    classifier, samples = server.create(), shapes(2)
    path, ids = f"{classifier.path}/samples", []
    for number, sample in enumerate(samples):
        metadata = json.dumps({"line": number % 2, 'é"': str(number), "ok": number == 0})
        query = {"label": sample.label, "external_id": f"x{number}", "metadata": metadata}
        ids.append(server.call("POST", path, content=sample.image, params=query)["samples"][0]["id"])

    def listed(**query):
        return [ids.index(sample["id"]) for sample in server.call("GET", path, params=query)["items"]]

    assert listed(metadata='{"line": 1}') == [1, 3, 5]
    assert listed(metadata='{"line": 1}', label="ring") == listed(metadata=json.dumps({'é"': "3"})) == [3]
    assert (listed(metadata='{"line": true}'), listed(metadata='{"ok": true}'), listed(label="none")) == ([], [0], [])
    third = server.call("GET", f"{path}/{ids[2]}")["created_at"]
    assert (listed(before=third), listed(after=third)) == ([0, 1], [2, 3, 4, 5])

    for query, words in (
        ({}, "which samples"),
        ({"label": "box", "befor": third}, "'befor'"),
        ({"label": ["a", "b"]}, "twice"),
    ):
        assert_problem(server.http.delete(f"/v1{path}", params=query), 422, words)
    assert server.call("PATCH", path, params={"id": ids[:2]}, json={"label": "ring"}) == {"count": 1}
    assert_known(classifier, ids[1:2], [samples[1]._replace(label="ring")])
    assert server.call("DELETE", path, params={"label": "ring", "before": third}) == {"count": 2}
    assert server.call("DELETE", path, params={"external_id": "x5"}) == {"count": 1}
    assert (listed(), image_files(server) & set(ids)) == ([2, 3, 4], set(ids[2:5]))


def test_insight_finds_wrong_labels_confusions_thin_labels_and_twins(server):
    classifier = server.create(**DINO)
    assert server.call("GET", f"{classifier.path}/insight")["labels"] == []
    classifier.teach(shapes(15) + [s._replace(label="Ring") for s in shapes(1, start=70, labels=["triangle"])])
    wrong = classifier.teach([sample._replace(label="ring") for sample in shapes(2, start=50, labels=["cross"])])
    found = server.call("GET", f"{classifier.path}/insight")
    assert {(s["sample_id"], s["suggested_label"]) for s in found["suspects"][:2]} == {(id, "cross") for id in wrong}
    assert {"label": "ring", "answered": "cross", "count": 2} in found["confusions"]
    labels = {label["name"]: label for label in found["labels"]}
    assert [name for name, label in labels.items() if label["needs_samples"]] == ["Ring"]
    assert (labels["Ring"]["accuracy"], labels["ring"]["accuracy"]) == (None, pytest.approx(15 / 17, abs=0.07))
    assert found["twins"] == [{"label_id": labels["Ring"]["id"], "label": "Ring", "merge_into": "ring"}]


def test_the_review_queue_puts_doubt_first_skips_look_alikes_and_labels_in_bulk(server, shallow_dino):
    classifier = server.create(**shallow_dino)
    path = f"{classifier.path}/review"
    easy = classifier.teach(tinted(2, start=50), labelled=False)
    assert [item["suggested_label"] for item in server.call("GET", path)["items"]] == [None] * 6
    classifier.teach(
        tinted(8) + [s._replace(label=f"twin {n % 2}") for n, s in enumerate(shapes(16, labels=["triangle"]))]
    )
    burst = [Sample("", saved(drawing("triangle", 99), compress_level=level)) for level in (0, 1, 9)]
    hard = [answer["sample_id"] for answer in classifier.predict(burst, capture=True)]
    classifier.night(gate=False, options={"effort": 0.02})

    first = server.call("GET", path, params={"limit": 4})
    items = first["items"] + server.call("GET", path, params={"cursor": first["next"]})["items"]
    assert (first["waiting"], sorted(item["sample_id"] for item in items)) == (9, sorted(easy + hard))
    assert [item["sample_id"] in hard for item in items[:2]] == [True, False], items
    decisions = [{"sample_id": i["sample_id"], "label": i["suggested_label"]} for i in items if i["sample_id"] in easy]
    missing = {"samples": [*decisions, {"sample_id": "gone", "label": "a"}]}
    assert_problem(server.http.post(f"/v1{path}", json=missing), 404, "gone")
    assert server.call("POST", path, json={"samples": decisions}) == {"count": 6}
    assert_known(classifier, easy, tinted(2, start=50))
    assert server.call("GET", path)["waiting"] == 3


@pytest.mark.parametrize("settings", [DINO | {"crop": [0, 0.1, 0.9, 1]}, {"k": 3}, {}], ids=["dino", "knn", "pixels"])
def test_the_manuals_program_gives_the_servers_answers_from_the_onnx_file(server, settings, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python yet")
    classifier, asked = server.create(**settings), letters("OXé", 4, start=90)
    classifier.teach(letters("OX", 10))
    number = 0 if settings else classifier.night(**QUICK)["version"]
    classifier.teach(letters("é", 8))
    reply = server.http.get(f"/v1/admin{classifier.path}/versions/{number}/onnx")
    assert reply.is_success, server.log.read_text()[-5000:]
    (tmp_path / "model.onnx").write_bytes(reply.content)
    assert str(Path(__file__).parents[1]).encode() not in (tmp_path / "model.onnx").read_bytes()
    guide, program = Path(__file__).parents[1].joinpath("docs/guide.md").read_text(), {}
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], program)
    for sample, answer in zip(asked, classifier.settled(asked), strict=True):
        label, confidence = program["classify"](io.BytesIO(sample.image))
        assert (label, confidence) == (answer["label"], pytest.approx(answer["confidence"], abs=0.08))


def test_in_8_bits_the_file_is_far_smaller_and_answers_alike(server, shallow_dino):
    onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python yet")
    classifier = server.create(**shallow_dino)
    classifier.teach(letters("OXé", 8))
    path, asked = f"/v1/admin{classifier.path}/versions/0/onnx", letters("OXé", 5, start=90)
    served, small = classifier.settled(asked), server.http.get(path, params={"bits": 8}).content
    session = onnxruntime.InferenceSession(small)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["nightschool"])["labels"]
    for sample, answer in zip(asked, served, strict=True):
        pixels = Image.open(io.BytesIO(sample.image)).convert("RGB").resize((56, 56), Image.Resampling.BICUBIC)
        confidences, _ = session.run(None, {"image": np.asarray(pixels)})
        assert labels[confidences.argmax()] == answer["candidates"][0]["label"]
    assert len(small) < len(server.http.get(path).content) / 3  # with three blocks, the table of positions weighs more
    assert_problem(server.http.get(path, params={"bits": 4}), 422, "8 or 32")
