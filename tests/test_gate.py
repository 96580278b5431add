"""Roles, selection and the gate's verdicts."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from app.operations.readiness import held_out_share, is_enough_to_judge, photos_to_add
from tests.test_learning import clusters
from worker.night.gate import Exam, judge
from worker.night.roles import assign_roles
from worker.night.selection import rank_samples


def exam_of(counts, *, old=False, groups=None):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    groups = torch.arange(len(labels)) if groups is None else groups
    is_old, label_ids = torch.full_like(labels, old, dtype=torch.bool), list(map(str, range(len(counts))))
    return Exam(labels=labels, groups=groups, old=is_old, label_ids=label_ids)


def separation_for(accuracy, label_count):
    """Return how far the right label's score must stand out of standard normal noise, to win this often."""
    noise = torch.randn(100_000, label_count, generator=torch.Generator().manual_seed(0))
    return (noise[:, 1:].amax(dim=1) - noise[:, 0]).quantile(accuracy)


def share_passed(groups, label_count, accuracy, gain, *, correlation=0.7, trials=500):
    """Two versions find much the same images hard, as their noise is correlated. The candidate's scores are larger."""
    exam, generator = exam_of([groups // label_count] * label_count, old=True), torch.Generator().manual_seed(1)
    right = torch.nn.functional.one_hot(exam.labels)
    before, after = (separation_for(share, label_count) * right for share in (accuracy, accuracy + gain))
    passed = 0
    for _ in range(trials):
        noise, other = torch.randn(2, *right.shape, generator=generator)
        changed = correlation * noise + (1 - correlation**2) ** 0.5 * other
        passed += judge(exam, 0.1 * (before + noise), 0.15 * (after + changed)).passed
    return passed / trials


@pytest.mark.parametrize(
    ("groups", "label_count", "accuracy"), [(12, 2, 0.8), (40, 10, 0.7), (40, 2, 0.95), (200, 10, 0.8)]
)
def test_a_candidate_that_is_three_points_worse_passes_at_most_one_time_in_twenty(groups, label_count, accuracy):
    assert share_passed(groups, label_count, accuracy, -0.03) <= 0.05


@pytest.mark.parametrize(("label_count", "accuracy"), [(2, 0.8), (10, 0.7), (10, 0.9)])
def test_a_candidate_that_is_five_points_better_passes_four_times_in_five_on_200_groups(label_count, accuracy):
    assert share_passed(200, label_count, accuracy, 0.05) >= 0.8


def answers(exam, wrong=(), margin=0.3):
    count, guesses = int(exam.labels.max()) + 1, exam.labels.clone()
    guesses[list(wrong)] = (guesses[list(wrong)] + 1) % count
    return margin * torch.nn.functional.one_hot(guesses, count).float()


def test_only_a_better_candidate_passes():
    exam = exam_of([20, 20])
    poor, good = answers(exam, range(0, 40, 4)), answers(exam, [0])
    assert judge(exam, poor, good).passed
    assert not judge(exam, good, poor).passed
    assert not judge(exam, good, good).passed
    assert judge(exam, poor, good).reason.startswith(
        "Of 40 photos that it did not train on, the new version gets 39 right"
    )


def test_thousands_of_frames_cannot_hide_a_rare_label():
    exam = exam_of([5000, 6])
    assert not judge(exam, answers(exam, range(200)), answers(exam, range(5000, 5004))).passed


def test_a_burst_of_near_duplicates_counts_once():
    exam = exam_of([110, 10], groups=torch.cat([torch.zeros(100).long(), torch.arange(1, 21)]))
    verdict = judge(exam, answers(exam, range(100)), answers(exam, [101, 102, 103, 104]))
    assert (verdict.passed, verdict.findings["held_out_groups"]) == (False, 21)


def test_forgetting_an_old_label_is_vetoed_whatever_else_is_gained():
    for old in (True, False):
        exam = exam_of([6] * 10, old=old)
        assert judge(exam, answers(exam, range(20, 60)), answers(exam, range(5))).passed is not old


def test_fewer_close_calls_decide_when_both_are_always_right_and_larger_scores_alone_do_not():
    exam = exam_of([40, 40])
    sure = answers(exam)
    close = sure * torch.rand(len(sure), 1, generator=torch.Generator().manual_seed(0))
    assert judge(exam, close, sure).passed
    assert not judge(exam, sure, close).passed
    assert not judge(exam, close, 3 * close).passed


def test_one_group_does_not_outweigh_fewer_close_calls_on_a_large_saturated_exam():
    for count, passes in ((100, True), (10, False)):
        exam = exam_of([count, count])
        close = answers(exam) * torch.rand(2 * count, 1, generator=torch.Generator().manual_seed(0))
        assert judge(exam, close, answers(exam, [0])).passed == passes


def test_a_rebuild_may_be_worse_but_not_broken():
    exam = exam_of([20, 20], old=True)
    assert judge(exam, answers(exam), answers(exam, range(8)), rebuild=True).passed
    assert not judge(exam, answers(exam), answers(exam, range(30)), rebuild=True).passed


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 2), st.integers(0, 25)), min_size=1, max_size=40), min_size=1, max_size=4
    )
)
def test_a_groups_role_never_changes_and_every_label_trains(days):
    labels, groups, held_out = torch.empty(0).long(), torch.empty(0).long(), torch.empty(0).bool()
    for day in days:
        new_labels, new_groups = torch.tensor(day).T
        labels, groups = torch.cat([labels, new_labels]), torch.cat([groups, new_groups * 3 + new_labels])
        before, decided = held_out, torch.arange(len(labels)) < len(held_out)
        held_out = assign_roles(labels, groups, decided, torch.cat([before, torch.zeros(len(day)).bool()]))
        assert torch.equal(held_out[decided], before)
        assert not torch.isin(groups[held_out], groups[~held_out]).any()
        assert torch.equal(labels[~held_out].unique(), labels.unique())


def test_a_fifth_of_the_groups_is_held_out_up_to_a_cap():
    labels = exam_of([2, 3, 50, 1000]).labels
    nobody = torch.zeros(len(labels)).bool()
    held_out = assign_roles(labels, torch.arange(len(labels)), nobody, nobody)
    assert labels[held_out].bincount().tolist() == [0, 1, 10, 40]


def test_selection_keeps_a_rare_look_corrections_and_recent_samples():
    mu, looks = clusters([3, 1000], spread=0.1)
    corrected = (torch.arange(len(mu)) == 500).long()
    ranks = rank_samples(mu, torch.zeros_like(looks), corrected, budget=20, depth=40)
    kept = (ranks < 20).nonzero()[:, 0].tolist()
    assert len(kept) == 20
    assert {500, 1001, 1002} <= set(kept)
    assert min(kept) < 3


@given(st.lists(st.integers(1, 14), min_size=2, max_size=8))
def test_the_photos_that_a_skipped_night_asks_for_are_enough_and_none_is_spare(counts):
    def can_sleep(added):
        return is_enough_to_judge({label: held_out_share(count + added[label]) for label, count in groups.items()})

    groups = dict(zip("abcdefgh", counts, strict=False))
    added = photos_to_add(groups, {label: held_out_share(count) for label, count in groups.items()})
    assert can_sleep(added)
    assert not any(can_sleep(added - Counter([label])) for label in added)


@given(st.lists(st.integers(1, 25), min_size=2, max_size=5), st.randoms())
def test_the_photos_asked_for_do_not_depend_on_the_order_of_the_labels(counts, random):
    def advice(groups):
        return list(photos_to_add(groups, {label: held_out_share(count) for label, count in groups.items()}).items())

    labels = list(zip("abcde", counts, strict=False))
    assert advice(dict(labels)) == advice(dict(random.sample(labels, len(labels))))
