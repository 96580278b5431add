"""Algorithm 1: preview, hippocampus, ripples, integration. Only the day's images are read."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from app.learning.networks.network import Network
from app.learning.networks.pixels import ConvolutionalVae
from app.learning.recipes import AnySwrlOptions
from app.learning.rows import fair_share
from worker.methods.contract import Candidate, Lessons, Run, StandIns
from worker.methods.contrastive import PrototypeLoss
from worker.methods.sleep import sleep
from worker.methods.swrl.cortex import AT_ONCE, Cortex, cortex_of
from worker.methods.swrl.drift import fit_drift, refit_decoder
from worker.methods.swrl.fast_learning import PAIR_WEIGHT, learn
from worker.methods.swrl.integration import learn_shares, mix
from worker.methods.swrl.memory import Memory
from worker.methods.swrl.protection import leading_directions, measure_use, projector, protected_basis
from worker.methods.swrl.ripples import generate, measure_levels, recall

MOST_OBSERVED = 512
MOST_MEASURED = 128
FEWEST_RIPPLES = 128  # however few the labels; a handful would not show the drift map how their samples vary
MOST_RECALLED = 256
MOST_STAND_INS = 128


def swrl(network: Network, lessons: Lessons, options: AnySwrlOptions, run: Run) -> Candidate:
    """Train `network`, which is the night's own copy. At least one fresh sample must have its image."""
    if not (lessons.fresh.all() and lessons.all_have_images):
        return Consolidation(cortex_of(network, run.device), lessons, options, run).consolidate()
    # With nothing to protect yet, the first stage is plain training of the whole network.
    candidate = sleep(network, lessons, options, run.part(0, 0.9))
    if len(lessons.labels.unique()) < 2:
        return candidate
    first = Consolidation(cortex_of(candidate.network, run.device), lessons, options, run.part(0.9, 1))
    return replace(candidate, memory=first.remember(first.new_ripples(first.run)).stored())


def _ripple_count(labels: Tensor, options: AnySwrlOptions) -> int:
    return max(FEWEST_RIPPLES, options.ripples_per_label * len(labels.unique()))


class Consolidation:
    def __init__(self, cortex: Cortex, lessons: Lessons, options: AnySwrlOptions, run: Run) -> None:
        self.cortex, self.lessons, self.options, self.run = cortex, lessons, options, run
        self.top_mu = lessons.templates[:, 0, cortex.trunk_width :]
        self.is_today = lessons.fresh & lessons.has_image
        today = self.is_today.nonzero()[:, 0]
        self.observed = today[fair_share(lessons.labels[today], MOST_OBSERVED, run.generator)]
        parts = []
        for rows in self.observed.split(AT_ONCE):
            run.progress(0)
            parts.append(cortex.observe(lessons.images(rows), run.device))
        self.hidden, labels = torch.cat(parts), lessons.labels[self.observed]
        self.sketches = cortex.sketch(self.hidden, labels, run.generator)[: _ripple_count(labels, options)]

    def consolidate(self) -> Candidate:
        cortex, lessons, options, run = self.cortex, self.lessons, self.options, self.run
        old, starting = self._old_memory(run.part(0, 0.05)), copy.deepcopy(cortex)
        contrast = PrototypeLoss(self.top_mu, lessons.labels, PAIR_WEIGHT, run.device)
        today, steps = self.is_today.nonzero()[:, 0], 0
        if options.preview:
            bases = {name: protected_basis(own, options.protected_energy) for name, own in old.directions.items()}
            steps += learn(cortex, lessons, today, contrast, options, run.part(0.05, 0.45), projector(cortex, bases))
        neocortex = cortex.weights()
        if options.hippocampus:
            steps += learn(cortex, lessons, today, contrast, options, run.part(0.45, 0.85), lambda: None)
        hippocampus, ripples = cortex.weights(), self.new_ripples(run.part(0.85, 0.93))

        start = 1.0 if options.integration == "none" else 1 / (old.nights + 1)
        shares = {name: torch.tensor(start, device=run.device) for name in cortex.layers}
        if options.hippocampus and options.integration == "learned":
            both = old.ripples, ripples
            shares = learn_shares(cortex, neocortex, hippocampus, both, contrast.units, start, run.part(0.93, 1))
        cortex.load(mix(neocortex, hippocampus, shares))

        probes = (self.hidden, old.ripples) if options.ripples_in_drift else (self.hidden,)
        drift = fit_drift(*(torch.cat([top.encode(own) for own in probes]).cpu() for top in (starting, cortex)))

        if isinstance(cortex.network, ConvolutionalVae):
            refit_decoder(cortex.network, lessons, self.is_today, self._carry(lessons.templates, drift), run.part(1, 1))
        stand_ins = self._stand_ins(starting, old)
        memory = old.joined(self.remember(ripples), lessons, run.generator)
        mean_share = float(torch.stack([share.mean() for share in shares.values()]).mean())
        notes = {"steps": steps, "ripples": len(memory.keys), "mean_share": round(mean_share, 3)}
        carried = None if lessons.all_have_images else self._carry(lessons.past.templates, drift)
        return Candidate(
            network=cortex.network, carried=carried, stand_ins=stand_ins, memory=memory.stored(), notes=notes
        )

    def _carry(self, templates: Tensor, drift: Callable[[Tensor], Tensor]) -> Tensor:
        carried, top = templates.to(torch.float32, copy=True), slice(self.cortex.trunk_width, None)
        carried[:, 0, top] = drift(carried[:, 0, top])
        return carried

    def _stand_ins(self, starting: Cortex, old: Memory) -> StandIns | None:
        """Make ripples for erased held-out samples, which neither integration nor the drift map has seen."""
        past, run, width = self.lessons.past, self.run.part(1, 1), self.cortex.trunk_width
        if not len(erased := past.erased_held_out):
            return None
        rows = erased[fair_share(past.labels[erased], MOST_STAND_INS, run.generator)]
        trunk_mu, top_mu = past.templates[rows, 0, :width].float(), past.templates[rows, 0, width:].float()
        ripples = recall(starting, old.ripples, top_mu, old.levels, self.options.ripple_steps, run)
        encoded = (torch.cat([trunk_mu, top.encode(ripples).cpu()], dim=1) for top in (starting, self.cortex))
        return StandIns(rows, *encoded)

    def new_ripples(self, run: Run) -> Tensor:
        cortex, hidden = self.cortex, self.hidden[: len(self.sketches)]
        levels = measure_levels(cortex, hidden[:MOST_MEASURED])
        return generate(cortex, self.sketches, cortex.encode(hidden), levels, self.options.ripple_steps, run)

    def remember(self, ripples: Tensor) -> Memory:
        return self._memory(ripples, self.observed, self.hidden)

    def _memory(self, ripples: Tensor, rows: Tensor, hidden: Tensor) -> Memory:
        """Record how the top, as it is now, treats `hidden`. It and the `ripples` belong to the first of the `rows`."""
        cortex, lessons, run, hidden = self.cortex, self.lessons, self.run, hidden[:MOST_MEASURED]
        labels = lessons.labels[rows[: len(hidden)]].unique(return_inverse=True)[1]
        contrast = PrototypeLoss(cortex.encode(hidden).cpu(), labels, PAIR_WEIGHT, run.device)
        labels, literal = labels.to(run.device), self.options.protection == "literal"
        use = measure_use(cortex, hidden, lambda mu, part: contrast(mu, labels[part]), run.generator, literal=literal)
        return Memory(
            nights=1,
            ripples=ripples,
            keys=lessons.keys[rows[: len(ripples)]],
            directions={name: leading_directions(factor, run.generator) for name, factor in use.items()},
            levels=measure_levels(cortex, hidden),
        )

    def _old_memory(self, run: Run) -> Memory:
        """Read the stored memory, and recall from their templates the old labels that it lacks, as after a sleep."""
        cortex, lessons = self.cortex, self.lessons
        stored = Memory.read(lessons.memory, list(cortex.layers), lessons, run.device)
        covered = lessons.labels[torch.isin(lessons.keys, stored.keys)] if stored else lessons.labels[:0]
        lacking = (~self.is_today & ~torch.isin(lessons.labels, covered)).nonzero()[:, 0]
        if stored and not len(lacking):
            return stored
        lacking = lacking if len(lacking) else self.observed  # every erased sample is held out
        count = min(MOST_RECALLED, _ripple_count(lessons.labels[lacking], self.options))
        rows = lacking[fair_share(lessons.labels[lacking], count, run.generator)]
        donors = torch.cat([self.sketches.bfloat16(), *([stored.ripples] if stored else [])])
        levels = stored.levels if stored else measure_levels(cortex, self.hidden[:MOST_MEASURED])
        ripples = recall(cortex, donors, self.top_mu[rows], levels, 2 * self.options.ripple_steps, run)
        recalled = self._memory(ripples, rows, ripples)
        return stored.joined(recalled, lessons, run.generator) if stored else recalled
