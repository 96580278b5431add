"""A night of SWRL: ripples, fast learning, integration, and carrying the templates that have no image."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from app.learning.networks.network import Network
from app.learning.networks.pixels import ConvolutionalVae
from app.learning.recipes import SWRL_PAPER_RECIPE, AnySwrlOptions
from worker.methods.contract import Candidate, Lessons, Past, Run
from worker.methods.sleep import sleep
from worker.methods.swrl.cortex import cortex_of
from worker.methods.swrl.drift import fit_drift, refit_decoder
from worker.methods.swrl.memory import Memory, within_bounds
from worker.methods.swrl.probing import doubt_after_replay, drift_probes, stand_ins
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.shaping import recall
from worker.methods.swrl.sketching import sketch
from worker.methods.swrl.stages import train_top
from worker.methods.swrl.workspace import Workspace


def swrl(network: Network, lessons: Lessons, options: AnySwrlOptions, run: Run) -> Candidate:
    """Train `network`, which is the night's own copy. At least one fresh sample must have its image."""
    if not (lessons.fresh.all() and lessons.all_have_images):
        return _later_night(Workspace(cortex_of(network, run.device), lessons, options, run.generator), run)
    # With nothing to protect yet, the first stage is plain training of the whole network.
    candidate = sleep(network, lessons, options, run.part(0, 0.9))
    if len(lessons.labels.unique()) < 2:
        return candidate
    past, cortex = lessons.past, cortex_of(candidate.network, run.device)
    ripples = sketch(cortex, past, (_trains(lessons) | past.held_out).nonzero()[:, 0], options, run.part(0.9, 1))
    return replace(candidate, memory=Memory(nights=1, ripples=within_bounds(ripples, past, run.generator)).stored())


def _later_night(work: Workspace, run: Run) -> Candidate:
    cortex, lessons, past = work.cortex, work.lessons, work.past
    stored = Memory.read(lessons.memory, cortex, past)
    nights, kept = (stored.nights + 1, [stored.ripples]) if stored else (2, [])
    has_role, is_wanted = _trains(lessons) | past.held_out, past.fresh | _lacks_ripples(past, kept)
    sketched_rows = (has_role & is_wanted & past.has_image).nonzero()[:, 0]
    sketched = sketch(cortex, past, sketched_rows, work.options, run.part(0, 0.12))
    if len(lacking := (_trains(lessons) & _lacks_ripples(past, [*kept, sketched])).nonzero()[:, 0]):
        rows, hidden = recall(work, Ripples.joined([*kept, sketched]), lacking, run.part(0.12, 0.15))
        kept.append(cortex.as_ripples(past.keys[rows], hidden))

    ripples = Ripples.joined([*kept, sketched])
    is_todays = torch.isin(ripples.keys, lessons.keys[work.today])
    is_older = torch.isin(ripples.keys, lessons.keys) & ~is_todays
    todays = ripples.select(is_todays)
    older = ripples.select(is_older) if is_older.any() else todays  # every erased sample may be held out
    if work.options.replay and _has_only_shaped_ripples(work, older).any():
        # Replay moves the top far, and shaped ripples show too poorly where that takes their label's images.
        work.options = replace(work.options, **SWRL_PAPER_RECIPE)
    notes = train_top(work, older, todays, nights, run.part(0.15, 0.85))

    probes = Ripples.joined([older, todays]) if work.options.replay else older
    drift = fit_drift(*drift_probes(work, probes, run.part(0.85, 0.94)))
    for_gate = stand_ins(work, ripples, run.part(0.94, 1))
    if isinstance(cortex.network, ConvolutionalVae):
        refit_decoder(cortex.network, lessons, work.is_today, _carry(work, lessons.templates, drift), run.part(1, 1))
        # Only now can it dream of the day's samples.
        ripples = Ripples.joined([*kept, sketch(cortex, past, sketched_rows, work.options, run.part(1, 1))])
    memory = Memory(nights=nights, ripples=within_bounds(ripples, past, run.generator))
    return Candidate(
        network=cortex.network,
        carried=None if lessons.all_have_images else _carry(work, past.templates, drift),
        stand_ins=for_gate,
        doubt=doubt_after_replay(work, for_gate) if for_gate and work.options.replay else None,
        memory=memory.stored(),
        notes=notes | {"replay": work.options.replay, "ripples": len(memory.ripples)},
    )


def _trains(lessons: Lessons) -> Tensor:
    """Mark the rows of the past that are among the lessons."""
    return torch.isin(lessons.past.keys, lessons.keys)


def _lacks_ripples(past: Past, parts: list[Ripples]) -> Tensor:
    """Mark the rows of the past whose label has no ripple to train on, as after a night of sleep."""
    has_ripple = torch.isin(past.keys, torch.cat([past.keys[:0], *(part.keys for part in parts)]))
    return ~torch.isin(past.labels, past.labels[has_ripple & ~past.held_out])


def _has_only_shaped_ripples(work: Workspace, ripples: Ripples) -> Tensor:
    labels = work.past.labels[work.past_rows(ripples)]
    return ~torch.isin(labels, labels[~ripples.is_shaped])


def _carry(work: Workspace, templates: Tensor, drift: Callable[[Tensor], Tensor]) -> Tensor:
    carried, top = templates.to(torch.float32, copy=True), slice(work.cortex.trunk_width, None)
    carried[:, 0, top] = drift(carried[:, 0, top])
    return carried
