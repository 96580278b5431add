"""Showing the same inputs to the starting network and the new one: to carry templates, and for the gate."""

from collections.abc import Callable

import torch
from torch import Tensor

from app.learning.rows import fair_share
from worker.methods.contract import Run, StandIns
from worker.methods.retention import total_variance
from worker.methods.swrl.cortex import AT_ONCE
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.shaping import recall
from worker.methods.swrl.workspace import Workspace

TODAYS_PROBES = 128  # of the day's images, where the drift map uses them
# On a split of grocery's training set, 4 ripples a label leave a tenth of a label's squared drift unexplained. More
# help a little, and each costs two passes through the top.
PROBES_PER_LABEL, FEWEST_PROBES, MOST_PROBES = 6, 256, 2048
MOST_STAND_INS = 256  # three for each of 80 labels, which lets the gate see that one is forgotten
# In units of the variance of the top's features. No night on grocery moves ripples this far at the defaults. On a small
# network without anchoring, moves of 6 to 10 cost old labels up to 23 points, while the ripples at times showed a gain.
MOST_TRUSTED_MOVE = 1


def drift_probes(work: Workspace, ripples: Ripples, run: Run) -> Tensor:
    """Return the top's mu [2, probes, width] before and after the night, for ripples and the day's images.

    After replay the day's images stay out. Templates come from images too, so the map would take them for the day's
    kind and move them a little towards the day's labels. That error has one sign, and so adds up night after night.
    """
    lessons, options, moves = work.lessons, work.options, []
    if options.ripples_in_drift:
        count = min(MOST_PROBES, max(FEWEST_PROBES, PROBES_PER_LABEL * len(lessons.labels.unique())))
        chosen = work.choose(ripples, count)
        repeated = chosen.select(torch.arange(count) % len(chosen))  # each time with other noise
        moves.append(_ripples_before_and_after(work, repeated, run.part(0, 0.7)))
    if not (options.ripples_in_drift and options.replay):
        rows = work.today[fair_share(lessons.labels[work.today], TODAYS_PROBES, run.generator)]
        moves.append(
            _before_and_after(work, rows, lambda part: work.cortex.observe(lessons.images(part)), run.part(0.7, 1))
        )
    return torch.cat(moves, dim=1)


def stand_ins(work: Workspace, ripples: Ripples, run: Run) -> StandIns | None:
    """Encode the ripples of erased held-out samples, which neither training nor the drift map has seen."""
    past = work.past
    if not len(erased := past.erased_held_out):
        return None
    rows, moves = [], []
    if (is_erased := torch.isin(ripples.keys, past.keys[erased])).any():
        chosen = work.choose(ripples.select(is_erased), MOST_STAND_INS)
        rows.append(work.past_rows(chosen))
        moves.append(_ripples_before_and_after(work, chosen, run))
    covered_labels = past.labels[erased[torch.isin(past.keys[erased], ripples.keys)]]
    if len(lacking := erased[~torch.isin(past.labels[erased], covered_labels)]):
        recalled_rows, hidden = recall(work, ripples, lacking, run.part(1, 1))
        rows.append(recalled_rows)
        moves.append(_before_and_after(work, torch.arange(len(hidden)), lambda part: hidden[part], run.part(1, 1)))
    trunk_mu = past.templates[torch.cat(rows), 0, : work.cortex.trunk_width].float()
    return StandIns(torch.cat(rows), *(torch.cat([trunk_mu, top_mu], dim=1) for top_mu in torch.cat(moves, dim=1)))


def doubt_after_replay(work: Workspace, ripples: StandIns) -> str | None:
    """Replay fits the top to ripples. Those then vouch for their images only as long as their features stay put."""
    move = float((ripples.candidate - ripples.active).square().sum(dim=1).mean())
    if move <= MOST_TRUSTED_MOVE * total_variance(work.lessons.templates[:, 0, work.cortex.trunk_width :]):
        return None
    return (
        "The new version has moved so far that it may have forgotten old labels, and without their images that "
        "cannot be checked. Raise the option `anchoring`, or lower `top_learning_rate`."
    )


def _ripples_before_and_after(work: Workspace, ripples: Ripples, run: Run) -> Tensor:
    def woken(part: Tensor) -> Tensor:
        return work.cortex.assemble(*ripples.wake(part, run.generator))

    return _before_and_after(work, torch.arange(len(ripples)), woken, run)


def _before_and_after(work: Workspace, numbers: Tensor, hidden_of: Callable[[Tensor], Tensor], run: Run) -> Tensor:
    parts = []
    for index, part in enumerate(numbers.split(AT_ONCE)):
        run.progress(index * AT_ONCE / len(numbers))
        hidden = hidden_of(part)
        parts.append(torch.stack([top.encode(hidden).cpu() for top in (work.starting, work.cortex)]))
    return torch.cat(parts, dim=1)
