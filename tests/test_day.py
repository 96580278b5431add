"""Teaching, predicting and curating, against a real server."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from PIL import Image

from benchmarks.image_sets import Sample
from benchmarks.server import Classifier
from tests.checks import DINO, assert_known, assert_problem, image_files, label_path, nearest, summary
from tests.forks import forked
from tests.pictures import saved, shapes

pytestmark = pytest.mark.any_store


def post(classifier, route, **options):
    return classifier.server.http.post(f"/v1{classifier.path}/{route}", **options)


def test_a_few_samples_teach_the_pretrained_backbone_and_strangers_are_unknown(server):
    classifier = server.create(backbone="facebook/dinov2-small")
    classifier.teach(shapes(5))
    assert classifier.accuracy(shapes(10, start=100)) >= 90
    stranger = Sample("", saved(Image.effect_mandelbrot((200, 200), (-2, -1.5, 1, 1.5), 30).convert("P").rotate(20)))
    known, unknown = classifier.predict([*shapes(1, start=50, labels=["ring"]), stranger])
    assert known["label"] == "ring"
    assert (
        0.95 < 1 - known["novelty"] <= sum(candidate["confidence"] for candidate in known["candidates"]) + 1e-4 < 1.001
    )
    assert unknown["confidence"] < 0.1
    assert (unknown["label"], len(unknown["candidates"])) == (None, 3)


def test_the_three_bodies_store_the_same_thing(server):
    classifier = server.create()
    images = [sample.image for sample in shapes(1)]
    fields = {"label": " Café <b>/'x' ", "external_id": "sku-1", "metadata": json.dumps({"line": 2})}
    item = fields | {
        "image": "data:image/png;base64," + base64.encodebytes(images[2]).decode(),
        "metadata": {"line": 2},
    }
    for options in (
        {"content": images[0], "params": fields, "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"files": {"image": ("a.txt", images[1], "text/plain")}, "data": fields},
        {"json": {"images": [item]}},
    ):
        assert post(classifier, "samples", **options).status_code == 201
        neighbor = post(classifier, "predict", **options).json()["predictions"][0]["neighbors"][0]
        assert (neighbor["external_id"], neighbor["metadata"]) == ("sku-1", {"line": 2})
    stored = server.call("GET", f"{classifier.path}/samples", params={"external_id": "sku-1"})["items"]
    assert [sample["label"] for sample in stored] == ["Café <b>/'x'"] * 3
    assert [server.http.get(f"/v1{classifier.path}/samples/{s['id']}/image").content for s in stored] == images


def test_a_retry_is_a_duplicate_and_another_label_is_a_conflict(server):
    classifier, image = server.create(), shapes(1)[0].image

    def teach(**query):
        return post(classifier, "samples", content=image, params=query)

    first = teach().json()["samples"][0]
    [labelled] = teach(label="a").json()["samples"]
    label_id = label_path(classifier, "a").rpartition("/")[2]
    stored = {"id": first["id"], "label": "a", "label_id": label_id, "split": "train", "is_new": False}
    assert (first["is_new"], labelled) == (True, stored | {"duplicate": False})
    assert teach(label="a").json()["samples"] == [stored | {"duplicate": True}]
    assert_problem(teach(label="b"), 409, "on_conflict")
    assert teach(label="b").json()["conflicts"][0]["sample_id"] == first["id"]
    assert teach(label="b", on_conflict="skip").json()["samples"][0]["label"] == "a"
    assert teach(label="b", on_conflict="relabel").json()["samples"][0]["label"] == "b"
    assert nearest(classifier, shapes(1)[:1]) == [(first["id"], "b")]


def test_simultaneous_retries_store_each_image_once(server):
    classifier, before = server.create(), image_files(server)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(classifier.teach, [shapes(10)] * 6))
    assert all(reply == replies[0] for reply in replies)
    assert image_files(server) - before == set(replies[0])


def test_one_bad_file_stores_nothing_and_is_named(server):
    good, before = shapes(1)[0].image, image_files(server)
    files = [("image", ("good.png", good)), ("image", ("half.png", good[: len(good) // 2]))]
    existing = server.create()
    for classifier in (existing, Classifier(server, "never-made")):
        assert_problem(post(classifier, "samples", files=files, data={"label": "a"}), 422, "half.png")
    assert (summary(existing)["sample_count"], image_files(server)) == (0, before)
    assert_problem(server.http.get("/v1/classifiers/never-made"), 404, "never-made")


IMAGE = shapes(1)[0].image


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"content": b""}, 415, "empty"),
        ({"content": b"hello"}, 415, "not an image"),
        ({"content": b"{broken"}, 422, "JSON"),
        ({"json": {"images": []}}, 422, "no image"),
        ({"json": {"images": [{"image": "http://127.0.0.1/a.png"}]}}, 422, "base64"),
        ({"content": IMAGE, "params": {"label": " "}}, 422, "blank"),
        ({"content": IMAGE, "params": {"label": "a\0b"}}, 422, "control character"),
        ({"content": IMAGE, "params": {"label": "x" * 201}}, 413, "200"),
        ({"content": IMAGE, "params": {"metadata": "[1]"}}, 422, "object"),
        ({"content": IMAGE, "params": {"metadata": '{"a": NaN}'}}, 422, "finite"),
        ({"content": IMAGE, "params": {"metadata": '{"a": "\\ud800"}'}}, 422, "Unicode"),
        ({"files": [("image", IMAGE)] * 3, "data": {"label": ["a", "b"]}}, 422, "3 images but 2"),
        ({"files": {"file": IMAGE}}, 422, "'file'"),
        ({"files": [("image", IMAGE)] * 300}, 413, "256 images"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 422, "boundary"),
    ],
)
def test_bad_input_names_its_cause(server, options, status, words):
    assert_problem(post(server.create(), "samples", **options), status, words)


def test_predicting_needs_samples_and_known_labels(server, taught):
    assert_problem(post(server.create(), "predict", content=IMAGE), 409, "Teach it first")
    assert_problem(post(taught, "predict", content=IMAGE, params={"labels": "star"}), 422, "'star'")
    answer = taught.predict(shapes(1)[:1], labels=["box", "cross"], top_k=9)[0]
    assert {candidate["label"] for candidate in answer["candidates"]} == {"box", "cross"}
    assert sum(candidate["confidence"] for candidate in answer["candidates"]) == pytest.approx(1, abs=1e-4)
    assert "ring" not in {neighbor["label"] for neighbor in answer["neighbors"]}


def test_relabelling_merging_and_deleting_count_in_the_next_answer(server):
    classifier, samples = server.create(**DINO), shapes(3)
    ids = classifier.teach(samples)
    server.call("PATCH", f"{classifier.path}/samples/{ids[0]}", json={"label": 7})
    assert classifier.predict(samples[:1])[0]["label"] == "7"
    server.call("DELETE", f"{classifier.path}/samples/{ids[0]}")
    assert "7" not in [candidate["label"] for candidate in classifier.predict(samples[:1])[0]["candidates"]]
    assert ids[0] not in image_files(server)

    labels = {label["name"]: label["id"] for label in server.call("GET", f"{classifier.path}/labels")["items"]}
    assert list(labels) == ["ring", "box", "cross"]
    merged = server.call("PATCH", f"{classifier.path}/labels/{labels['box']}", json={"name": "ring"})
    assert merged == {
        "id": labels["ring"],
        "name": "ring",
        "sample_count": 5,
        "test_count": 0,
        "strictness": None,
        "archived": False,
    }
    server.call("PATCH", f"{classifier.path}/labels/{labels['ring']}", json={"name": "closed"})
    assert nearest(classifier, samples[1:2]) == [(ids[1], "closed")]
    server.call("DELETE", f"{classifier.path}/labels/{labels['cross']}")
    assert [candidate["label"] for candidate in classifier.predict(samples[2:3])[0]["candidates"]] == ["closed"]


def test_lists_come_in_pages(server):
    classifier = server.create()
    ids, seen, query = classifier.teach(shapes(5)), [], {"limit": 2, "label": "ring"}
    while True:
        page = server.call("GET", f"{classifier.path}/samples", params=query)
        seen += [sample["id"] for sample in page["items"]]
        if page["next"] is None:
            break
        query["cursor"] = page["next"]
    assert seen == ids[::3]


def test_an_admin_creates_a_classifier_by_teaching_and_deletes_it_whole(server):
    classifier = Classifier(server, "made-by-teaching")
    ids = classifier.teach(shapes(1))
    assert_known(classifier, ids, shapes(1))
    assert server.call("GET", f"/admin{classifier.path}/schedule")["cron"] == "0 3 * * *"
    assert_problem(server.http.post("/v1/classifiers", json={"name": classifier.name}), 409, "exists")
    assert_problem(server.http.post("/v1/classifiers", json={"name": "../up"}), 422, "cannot name")
    server.call("DELETE", classifier.path)
    assert not image_files(server) & set(ids)
    server.call("POST", "/classifiers", content=json.dumps({"name": classifier.name}), headers={"content-type": "x/y"})
    assert_problem(post(classifier, "predict", content=IMAGE), 409, "Teach it first")


def test_limits_and_the_cap_on_captures():
    limits = {"MAX_REQUEST_MEGABYTES": "0.5", "MAX_IMAGE_MEGABYTES": "0.1", "MAX_IMAGE_MEGAPIXELS": "1"}
    settings = limits | {"MAX_CAPTURES": "2", "BACKBONE": "pixels"}
    with forked("--no-worker", **{f"NIGHTSCHOOL_{name}": value for name, value in settings.items()}) as server:
        classifier = server.create()
        assert_problem(post(classifier, "samples", content=bytes(200_000)), 413, "0.1 MB")
        assert_problem(post(classifier, "samples", content=saved(Image.new("1", (1001, 1000)))), 413, "megapixels")
        assert_problem(post(classifier, "samples", content=bytes(500_001)), 413, "0.5 MB")
        assert_problem(post(classifier, "samples", content=iter([bytes(100_001)] * 5)), 413, "0.5 MB")
        assert_problem(server.http.post("/v1/classifiers", content=iter([bytes(500_001)] * 2)), 413, "1 MB")

        kept = classifier.teach(shapes(1)) + classifier.teach(shapes(1, start=1), labelled=False)
        assert classifier.predict(shapes(1, start=2))[0]["sample_id"] is None
        captured = [classifier.predict([sample], capture=True)[0]["sample_id"] for sample in shapes(1, start=3)[:2]]
        server.call("PATCH", f"{classifier.path}/samples/{captured[0]}", json={"label": "ring"})
        later = [classifier.predict([sample], capture=True)[0]["sample_id"] for sample in shapes(1, start=4)]
        assert image_files(server) == {*kept, captured[0], *later[1:]}
        with pytest.raises(httpx.HTTPStatusError):
            server.http.get(f"/v1{classifier.path}/samples/{later[0]}").raise_for_status()
