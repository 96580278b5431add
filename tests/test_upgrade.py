"""A data folder that 0.3.0 wrote under Python 3.11 and torch 2.13, with its faults in it.

Its classifiers have slept on a tiny DINOv2 of random weights:

- `slept` had a label that was emptied afterwards, and has a sample whose metadata is 300 levels deep.
- `private` keeps no images, and lost the templates of 5 samples that were past the budget.
- `ungated` slept without the gate, after the file of its first sample had gone missing.

Its one key names `slept` and a classifier that was deleted.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from app.operations.insight import insight
from app.operations.keys import list_keys
from app.operations.nights import list_nights
from app.operations.samples import Filter, list_samples
from app.operations.teach import teach
from app.operations.versions import activate
from app.store.queries import Paging
from app.store.scrubbing import scrub
from tests.checks import in_process, is_on_disk, night_in, predict_in, submitted
from tests.pictures import letters

RELEASE = Path(__file__).parent / "released/slept/0.3.0.zip"


@pytest.fixture
def service(tmp_path):
    shutil.unpack_archive(RELEASE, tmp_path)
    assert is_on_disk(tmp_path, "Emptied label")
    with in_process(tmp_path) as service:
        yield service


def count_repaired(service, name, pictures):
    taught = teach(service, name, submitted(service, pictures), on_conflict="error", may_create=False)
    return sum(not sample.duplicate for sample in taught)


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
    pictures = letters("O", 205) + letters("X", 30)
    assert insight(service, "private", suspect_count=0).examined == len(pictures) - 5
    assert count_repaired(service, "private", pictures) == 5
    assert insight(service, "private", suspect_count=0).examined == len(pictures)


def test_a_blank_template_is_dropped_and_nights_are_no_longer_skipped(service):
    assert insight(service, "ungated", suspect_count=0).examined == 29
    assert count_repaired(service, "ungated", letters("OX", 15)) == 1
    assert night_in(service, "ungated", options={"effort": 0.02})["report"]["gate"]["held_out_groups"] >= 6
