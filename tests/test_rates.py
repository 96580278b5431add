"""Intervals, thresholds from a goal, comparisons and drift, on simulated answers."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from app.learning.evidence.drift import MOST_PAST, RECENT, Answered, drift_scores
from app.operations.evaluation import compare
from app.operations.nights import NightRequest
from app.operations.thresholds import catching_threshold, most_wrong_threshold
from app.serving.testing import Outcome
from nightschool.rates import Rate, samples_to_show
from worker.night.gate import Verdict
from worker.night.testing import with_test_veto


@pytest.mark.parametrize("truth", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("burst", [1, 12])
def test_an_interval_holds_the_truth_even_where_samples_come_in_bursts(truth, burst):
    chance, held = random.Random(0), 0
    for _ in range(300):
        groups = [(group, chance.random() < truth, chance.randint(1, burst)) for group in range(40)]
        rows = [(hit, group) for group, hit, size in groups for _ in range(size)]
        low, high = Rate.of(*zip(*rows, strict=True)).interval()
        held += low <= truth <= high
        assert high - low < 0.4
    assert held / 300 > 0.92


def outcomes(count, seed):
    """The more novel an image, the likelier it is called good though it is a crack."""
    chance, made = random.Random(seed), []
    for number in range(count):
        novelty, label = round(chance.random() ** 2, 6), chance.choice(["good", "crack"])
        answer = "good" if chance.random() < 0.6 * novelty**2 else label
        facts = {"sample_id": str(number), "group": number, "confidence": 0.9, "like_taught": False}
        made.append(Outcome(label_id=label, answered_id=answer, novelty=novelty, **facts))
    return made


def test_a_threshold_meets_its_goal_on_later_images_and_is_not_needlessly_strict():
    later, wrong, missed = outcomes(20_000, "later"), [], []
    cracks = [own for own in later if own.label_id == "crack"]
    for seed in range(20):
        tests = outcomes(1000, seed)
        found = most_wrong_threshold(tests, 0.02, [])
        given = [own.is_right for own in later if own.novelty <= 1 - found.strictness]
        wrong.append(given.count(False) / len(given))
        assert found.unknown == pytest.approx(1 - len(given) / len(later), abs=0.05)
        line = 1 - catching_threshold(tests, "crack", "good", 0.95, []).strictness
        missed.append(sum(not own.is_right and own.novelty <= line for own in cracks) / len(cracks))
    for shares, goal in ((wrong, 0.02), (missed, 0.05)):
        assert sum(share > goal for share in shares) <= 2
        assert np.median(shares) > goal / 2


def test_too_few_samples_or_a_goal_out_of_reach_give_no_threshold():
    perfect = [replace(own, answered_id=own.label_id) for own in outcomes(samples_to_show(0.01), 0)]
    assert most_wrong_threshold(perfect, 0.01, []).unknown == 0
    assert "too few" in most_wrong_threshold(perfect[1:], 0.01, []).reason
    assert "too few" in most_wrong_threshold([replace(own, group=own.group // 2) for own in perfect], 0.01, []).reason
    hopeless = most_wrong_threshold([replace(own, answered_id="good") for own in perfect], 0.01, [])
    assert (hopeless.strictness, "No strictness" in hopeless.reason) == (None, True)


def test_a_clear_loss_on_test_samples_vetoes_a_version_only_if_asked():
    good = [replace(own, answered_id=own.label_id) for own in outcomes(100, 0)]

    def losing(count, **facts):
        return compare(
            [replace(own, answered_id="other") for own in good[:count]] + good[count:],
            [replace(own, **facts) for own in good],
        )

    def passes(tests, **settings):
        start = SimpleNamespace(classifier=SimpleNamespace(settings=settings), request=NightRequest())
        return with_test_veto(start, Verdict(True, ""), tests).passed

    assert (losing(8).verdict, losing(3).verdict, losing(8, group=0).verdict) == ("worse", "unclear", "unclear")
    assert losing(8, like_taught=True).verdict == "unclear"
    assert (passes(losing(8)), passes(losing(3), test_veto=True), passes(losing(8), test_veto=True)) == (
        True,
        True,
        False,
    )


def answers(count, generator, *, shift=0.0, label_count=20, light=1.0, repeats=1):
    brightness = light * generator.normal(0.5, 0.01, count)
    values = np.column_stack(
        [generator.normal(shift, size=(count, 3)), brightness, generator.integers(label_count, size=count)]
    )
    return values.repeat(generator.geometric(1 / repeats, count), axis=0)[:count]


def scores(values, *, was_taught=False):
    novelty, doubt, distance, brightness, labels = values[-RECENT - MOST_PAST :].T
    return drift_scores(Answered(novelty, -doubt, distance, brightness, labels.astype(int)), was_taught=was_taught)


@pytest.mark.parametrize("repeats", [1, 10])
def test_steady_answers_do_not_drift_even_from_a_camera_that_repeats_itself(repeats):
    values = answers(10_000, np.random.default_rng(0), repeats=repeats)
    assert scores(values[:299]) is None
    assert max(max(scores(values[:end]).values()) for end in range(300, 10_000, 50)) < 1


@pytest.mark.parametrize("seed", range(5))
def test_each_sign_notices_its_change_and_teaching_is_no_drift(seed):
    generator = np.random.default_rng(seed)

    def drifted(*, was_taught=False, **change):
        values = np.concatenate([answers(500, generator), answers(RECENT, generator, **change)])
        return {sign for sign, score in scores(values, was_taught=was_taught).items() if score >= 1}

    assert drifted(shift=0.8) == {"novelty", "confidence", "distance"}
    assert drifted(label_count=10) == {"labels"}
    assert (drifted(light=0.6), drifted(light=0.9)) == ({"brightness"}, set())
    assert (drifted(shift=-0.8), drifted(shift=-0.8, was_taught=True)) == ({"distance"}, set())
