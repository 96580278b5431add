"""How a night on a pretrained backbone spends its work: on which samples, and for how many steps."""

import math

import torch
from torch import Tensor

from app.learning.recipes import SleepOptions
from worker.methods.contract import Lessons

BATCH = 16
FEWEST_STEPS = 50
FULL_VIEW_SIZE = 168
SMALL_INPUT_SIZE = 112
MOST_FULL_VIEWS = 10_000
LARGEST_LABEL_IN_MEDIANS = 2
MOST_REPLAY_PER_NEW = 4


def view_size(input_size: int, stride: int) -> int:
    """Views are crops, so at three quarters of a large input's size they show things at the scale it will."""
    return max(min(input_size, FULL_VIEW_SIZE), input_size * 3 // 4) // stride * stride


def sample_weights(lessons: Lessons, options: SleepOptions) -> Tensor:
    """Return how often each row is drawn in an epoch.

    The day's samples count once, and a label's older ones share its replay. Labels are then drawn towards the median
    label's weight, and replay is bounded by the day's weight, so that cost follows the day and not the history.
    """
    labels, fresh = lessons.labels, lessons.fresh
    _, group_of_row, group_sizes = lessons.groups.unique(return_inverse=True, return_counts=True)
    old_counts = labels.bincount(weights=(~fresh).float())
    replay = (options.replay_per_label / old_counts.clamp(min=1)).clamp(max=1)
    weights = torch.where(fresh, 1.0, replay[labels]) / group_sizes[group_of_row].sqrt()
    masses = labels.bincount(weights=weights)
    # A label that far outnumbers the others would become the network's answer to anything unfamiliar.
    wanted = (masses * masses.median()).sqrt().clamp(max=LARGEST_LABEL_IN_MEDIANS * labels.bincount().median())
    weights *= (wanted / masses)[labels]
    if fresh.any() and not fresh.all():
        weights[~fresh] *= (MOST_REPLAY_PER_NEW * weights[fresh].sum() / weights[~fresh].sum()).clamp(max=1)
    return weights


def outgrows_a_night(weights: Tensor, options: SleepOptions) -> bool:
    """Tell whether the bound on work leaves less than half of the epochs at the full size."""
    return options.epochs * float(weights.sum()) > 2 * MOST_FULL_VIEWS


def step_count(weights: Tensor, size: int, options: SleepOptions) -> int:
    """Bound the work by arithmetic and not by time, so that a night gives the same result on any machine."""
    views = min(options.epochs * float(weights.sum()), MOST_FULL_VIEWS * (FULL_VIEW_SIZE / size) ** 2)
    return math.ceil(options.effort * max(FEWEST_STEPS, views / BATCH))
