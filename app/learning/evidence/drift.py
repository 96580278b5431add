"""Telling, without labels, whether a classifier's latest answers differ from its past ones.

Each sign gets a score that reaches 1 when the difference is both beyond chance and large enough to matter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RECENT = 150  # answers; the most that leaves a change of camera plain within 200
FEWEST_PAST, MOST_PAST = 150, 2000  # as many as are recent; and so many that more would hardly narrow the test
LEAST_Z = 4.2  # one in 75,000, and 10,000 predictions make about 500 independent checks of one sign or another
LEAST_RANK_SHIFT = 0.12  # 62 of 100 recent answers are then worse than a past one, where 50 would be
LEAST_MIX_SHIFT = 0.25  # the share of answers that would have to change label
LEAST_BRIGHTNESS_SHIFT = 0.25  # of the usual; before a fixed camera, even one grey level is beyond chance
DARKEST = 0.04  # ten grey levels, below which a change is the sensor's noise
FEWEST_EXPECTED = 5  # answers in a cell of the chi-squared test; rarer labels share one
RUN = 10  # answers; cameras repeat themselves, and how alike such runs are shows how much

Values = NDArray[np.float64]


class Answered(NamedTuple):
    """Each is [answers], oldest first."""

    novelty: Values
    confidence: Values
    distance: Values
    brightness: Values  # which the network was taught to overlook, so that the others hardly show a failing lamp
    labels: NDArray[np.int64]  # of the first candidates, from 0


def drift_scores(answers: Answered, *, was_taught: bool) -> dict[str, float] | None:
    """Compare the last RECENT answers with the others.

    If the classifier `was_taught` meanwhile, images are bound to come nearer to its samples, so that does not count.
    """
    if len(answers.labels) < RECENT + FEWEST_PAST:
        return None
    scores = {
        "novelty": _rise(answers.novelty),
        "confidence": _rise(-answers.confidence),
        "distance": _rise(answers.distance) if was_taught else abs(_rise(answers.distance)),
        "brightness": _brightness_change(answers.brightness),
        "labels": _mix_change(answers.labels),
    }
    return {sign: round(max(0.0, score), 2) for sign, score in scores.items()}


def _rise(values: Values) -> float:
    """The Mann-Whitney test."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[places] / len(values)
    past, recent = ranks[:-RECENT], ranks[-RECENT:]
    shift = float(recent.mean() - past.mean())
    error = np.sqrt(_repetition(past[:, None]) * (1 / len(past) + 1 / RECENT) / 12)
    return shift / max(LEAST_Z * float(error), LEAST_RANK_SHIFT)


def _brightness_change(brightness: Values) -> float:
    past, recent = float(np.median(brightness[:-RECENT])), float(np.median(brightness[-RECENT:]))
    return min(abs(_rise(brightness)), abs(recent - past) / max(past, DARKEST) / LEAST_BRIGHTNESS_SHIFT)


def _mix_change(labels: NDArray[np.int64]) -> float:
    is_common = np.bincount(labels) * RECENT / len(labels) >= FEWEST_EXPECTED
    cells = np.unique(np.where(is_common[labels], labels, -1), return_inverse=True)[1]
    if not (freedom := int(cells.max())):
        return 0.0
    marks = np.eye(freedom + 1)[cells]
    past, recent = marks[:-RECENT], marks[-RECENT:]
    moved = recent.mean(axis=0) - past.mean(axis=0)
    chi_squared = (moved**2 / marks.mean(axis=0)).sum() / (1 / len(past) + 1 / RECENT) / _repetition(past)
    variance = 2 / (9 * freedom)  # of its cube root, which is nearly normal (Wilson and Hilferty, 1931)
    z = ((chi_squared / freedom) ** (1 / 3) - 1 + variance) / variance**0.5
    return float(min(z / LEAST_Z, np.abs(moved).sum() / 2 / LEAST_MIX_SHIFT))


def _repetition(past: Values) -> float:
    """Return how many answers in [answers, width] are worth one independent answer.

    That is the variance of runs' means, beside what independent answers would give. Where one run resembles the next,
    the repetition outlasts a run, and is taken to fade as it does from one to the next.
    """
    centred = past - past.mean(axis=0)
    runs = centred[: len(past) // RUN * RUN].reshape(-1, RUN, past.shape[1]).mean(axis=1)
    if not (between := float((runs**2).sum(axis=1).mean())):
        return 1.0
    within_run = RUN * between / float((centred**2).sum(axis=1).mean())
    likeness = max(0.0, float((runs[1:] * runs[:-1]).sum() / (runs**2).sum()))
    return float(np.clip(within_run * (1 + likeness) / (1 - likeness), 1, RECENT))
