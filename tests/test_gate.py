"""Roles, selection and the gate's verdicts."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.test_learning import clusters
from worker.night.gate import Exam, judge
from worker.night.roles import assign_roles
from worker.night.selection import rank_samples


def exam_of(counts, *, old=False, groups=None):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    groups = torch.arange(len(labels)) if groups is None else groups
    return Exam(labels=labels, groups=groups, old=torch.full_like(labels, old, dtype=torch.bool))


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
    assert judge(exam, good, good, overdue=True).passed
    assert not judge(exam, good, answers(exam, [0, 1]), overdue=True).passed


def test_thousands_of_frames_cannot_hide_a_rare_label():
    exam = exam_of([5000, 6])
    assert not judge(exam, answers(exam, range(200)), answers(exam, range(5000, 5004))).passed


def test_a_burst_of_near_duplicates_counts_once():
    exam = exam_of([110, 10], groups=torch.cat([torch.zeros(100).long(), torch.arange(1, 21)]))
    verdict = judge(exam, answers(exam, range(100)), answers(exam, [101, 102, 103, 104]))
    assert (verdict.passed, verdict.report["held_out_groups"]) == (False, 21)


def test_forgetting_an_old_label_is_vetoed_whatever_else_is_gained():
    for old in (True, False):
        exam = exam_of([6] * 10, old=old)
        assert judge(exam, answers(exam, range(20, 60)), answers(exam, range(5))).passed is not old


def test_log_loss_decides_when_both_are_always_right():
    exam = exam_of([20, 20])
    unsure, sure = answers(exam, margin=0.01), answers(exam, margin=0.5)
    assert judge(exam, unsure, sure).passed
    assert not judge(exam, sure, unsure).passed


def test_one_group_does_not_outweigh_wider_margins_on_a_large_saturated_exam():
    exam, small = exam_of([40, 40]), exam_of([10, 10])
    assert judge(exam, answers(exam), answers(exam, [0], margin=0.6)).passed
    assert not judge(exam, answers(exam), answers(exam, [0])).passed
    assert not judge(exam, answers(exam), answers(exam, [0, 1], margin=0.6)).passed
    assert not judge(small, answers(small), answers(small, [0], margin=0.6)).passed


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
