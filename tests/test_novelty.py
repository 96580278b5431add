"""Properties of novelty and confidence, on clusters that stand for labels."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from app.learning.evidence.calibration import calibrate
from app.learning.matching.adapter import fit_whitening
from app.learning.matching.confidence import Calibration
from app.learning.matching.scores import Signs, score

WIDTH = 200
seeds = st.integers(0, 10_000)


def products(counts, seed, *, first=0, spread=1.0):
    """Every label shares most of its look with the others, as the products of one shop do."""
    looks = torch.randn(40, WIDTH, generator=torch.Generator().manual_seed(10**6))
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), WIDTH, generator=torch.Generator().manual_seed(seed))
    return 2 * looks[-1] + 0.6 * looks[first + labels] + spread * noise, labels


def answers(mu, labels, *query_sets):
    """Return the novelty and the best confidence for each set of queries, and the signs."""
    adapter, everyone = fit_whitening(mu, labels), torch.ones(len(mu), dtype=torch.bool)
    calibration = calibrate(adapter, mu, labels, everyone, ~everyone)
    for queries in query_sets:
        scores, signs = score(adapter, queries, mu, labels, everyone, label_count=int(labels.max()) + 1)
        novelty = calibration.novelty(signs)
        yield novelty, calibration.confidences(scores, novelty).amax(dim=1), signs, calibration


def share(mask):
    return float(mask.float().mean())


@settings(max_examples=10)
@given(seeds, st.sampled_from([[10] * 9, [5] * 12, [20] * 2, [40] * 4]))
def test_look_alikes_are_unknown_even_where_they_lie_near_taught_samples(seed, counts):
    known, alike = products([40] * len(counts), seed + 1)[0], products([20] * 10, seed + 2, first=20)[0]
    (usual, *_), (novel, confidence, signs, calibration) = answers(*products(counts, seed), known, alike)
    is_near = signs.distance <= calibration.unknown_distance
    assert share(usual > 0.5) < 0.1
    assert share(novel[is_near] > 0.5) > 0.55
    assert share(confidence > 0.9) < 0.1


@settings(max_examples=10)
@given(seeds)
def test_a_new_label_of_two_samples_is_not_unknown_beside_large_ones(seed):
    queries, truth = products([40] * 6, seed + 1, spread=0.6)
    [(novelty, *_)] = answers(*products([100] * 5 + [2], seed, spread=0.6), queries[truth == 5])
    assert share(novelty > 0.5) < 0.1


@settings(max_examples=20)
@given(seeds, st.lists(st.integers(1, 12), min_size=1, max_size=5))
def test_a_taught_image_is_never_unknown_even_as_a_correction(seed, counts):
    mu, labels = products(counts, seed)
    labels[0] = labels[-1]
    [(novelty, *_)] = answers(mu, labels.unique(return_inverse=True)[1], mu)
    assert novelty.max() < 0.01


def test_one_new_label_of_near_copies_does_not_make_the_trained_labels_unknown():
    old, labels = products([20] * 3, 0, spread=0.6)
    mu, labels = torch.cat([old, products([8], 1, first=3, spread=0.1)[0]]), torch.cat([labels, torch.full([8], 3)])
    adapter, is_new = fit_whitening(mu, labels), labels == 3
    _, signs = score(adapter, products([20] * 3, 2, spread=0.6)[0], mu, labels, is_new, label_count=4)
    assert share(calibrate(adapter, mu, labels, is_new, trained=~is_new).novelty(signs) > 0.5) < 0.1


def test_labels_that_mean_nothing_leave_their_images_known():
    mu, queries = (products([120], seed)[0] for seed in (0, 1))
    [(novelty, *_)] = answers(mu, torch.arange(120) % 6, queries)
    assert share(novelty > 0.5) < 0.15


@given(seeds)
def test_no_confidence_exceeds_the_chance_that_the_image_is_taught_and_their_order_stays(seed):
    generator = torch.Generator().manual_seed(seed)
    scores, distances = torch.rand(30, 4, generator=generator), 2 * torch.rand(30, generator=generator)
    novelty = Calibration().novelty(Signs(torch.ones(30), torch.ones(30), distances, torch.ones(30)))
    confidences = Calibration().confidences(scores, novelty)
    assert (confidences.amax(dim=1) <= 1 - novelty + 1e-6).all()
    assert torch.equal(confidences.argsort(dim=1), scores.argsort(dim=1))
    assert Calibration().confidences(scores, 0 * novelty).sum(dim=1) == pytest.approx([1] * 30, abs=1e-5)


@given(seeds)
def test_a_mixture_of_taught_labels_is_less_pure_than_a_faint_image_of_one(seed):
    mu, labels = products([10] * 30, seed, spread=0.3)
    adapter, everyone = fit_whitening(mu, labels), torch.ones(len(mu), dtype=torch.bool)
    first, second, third = (mu[labels == label].mean(dim=0) for label in range(3))
    faint, mixed = torch.lerp(mu.mean(dim=0), first, 0.4), 0.4 * first + 0.3 * second + 0.3 * third
    _, signs = score(adapter, torch.stack([faint, mixed]), mu, labels, everyone, label_count=30)
    assert signs.purity[1] < 0.8 * signs.purity[0]
