"""Learning from unlabelled images."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from app.learning.evidence.guessing import learn_variation
from app.learning.matching.adapter import fit_whitening
from app.learning.matching.scores import score
from tests.checks import summary
from tests.pictures import dots

WIDTH, LABELS = 300, 8
COLOURS = ["red", "lime", "blue", "yellow"]


def scenes(count, seed, *, world=0):
    """Images of one label differ along more directions than its few samples can show."""
    fixed, generator = torch.Generator().manual_seed(10**6 + world), torch.Generator().manual_seed(seed)
    centres, ways = torch.randn(LABELS + 1, WIDTH, generator=fixed), torch.randn(40, WIDTH, generator=fixed)
    labels = torch.arange(LABELS).repeat(count)
    varied = torch.randn(len(labels), 40, generator=generator) @ ways / 40**0.5
    return 2 * centres[-1] + 0.3 * centres[labels] + varied + 0.1 * torch.randn(
        varied.shape, generator=generator
    ), labels


def accuracy(mu, labels, variation):
    queries, truth = scenes(60, 99_999)
    scores, _ = score(
        fit_whitening(mu, labels, variation=variation), queries, mu, labels, labels >= 0, label_count=LABELS
    )
    return float((scores.argmax(dim=1) == truth).float().mean())


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_unlabelled_images_show_what_to_ignore_and_those_from_elsewhere_change_nothing(seed):
    (mu, labels), unlabelled, elsewhere = scenes(4, seed), scenes(40, seed + 1)[0], scenes(40, seed, world=1)[0]
    learnt, mixed, foreign = (
        learn_variation(fit_whitening(mu, labels), mu, labels, images)
        for images in (unlabelled, torch.cat([unlabelled, elsewhere]), elsewhere)
    )
    assert accuracy(mu, labels, learnt) > accuracy(mu, labels, None) + 0.1
    assert mixed.row_count == learnt.row_count
    assert foreign is None


def test_a_night_gains_from_unlabelled_images_through_the_gate_and_labels_none(server, shallow_dino):
    """With so few labels the first night trains nothing, so the unlabelled images alone can have helped."""
    classifier, test = server.create(**shallow_dino), dots(COLOURS, 100, start=500, each=3)
    classifier.teach(dots(COLOURS, 14, each=3))
    ids = classifier.teach(dots(COLOURS, 150, start=100, each=3), labelled=False)
    before, night = classifier.accuracy(test), classifier.night()
    assert (night["state"], night["report"]["training"]["steps"]) == ("promoted", 0), night["reason"]
    assert night["report"]["gate"]["held_out_groups"] > 50
    assert night["report"]["samples"]["unlabelled"] > 300
    assert (after := classifier.accuracy(test)) > before + 5
    assert {sample["id"] for sample in server.items(f"{classifier.path}/samples") if not sample["label"]} == set(ids)

    server.call("DELETE", f"{classifier.path}/samples", params={"labelled": False})
    assert (summary(classifier)["sample_count"], classifier.accuracy(test)) == (56, after)
    classifier.activate(0)
    assert classifier.accuracy(test) == before
    assert classifier.night(time_budget_seconds=0.1)["report"]["training"] != {"steps": 0}
