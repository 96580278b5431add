"""Changes that say what their user saw, and the other routes that the console rests on."""

import base64

import pytest

from tests.checks import QUICK, assert_problem, key_headers, label_path, summary
from tests.pictures import shapes, tinted

pytestmark = pytest.mark.any_store


def test_a_change_that_expects_another_state_does_nothing(server, taught):
    before, label, number = summary(taught), label_path(taught, "ring"), f"/admin{taught.path}/versions/0"
    for method, path, query, body in (
        ("DELETE", taught.path, {"expected_count": 35}, None),
        ("DELETE", label, {"expected_count": 4}, None),
        ("PATCH", label, {"expected_count": 4}, {"name": "box"}),
        ("PATCH", label, {"merge": False}, {"name": "box"}),
        ("DELETE", f"{taught.path}/samples", {"label": "ring", "expected_count": 13}, None),
        ("DELETE", f"{taught.path}/samples", {"label": "ring", "expected_count": 0, "forget": True}, None),
        ("PATCH", f"{taught.path}/samples", {"label": "ring", "expected_count": 1}, {"label": "box"}),
        ("POST", f"{number}/activate", {"expected_active": 3}, None),
    ):
        assert_problem(server.http.request(method, f"/v1{path}", params=query, json=body), 409, "Nothing was done")
    assert summary(taught) == before
    server.call("DELETE", label, params={"expected_count": 12})
    assert summary(taught)["sample_count"] == 24


def test_a_label_id_outlasts_a_rename_but_not_a_deletion(server, taught):
    path, (first, second, _) = f"{taught.path}/samples", shapes(1, start=50)
    query = {"label_id": (label := label_path(taught, "ring")).rpartition("/")[2]}
    server.call("PATCH", label, json={"name": "hoop"})
    [stored] = server.call("POST", path, params=query, content=first.image)["samples"]
    assert (stored["label"], stored["label_id"], stored["is_new"]) == ("hoop", query["label_id"], True)
    server.call("DELETE", label)
    assert_problem(server.http.post(f"/v1{path}", params=query, content=second.image), 409, "deleted, or merged")


def test_a_kept_label_is_no_suspect_until_it_changes(server):
    classifier = server.create()
    classifier.teach(tinted(8))
    [odd] = classifier.teach([tinted(1, start=50)[0]._replace(label="box")])

    def is_suspect_after(**decision):
        server.call("POST", f"{classifier.path}/review", json={"samples": [{"sample_id": odd, **decision}]})
        return odd in [own["sample_id"] for own in server.call("GET", f"{classifier.path}/insight")["suspects"]]

    steps = ({"label": "box"}, {"label": "box", "keep": True}, {"label": "cross", "expected_label": "box"})
    assert [is_suspect_after(**step) for step in steps] == [True, False, True]
    stale = {"samples": [{"sample_id": odd, "label": "ring", "expected_label": None}]}
    assert_problem(server.http.post(f"/v1{classifier.path}/review", json=stale), 409, "changed meanwhile")
    passed_over = server.call("POST", f"{classifier.path}/review", json=stale | {"skip_changed": True})
    assert passed_over == {"count": 0, "skipped": [odd]}


def test_readiness_says_what_the_night_would(server, shallow_dino):
    classifier = server.create(**shallow_dino)
    classifier.teach(tinted(15, labels=["ring"]))
    copies = [s._replace(image=s.image + bytes(extra)) for s in tinted(1, labels=["box"]) for extra in range(15)]
    classifier.teach(copies)
    found = server.call("GET", f"/admin{classifier.path}/readiness")
    assert found == {"can_sleep": False, "reason": classifier.night()["reason"]}


def test_a_report_names_its_mistakes_until_samples_are_forgotten(server, taught):
    ids = taught.teach([sample._replace(label="twin") for sample in shapes(12, start=50, labels=["ring"])])
    night = taught.night(options=QUICK["options"], from_scratch=True)
    gate = night["report"]["gate"]
    assert sum(label["count"] for label in gate["labels"]) == gate["held_out_groups"]
    assert gate["mistakes"]
    for mistake in gate["mistakes"]:
        stored = server.call("GET", f"{taught.path}/samples/{mistake['sample_id']}")
        assert (stored["label"], stored["held_out"]) == (mistake["label"], True)
    server.call("DELETE", f"{taught.path}/samples", params={"id": ids[0], "forget": True})
    assert "mistakes" not in server.call("GET", f"/admin/nights/{night['id']}")["report"]["gate"]
    server.call("DELETE", taught.path)


def test_a_listed_source_reads_nothing_on_the_servers_disk(server):
    def read(paths, table, **options):
        contents = {"t.csv": base64.b64encode(table.encode()).decode()}
        return server.http.post("/v1/console/source", json={"paths": paths, "contents": contents}, **options)

    found = read(["t.csv", "a.png"], f"path,label\na.png,x\n{server.log},y\nREADME.md,z\n").json()
    assert ([entry["path"] for entry in found["entries"]], len(found["missing"])) == (["a.png"], 2)
    assert_problem(read(["/a.png"], ""), 422, "inside a folder")
    assert_problem(read(["a.png"], "", headers=key_headers(server, "predict")), 403, "scope")
