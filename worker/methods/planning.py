"""How a night on a pretrained backbone spends its work: on which samples, and for how many steps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from app.learning.networks.pooling import Part
from app.learning.recipes import SleepOptions
from app.learning.rows import explained_share
from worker.methods.contract import Lessons

BATCH = 16  # small, so that a CPU's bounded work still makes hundreds of steps
FEWEST_STEPS = 50  # a handful of samples would otherwise get a few steps, most of them at a low rate
# The bound on a night's work: 320 batches of 98 px. On grocery, four times as much gained nothing.
MOST_VIEWED_PIXELS = 320 * BATCH * 98**2
FEWEST_BOUNDED_STEPS = 160  # larger views get fewer steps, but below this a night learns too little
LARGEST_LABEL_IN_MEDIANS = 2  # the most that a label weighs in an epoch, over the median label's sample count
MOST_REPLAY_PER_NEW = 4  # older samples' weight over the day's, so that at least a fifth of an epoch is new
# The last block explains 6 times as much as the first on pacs, and at most twice as much on five other training sets.
KNOWN_RATIO, LEAST_KNOWN_SHARE = 3, 0.1
KNOWN_BLEND = 0.6  # of the usual blend; on a split of pacs' training set, 0.3 to 0.6 gain twice as much as 1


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


def step_count(weights: Tensor, size: int, options: SleepOptions) -> int:
    """Bound the work by arithmetic and not by time, so that a night gives the same result on any machine."""
    most_steps = max(FEWEST_BOUNDED_STEPS, MOST_VIEWED_PIXELS / size**2 / BATCH)
    steps = min(options.epochs * float(weights.sum()) / BATCH, most_steps)
    return math.ceil(options.effort * max(FEWEST_STEPS, steps))


def blend_for(parts: Sequence[Part], lessons: Lessons, options: SleepOptions) -> float:
    """Keep more of the starting weights where the labels are kinds of thing that the backbone knows already.

    Such labels show in its last block and hardly in its first. A full night would trade what it knows of them in any
    guise for the few guises that were taught.
    """
    values = lessons.templates[:, 0].split([part.width for part in parts], dim=1)
    last = next(index for index, part in enumerate(parts) if part.block == parts[-1].block)
    early, late = (explained_share(values[index], lessons.labels) for index in (0, last))
    is_known = late >= max(LEAST_KNOWN_SHARE, KNOWN_RATIO * early)
    return options.blend * (KNOWN_BLEND if is_known else 1)
