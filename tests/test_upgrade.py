"""A data folder that 0.3.0 wrote under Python 3.11 and torch 2.13, with its faults in it.

Its classifiers have slept on a tiny DINOv2 of random weights:

- `slept` had a label that was emptied afterwards, and has a sample whose metadata is 300 levels deep.
- `private` keeps no images, and lost the templates of 5 samples that were past the budget.
- `ungated` slept without the gate, after the file of its first sample had gone missing.

The folder `lost` holds the images of those 5 and that one. Its one key names `slept` and a classifier that was deleted.
"""

import json
import shutil
from dataclasses import asdict, replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter
from safetensors.torch import load_file

from app.operations.classifiers import summarise
from app.operations.insight import insight
from app.operations.keys import list_keys
from app.operations.nights import list_nights
from app.operations.samples import Filter, list_samples
from app.operations.teach import teach
from app.operations.versions import activate
from app.store.queries import Paging
from app.store.scrubbing import scrub
from benchmarks.image_sets import Sample
from tests.checks import in_process, is_on_disk, night_in, predict_in, submitted, teach_in
from tests.pictures import letters, saved, shapes, tinted

RELEASE = Path(__file__).parent / "released/slept/0.3.0.zip"


@pytest.fixture
def service(tmp_path):
    shutil.unpack_archive(RELEASE, tmp_path)
    assert is_on_disk(tmp_path, "Emptied label")
    with in_process(tmp_path) as service:
        yield service


def teach_lost_images(service, name):
    files = sorted((service.settings.data_dir / "lost" / name).iterdir())
    pictures = submitted(service, [Sample("O", file.read_bytes()) for file in files])
    taught = teach(service, name, pictures, on_conflict="error", may_create=False)
    assert [(sample.id, sample.duplicate) for sample in taught] == [(file.stem, False) for file in files]


def test_a_slept_pretrained_version_answers_as_it_did_and_can_be_rolled_back_from(service, tmp_path):
    """Another CPU rounds otherwise, which may move a close call."""
    asked, before = letters("OXT", 4, start=50), json.loads((tmp_path / "answers.json").read_text())
    for number in (0, 1):
        activate(service, "slept", number)
    for answer, then in zip(map(asdict, predict_in(service, asked, "slept")), before, strict=True):
        assert answer["neighbors"][0]["sample_id"] in [neighbor["sample_id"] for neighbor in then["neighbors"][:3]]
        assert answer["confidence"] == pytest.approx(then["confidence"], abs=0.2)
        assert answer["label"] == then["label"] or then["confidence"] < 0.8


def test_what_outlived_its_deletion_goes_and_deep_metadata_can_be_read(service, tmp_path):
    scrub(service.store)
    assert not is_on_disk(tmp_path / "nightschool.db", "Emptied label")
    [night] = list_nights(service.store, "slept", Paging())[0].items
    assert [entry["label"] for entry in night["report"]["gate"]["labels"]] == ["O", "X", "T", "(deleted)"]
    assert [key.classifiers for key in list_keys(service.store, Paging()).items] == [["slept"]]
    metadata = list_samples(service.store, "slept", Filter(), Paging()).items[-1]["metadata"]
    assert TypeAdapter(dict).dump_json(metadata).count(b"{") == 300


def test_samples_that_lost_their_use_are_repaired_by_teaching_them_again(service):
    assert insight(service, "private", suspect_count=0).examined == 230
    teach_lost_images(service, "private")
    assert insight(service, "private", suspect_count=0).examined == 235


def test_a_blank_template_is_dropped_and_nights_are_no_longer_skipped(service):
    assert insight(service, "ungated", suspect_count=0).examined == 29
    teach_lost_images(service, "ungated")
    teach_in(
        service, [picture._replace(label="OX"[index % 2]) for index, picture in enumerate(shapes(3))], "ungated"
    )  # too few to judge by on their own
    night = night_in(service, "ungated", options={"effort": 0.02})
    assert night["state"] in ("promoted", "rejected"), night["reason"]


def test_a_stored_version_goes_on_decoding_as_it_was_trained_until_a_night_replaces_it(service):
    def answer_two_thermal_frames():
        frames = [
            Sample(
                picture.label,
                saved(Image.fromarray(51_300 + np.asarray(Image.open(BytesIO(picture.image)), np.uint16) // 4)),
            )
            for picture in letters("OX", 1)
        ]
        return predict_in(service, frames, "slept")

    flat = answer_two_thermal_frames()
    assert flat[0] == replace(flat[1], id=flat[0].id)
    night_in(service, "slept", gate=False, options={"effort": 0.02})
    visible = answer_two_thermal_frames()
    assert visible[0].neighbors != visible[1].neighbors


def test_a_classifier_moves_to_the_latest_features_only_if_it_holds_its_images(service):
    def has_listed_pooling(name):
        teach_in(service, shapes(3), name)
        assert night_in(service, name, gate=False, options={"effort": 0.05})["state"] == "promoted"
        return "pooling" in service.registry.get(summarise(service.store, name)).encoder.files.description

    assert (has_listed_pooling("slept"), has_listed_pooling("private")) == (True, False)


def test_the_ripples_that_a_released_swrl_night_stored_are_used_and_stored_anew(tmp_path):
    """Its one classifier keeps no images, and has slept on 12 rings and 12 boxes."""
    shutil.unpack_archive(RELEASE.with_name("0.3.0-swrl.zip"), tmp_path)
    name, labels = "aaf5fca47599", ["ring", "box", "cross"]
    with in_process(tmp_path) as service:
        [stored] = (load_file(path) for path in tmp_path.glob("classifiers/*/versions/*/memory.safetensors"))
        teach_in(service, tinted(12, labels=labels)[2::3], name)
        night = night_in(service, name, gate=False, options={"effort": 0.2, "ripple_steps": 2})
        assert (night["state"], night["report"]["training"]["replay"]) == ("promoted", False)
        memory = service.registry.get(summarise(service.store, name)).encoder.files.load_memory()
        asked = tinted(10, start=50, labels=labels)
        assert [answer.candidates[0].label for answer in predict_in(service, asked, name)] == labels * 10
    old_tokens, words = stored["ripples"][:, 1:].flatten(0, 1), memory["means"]
    assert set(stored["keys"].tolist()) < set(memory["keys"].tolist())
    assert (old_tokens[:, None] == words).all(dim=2).any(dim=1).all()
