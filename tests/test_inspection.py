"""Inspecting parts by their patches, and heat maps."""

import io
import json
import random
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from app.learning.evidence.inspection import fit_bank
from app.learning.matching.patch_bank import SUMMARY_ROWS, summarise
from app.learning.matching.support import Member
from app.serving.inspector import BANK_SAMPLES, choose_for_bank
from app.store.tables import templates
from benchmarks.image_sets import Sample
from tests.checks import SMALL, assert_problem, nightschool, summary
from tests.pictures import saved

SIDE = 112  # 8 by 8 cells
SPOT_ROW, SPOT_COLUMN = 1, 6  # far from the centre, which the templates attend to
MARKS = ("red", "lime", "blue")
seeds = st.integers(0, 10_000)


def surfaces(count, seed, *, spread=0.3):
    """Each image's 64 patches are of 12 kinds that all images share."""
    kinds, generator = (
        torch.randn(12, 48, generator=torch.Generator().manual_seed(10**6)),
        torch.Generator().manual_seed(seed),
    )
    return kinds[torch.arange(64) % 12] + spread * torch.randn(count, 64, 48, generator=generator)


@settings(max_examples=15)
@given(seeds, st.sampled_from([5, 40]), st.sampled_from([0.02, 0.3]))
def test_three_odd_patches_make_a_defect_however_alike_the_good_parts_are(seed, count, spread):
    good, later = surfaces(count, seed, spread=spread), surfaces(40, seed + 1, spread=spread)
    bank, damaged = fit_bank([summarise(image) for image in good], good.flatten(1)), later.clone()
    damaged[:, 20:23] = torch.randn(40, 3, 48, generator=torch.Generator().manual_seed(seed))
    assert (bank.novelty(bank.distances(later)) > 0.5).float().mean() <= 0.1
    assert (bank.novelty(bank.distances(damaged)) > 0.5).all()
    assert set(bank.heat(bank.distances(damaged)).argmax(dim=1).tolist()) <= {20, 21, 22}


@given(seeds, st.sampled_from([1, 4, 64, 256]))
def test_what_is_stored_of_an_image_is_small_and_does_not_say_where_anything_lay(seed, cells):
    generator = torch.Generator().manual_seed(seed)
    patches = torch.randn(cells, 48, generator=generator)
    stored = summarise(patches)
    assert len(stored) <= min(SUMMARY_ROWS, max(1, cells // 4))
    assert torch.allclose(stored, summarise(patches[torch.randperm(cells, generator=generator)]), atol=1e-4)


def test_the_bank_levels_off_and_always_holds_the_sample_that_was_labelled_last():
    def member(number, change):
        facts = {"mu": np.zeros(1), "fresh": True, "trained": False, "has_image": True}
        return Member(sample_id=f"{number:05}", label_id="good", change=change, **facts)

    good = [member(number, number) for number in range(1, 20_000)]
    before, after = ({own.sample_id for own in choose_for_bank(own)} for own in (good, [member(0, 20_000), *good]))
    assert (len(after), after - before) == (BANK_SAMPLES, {"00000"})
    assert sum(sample_id < "10000" for sample_id in after) > BANK_SAMPLES / 4


def tiles(label, count, *, start=0, spot=None):
    """Grey stripes of any brightness, with a `spot` of that colour if given."""

    def tile(seed):
        chance = random.Random(seed)
        level = chance.randrange(100, 150)
        stripes = Image.frombytes("L", (28, 1), bytes(level + chance.randrange(30) for _ in range(28)))
        image = stripes.resize((SIDE, SIDE), Image.Resampling.BICUBIC).convert("RGB")
        if spot:
            left, top = 14 * SPOT_COLUMN, 14 * SPOT_ROW
            ImageDraw.Draw(image).ellipse((left - 2, top - 2, left + 16, top + 16), spot)
        return Sample(label, saved(image))

    return [tile(seed) for seed in range(start, start + count)]


def labels_of(classifier, samples):
    return [answer["label"] for answer in classifier.settled(samples)]


def is_hottest_at_the_spot(answer):
    heat = np.array(answer["heatmap"])
    assert 0 <= heat.min() <= heat.max() <= 1
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    cell = 8 / len(heat)
    return abs(row - SPOT_ROW // cell) <= 1 and abs(column - SPOT_COLUMN // cell) <= 1


def stored_patches(server, sample_ids):
    with closing(server.open_store()) as store, store.read() as connection:
        held = templates.c.sample_id.in_(sample_ids), templates.c.patches.is_not(None)
        return connection.scalar(sa.select(sa.func.count()).where(*held))


@pytest.fixture
def line(server, shallow_dino):
    return server.create(**shallow_dino | {"input_size": SIDE})


def assert_inspects(line, good_label="good"):
    assert labels_of(line, tiles("", 20, start=500)).count(good_label) >= 17
    assert good_label not in labels_of(line, tiles("", 10, start=500, spot="black"))


@pytest.mark.any_store
def test_good_parts_alone_find_a_defect_and_a_good_sample_counts_until_it_is_deleted(server, line):
    line.teach(tiles("good", 30))
    assert_inspects(line)
    spotted = tiles("", 6, start=600, spot="black")
    assert all(map(is_hottest_at_the_spot, line.predict(spotted, explain=True)))
    assert line.predict(spotted[:1])[0]["heatmap"] is None

    [allowed] = line.teach(tiles("good", 1, start=700, spot="black"))
    assert [answer["label"] for answer in line.predict(spotted)] == ["good"] * 6
    server.call("DELETE", f"{line.path}/samples/{allowed}")
    assert [answer["label"] for answer in line.predict(spotted)] == [None] * 6
    assert stored_patches(server, [allowed]) == 0

    [captured] = line.predict(spotted[:1], capture=True)
    [waiting] = server.call("GET", f"{line.path}/review")["items"]
    assert (waiting["suggested_label"], waiting["novelty"]) == (None, pytest.approx(captured["novelty"], abs=1e-3))


def test_the_normal_label_can_be_named_later_and_follows_a_renaming(server, line):
    ids = line.teach(tiles("good", 30) + tiles("stain", 8, start=100, spot="red"))
    assert stored_patches(server, ids) == 0
    assert_problem(server.http.patch(f"/v1{line.path}", json={"normal_label": " "}), 422, "label")
    assert server.call("PATCH", line.path, json={"normal_label": " good "})["normal_label"] == "good"
    assert_inspects(line)
    assert stored_patches(server, ids) == 30
    assert labels_of(line, tiles("", 10, start=500, spot="red")).count("stain") >= 8

    [good] = (label["id"] for label in server.items(f"{line.path}/labels") if label["name"] == "good")
    server.call("PATCH", f"{line.path}/labels/{good}", json={"name": "fine"})
    assert summary(line)["normal_label"] == "fine"
    assert_inspects(line, "fine")


def test_the_bank_follows_nights_and_a_rollback_after_the_images_are_erased(server, shallow_dino):
    line = server.create(**shallow_dino | {"input_size": SIDE}, keep_images=False)
    ids = line.teach(tiles("good", 30))
    line.teach(tiles("stain", 8, start=100, spot="red"))
    line.night(gate=False, options={"effort": 0.05, "ripple_steps": 1})
    server.call("PATCH", line.path, json={"normal_label": "good"})  # only now, when its images are gone
    line.teach(tiles("rust", 8, start=200, spot="yellow"))
    line.night(gate=False, options={"effort": 0.2, "ripple_steps": 1, "top_learning_rate": 3e-4})
    assert (summary(line)["images_held"], stored_patches(server, ids)) == (0, 3 * 30)
    assert_inspects(line)
    line.activate(1)
    assert_inspects(line)


@pytest.mark.parametrize("backbone", ["pretrained", "raw pixels", "slept pixels"])
def test_a_heat_map_shows_where_the_evidence_for_the_answer_lies(server, shallow_dino, backbone):
    classifier = server.create(**shallow_dino | {"input_size": SIDE}) if backbone == "pretrained" else server.create()
    classifier.teach([sample for spot in ("red", "blue", "lime") for sample in tiles(spot, 8, spot=spot)])
    if backbone == "slept pixels":
        classifier.night(gate=False, options={"initial_steps": 30, "steps": 30})
    plain, explained = (
        classifier.settled(tiles("", 5, start=500, spot="red"), explain=on, record=False) for on in (False, True)
    )
    assert all(map(is_hottest_at_the_spot, explained))
    assert [answer | {"heatmap": None} for answer in explained] == plain


def test_the_onnx_file_gives_the_servers_novelty(server, line):
    onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python yet")
    server.call("PATCH", line.path, json={"normal_label": "good"})
    line.teach(tiles("good", 30) + [own for spot in ("red", "blue") for own in tiles(spot, 8, start=100, spot=spot)])
    asked = [sample for spot in (None, "red", "black", "lime") for sample in tiles("", 3, start=500, spot=spot)]
    served = [answer["novelty"] for answer in line.settled(asked)]
    file = server.http.get(f"/v1/admin{line.path}/versions/0/onnx").content
    model = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    found = [float(model.run(None, {"image": np.asarray(Image.open(io.BytesIO(own.image)))})[1]) for own in asked]
    assert min(served) < 0.2 < 0.5 < max(served)
    assert found == pytest.approx(served, abs=0.1)


def test_the_command_lays_each_map_over_the_region_that_it_covers(server, tmp_path):
    classifier = server.create(**SMALL, crop=[0.5, 0, 1, 1])
    classifier.teach([sample for spot in ("blue", "lime") for sample in tiles(spot, 4, spot=spot)])
    for folder in ("monday", "tuesday"):
        (tmp_path / "in" / folder).mkdir(parents=True)
        (tmp_path / "in" / folder / "part.png").write_bytes(tiles("", 1, start=500, spot="blue")[0].image)
    client = {
        "NIGHTSCHOOL_URL": str(server.http.base_url),
        "NIGHTSCHOOL_KEY": server.environment["NIGHTSCHOOL_ADMIN_KEY"],
    }
    command = ("predict", classifier.name, tmp_path / "in", "--explain", tmp_path / "out", "--json")

    pictures = [answer["picture"] for answer in json.loads(nightschool(*command, **client).stdout)["predictions"]]
    assert pictures == [str(tmp_path / "out" / name) for name in ("part.png", "part (2).png")]
    with Image.open(pictures[0]) as picture:
        redness = np.subtract(*np.asarray(picture, int).transpose(2, 0, 1)[:2])
    row, column = np.divide(np.unravel_index(redness.argmax(), redness.shape), redness.shape)
    assert redness.shape[0] == 2 * redness.shape[1]
    assert row < 0.4 < column
    assert "not empty" in nightschool(*command, **client).stderr


def test_a_night_notices_that_labels_differ_in_small_marks_and_keeps_attending_to_them(server, line):
    def marked(count, start):
        def picture(colour, seed):
            chance = random.Random(seed)
            image = Image.frombytes("RGB", (3, 3), chance.randbytes(27)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
            left, top = chance.choice([3, SIDE - 13]), chance.randrange(3, SIDE - 13)
            ImageDraw.Draw(image).ellipse((left, top, left + 9, top + 9), colour)
            return Sample(colour, saved(image))

        return [picture(colour, start + 3 * seed + n) for seed in range(count) for n, colour in enumerate(MARKS)]

    line.teach(marked(15, 0))
    before, night = line.accuracy(test := marked(30, 500)), line.night()
    assert (night["state"], night["report"]["training"]) == ("promoted", {"steps": 0, "attends_to_details": True})
    assert line.accuracy(test) > before + 15
    assert line.night(gate=False, options={"effort": 0.02})["report"]["training"]["view_size"] == SIDE
    assert line.accuracy(test) > before + 15
