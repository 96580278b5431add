"""The client commands, against a real server."""

import json
import zipfile

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from benchmarks.server import Classifier
from tests.checks import QUICK, SMALL
from tests.forks import forked
from tests.loopback import answering
from tests.pictures import COLOURS, dots, shapes, tinted


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0, **environment):
        env = {
            "NIGHTSCHOOL_URL": str(server.http.base_url),
            "NIGHTSCHOOL_KEY": server.environment["NIGHTSCHOOL_ADMIN_KEY"],
        }
        result = CliRunner().invoke(cli, list(map(str, arguments)), env=env | environment, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def write_folders(root, samples):
    for number, sample in enumerate(samples):
        (root / sample.label).mkdir(parents=True, exist_ok=True)
        (root / sample.label / f"{number}.png").write_bytes(sample.image)
    return root


def test_teaching_a_folder_passes_over_litter_reports_bad_files_and_resumes(run, server, tmp_path):
    name, folder = server.create().name, write_folders(tmp_path / "photos", shapes(15))
    for litter in (".DS_Store", "ring/Thumbs.db", "ring/._1.png"):
        (folder / litter).write_bytes(b"x")
    for bad, data in {
        "box/cut.png": shapes(1)[0].image[:99],
        "box/twice.png": shapes(1)[0].image,
        "loose.png": b"x",
    }.items():
        (folder / bad).write_bytes(data)
    first = run("teach", name, folder, "--json", code=3)
    assert (first["taught"], first["known"], len(first["failed"])) == (45, 0, 3)
    errors = " ".join(f"{fault['file']} {fault['error']}" for fault in first["failed"])
    assert all(words in errors for words in ("cut.png It is truncated", "loose.png It has no label", "--relabel"))
    write_folders(folder, shapes(16))
    assert "Taught 3 images in 3 labels; 45 known, 3 failed" in run("teach", name, folder, code=3)


def test_predicting_and_evaluating(run, server, tmp_path):
    name, samples = server.create().name, shapes(2)
    folder = write_folders(tmp_path / "photos", samples)
    run("teach", name, "--label", "[bold]ring", *folder.glob("ring/*"))
    run("teach", name, "--label", "box", folder / "box")
    assert "[bold]ring" in run("predict", name, folder / "ring/0.png")
    assert [answer["label"] for answer in run("predict", name, folder / "box", "--json")["predictions"]] == ["box"] * 2
    run("rename", name, "[bold]ring", "ring")
    result = run("evaluate", name, folder, "--json")
    assert (result["accuracy"], result["like_taught"]) == (4 / 6, 4)
    assert {own["label"]: own["accuracy"] for own in result["labels"]} == {"ring": 1, "box": 1, "cross": 0}
    assert {own["label"] for own in result["confusions"]} == {"cross"}
    assert "Accuracy 66.7%" in run("evaluate", name, folder)
    assert "add samples" in run("insight", name)
    assert name in run("classifiers")


def test_errors_name_their_cause_once(run, server, taught, tmp_path):
    folder = write_folders(tmp_path / "photos", shapes(2))
    assert "--label" in run("teach", taught.name, folder / "ring", code=1)
    assert run("teach", "bad name", folder, code=1).count("cannot name") == 1
    assert run("predict", taught.name, folder, "--label", "star", code=1).count("'star'") == 1
    assert "no classifier" in run("predict", "absent", folder, code=1)
    assert "key" in run("classifiers", code=1, NIGHTSCHOOL_KEY="wrong")


def test_commands_find_a_made_key_from_any_folder_but_keep_it_on_this_machine(run, tmp_path):
    home = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    with forked("--no-worker", NIGHTSCHOOL_ADMIN_KEY="", NIGHTSCHOOL_BACKBONE="pixels", **home) as own:
        keyless = home | {"NIGHTSCHOOL_KEY": "", "NIGHTSCHOOL_URL": str(own.http.base_url)}
        assert run("classifiers", "--json", **keyless) == []
        elsewhere = {"NIGHTSCHOOL_URL": f"http://127.0.0.2:{own.port}", "NIGHTSCHOOL_DATA_DIR": str(own.data_dir)}
        assert "no valid key" in run("classifiers", code=1, **keyless | elsewhere)


def test_an_export_teaches_the_same_labels_back_as_folders_a_zip_or_its_table(run, server, tmp_path):
    labels = [
        "../up",
        "a/b",
        "a_b",
        "A",
        "a",
        "CON",
        "=1+1",
        "'=x",
        ".hidden",
        "猫" * 200,
        'say "hi", <b>',
        "Thumbs.db",
    ]
    source, samples = server.create(), shapes(5)
    source.teach([sample._replace(label=label) for sample, label in zip(samples, labels, strict=False)])
    query = {"external_id": "@sku", "metadata": '{"a": "é"}'}
    server.call("POST", f"{source.path}/samples", content=samples[-1].image, params=query)
    server.call("POST", f"{source.path}/samples", content=samples[-1].image, params={"external_id": " second "})
    folder = tmp_path / "out/export"
    assert run("export", source.name, folder, "--json") == {"exported": 13, "without_image": 0}
    assert [path.name for path in folder.parent.iterdir()] == ["export"]
    assert ",'=1+1," in (folder / "nightschool.csv").read_text()
    assert "not empty" in run("export", source.name, folder, code=1)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder.parent))
        archive.writestr("__MACOSX/export/._a", "x")

    def contents(classifier, fields):
        listed = server.call("GET", f"{classifier.path}/samples")["items"]
        return {
            server.http.get(f"/v1{classifier.path}/samples/{s['id']}/image").content: [s[f] for f in fields]
            for s in listed
        }

    everything = ["label", "external_id", "metadata", "also_sent_as"]
    for path, fields in ((folder, ["label"]), ("all.zip", ["label"]), (folder / "nightschool.csv", everything)):
        copy = server.create()
        run("teach", copy.name, path, "--unlabelled")
        assert contents(copy, fields) == contents(source, fields)


def test_nights_versions_and_rollback(run, server):
    taught = server.create(**SMALL)
    taught.teach(tinted(12))  # so that the rebuild passes the gate, however few steps fit in its time
    assert "Skipped" in run("sleep", server.create().name, code=3)
    taught.start_night(**QUICK)
    assert "Promoted, version 1" in run("sleep", taught.name)
    assert run("sleep", taught.name, "--from-scratch", "--minutes", "0.01", "--json")["version"] == 2
    assert [run("rollback", taught.name, "--json")["number"] for _ in range(2)] == [1, 0]
    assert "No version" in run("rollback", taught.name, code=1)
    run("rollback", taught.name, 2)
    assert [version["active"] for version in run("versions", taught.name, "--json")] == [True, False, False]
    assert "active" in run("versions", taught.name)


def test_schedules_and_keys(run, server):
    name = server.create().name
    assert "only when asked" in run("schedule", name)
    run("schedule", name, "30 2 * * 1", "--timezone", "Asia/Tokyo")
    assert "30 2 * * 1 in Asia/Tokyo, by swrl" in run("schedule", name, "--method", "swrl")
    assert run("schedule", name, "--off", "--json") is None
    assert "no classifier" in run("schedule", "absent", code=1)
    made = run("keys", "create", "curate", "--classifier", name, "--json")
    assert [own["name"] for own in run("classifiers", "--json", NIGHTSCHOOL_KEY=made["key"])] == [name]
    assert made["id"] in run("keys", "list")
    run("keys", "revoke", made["id"])
    assert "revoked" in run("classifiers", code=1, NIGHTSCHOOL_KEY=made["key"])


def test_the_demo_lives_a_day_and_a_night_and_tidies_up(run, server, monkeypatch):
    monkeypatch.setattr("nightschool.cli.demo.TRAINING_SECONDS", 1)
    monkeypatch.setattr("nightschool.cli.demo.INPUT_SIZE", 16)
    result = run("demo", "--json")
    assert result["night"]["report"]["samples"]["new"] == 150
    assert server.http.get(f"/v1{Classifier(server, result['classifier']).path}").status_code == 404


def test_testing_thresholds_and_export_of_test_samples(run, server, tmp_path):
    name, copy = server.create(**SMALL).name, server.create(**SMALL).name
    run("teach", name, write_folders(tmp_path / "photos", dots(COLOURS[:3], 8, each=60)))
    tests = write_folders(tmp_path / "tests", dots(COLOURS[:3], 15, start=50, each=60))
    assert "45 are test samples" in run("teach", name, tests, "--split", "test")
    stored, sent = run("evaluate", name, "--json"), run("evaluate", name, tests, "--version", 0, "--json")
    assert (stored["count"], stored["accuracy"]) == (45, pytest.approx(sent["accuracy"], abs=1e-4))
    assert "on 45 images" in run("evaluate", name)
    assert run("stats", name, "--json")["predictions"] == 0
    assert "not clearly unlike" in run("compare", name, 0)
    assert "too few" in run("threshold", name, "--most-wrong", "1%", code=3)
    assert "per cent sign" in run("threshold", name, "--most-wrong", "1", code=2)
    found = run("threshold", name, "--catch", "60%", "--label", "red", "--apply", "--json")
    assert run("configure", name, "--json")["strictness"] == found["strictness"] != 0.5

    run("export", name, tmp_path / "out")
    assert run("teach", copy, tmp_path / "out", "--json")["taught"] == 24 + 45
    assert run("teach", copy, tmp_path / "out/nightschool.csv", "--json")["known"] == 24 + 45
    assert run("evaluate", copy, "--json")["count"] == 45


def test_feedback_stats_rules_webhooks_and_forgetting(run, server, taught, tmp_path):
    name, folder = taught.name, write_folders(tmp_path / "new", shapes(1, start=50)[:1])
    run("configure", name, "--capture-below", 1)
    [answer] = run("predict", name, folder, "--json")["predictions"]
    assert answer["sample_id"] in run("feedback", name, answer["id"], "box")
    assert "Of the 1 with feedback" in run("stats", name, "--after", "2000-01-01")
    assert run("configure", name, "--no-capture", "--json")["capture_below"] is None
    assert run("archive", name, "box", "--json")["archived"]
    assert "no version that learnt" in run("forget", name, "--id", answer["sample_id"])
    assert "nothing was forgotten" in run("forget", name, "--id", answer["sample_id"], code=1)
    assert "active" in run("delete-version", name, 0, code=1)
    run("keys", "create", "predict", "--name", "[Till 3]")
    assert "[Till 3]" in run("keys", "list")

    with answering(lambda request: request.reply(500)) as url:
        webhook_id = run("webhooks", "create", url, "--event", "night.failed", "--classifier", name, "--json")["id"]
        assert "500" in run("webhooks", "trial", webhook_id, code=1)
    assert "webhook.trial" in run("webhooks", "deliveries", webhook_id)
    assert url in run("webhooks", "list")
    run("webhooks", "delete", webhook_id)


def test_a_dry_run_says_what_it_found_and_needs_no_server(run, tmp_path):
    for split, count in {"train": 3, "valid": 1, "test": 2}.items():
        write_folders(tmp_path / "set" / split, shapes(count))
    found = run("teach", "any", "set", "--dry-run", "--json", NIGHTSCHOOL_URL="nowhere")
    assert (found["format"], found["splits"]) == ("split folders", {"train": 12, "test": 6})
    assert found["labels"] == {"box": 6, "cross": 6, "ring": 6}


@pytest.mark.parametrize("with_tests", [False, True])
def test_an_export_keeps_the_splits_even_of_labels_that_are_named_like_them(run, server, with_tests):
    source, copy, names = server.create(), server.create(), {"ring": "train", "box": "test", "cross": "images"}
    samples = [sample._replace(label=names[sample.label]) for sample in shapes(2)]
    source.teach(samples[::2])
    source.teach(samples[1::2], split="test" if with_tests else "train")
    run("export", source.name, "out")
    run("teach", copy.name, "out")
    stored = [sorted((s["label"], s["split"]) for s in server.items(f"{own.path}/samples")) for own in (source, copy)]
    assert stored[0] == stored[1]
