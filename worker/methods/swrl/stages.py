"""Algorithm 1's stages, as far as the options ask for them: preview, hippocampus and integration."""

from collections.abc import Callable

import torch
from torch import Tensor

from worker.methods.contract import Run
from worker.methods.contrastive import PrototypeLoss
from worker.methods.swrl.cortex import Cortex
from worker.methods.swrl.fast_learning import PAIR_WEIGHT, learn
from worker.methods.swrl.integration import learn_shares, mix
from worker.methods.swrl.protection import leading_directions, measure_use, projector, protected_basis
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.shaping import MOST_SHAPED, measure_levels, shape, wake_small
from worker.methods.swrl.workspace import Workspace

# Every night carries the templates of erased images with an error that follows the size of its move. So later nights
# are taken in part, by the paper's 1 / n. Learning never ends, while the squared errors add up to those of 9.5 nights.
WHOLE_NIGHTS = 5


def train_top(work: Workspace, older: Ripples, todays: Ripples, night_number: int, run: Run) -> dict[str, float]:
    """Return notes for the report. The ripples are of rows that train."""
    cortex, lessons, options = work.cortex, work.lessons, work.options
    contrast = PrototypeLoss(lessons.templates[:, 0], lessons.labels, PAIR_WEIGHT, run.device)
    learns_shares = options.hippocampus and options.integration == "learned"
    learning_run = run.part(0, 0.85 if learns_shares else 1)
    steps, preview_part = 0, options.preview / max(1, options.preview + options.hippocampus)
    if options.preview:
        steps += learn(work, older, todays, contrast, learning_run.part(0, preview_part), _protector(work, older))
    neocortex = cortex.weights()
    if options.hippocampus:
        steps += learn(work, older, todays, contrast, learning_run.part(preview_part, 1), lambda: None)
    hippocampus = cortex.weights()

    start = _first_share(work, night_number)
    shares = {name: torch.tensor(start, device=run.device) for name in cortex.layers}
    if learns_shares:
        older, todays = work.choose(older, MOST_SHAPED), work.choose(todays, MOST_SHAPED)
        todays_mu = cortex.encode(cortex.observe(work.past.images(work.past_rows(todays))))
        shaped = (
            _shaped(work, work.starting, older, work.top_mu(work.past_rows(older)), run.part(0.85, 0.9)),
            _shaped(work, cortex, todays, todays_mu, run.part(0.9, 0.95)),
        )
        shares = learn_shares(cortex, neocortex, hippocampus, shaped, start, run.part(0.95, 1))
    cortex.load(mix(neocortex, hippocampus, shares))
    mean_share = float(torch.stack([share.mean() for share in shares.values()]).mean())
    return {"steps": steps, "mean_share": round(mean_share, 3)}


def _first_share(work: Workspace, night_number: int) -> float:
    """Return how much of the hippocampus each neuron takes, until its own share is learnt."""
    if work.options.integration != "none":
        return 1 / night_number
    if work.options.replay and not work.lessons.all_have_images:
        return min(1.0, WHOLE_NIGHTS / night_number)
    return 1.0


def _protector(work: Workspace, older: Ripples) -> Callable[[], None]:
    """Find the directions that the older ripples use, and return what takes training back out of them."""
    cortex, options, generator, older = work.cortex, work.options, work.generator, work.choose(older, MOST_SHAPED)
    hidden, labels = wake_small(cortex, older, generator), work.past.labels[work.past_rows(older)]
    labels = labels.unique(return_inverse=True)[1]
    contrast = PrototypeLoss(cortex.encode(hidden).cpu(), labels, PAIR_WEIGHT, cortex.device)
    labels, literal = labels.to(cortex.device), options.protection == "literal"
    use = measure_use(cortex, hidden, lambda mu, rows: contrast(mu, labels[rows]), generator, literal=literal)
    directions = {name: leading_directions(factor, generator) for name, factor in use.items()}
    bases = {name: protected_basis(leading, options.protected_energy) for name, leading in directions.items()}
    return projector(cortex, bases)


def _shaped(work: Workspace, top: Cortex, ripples: Ripples, mu: Tensor, run: Run) -> Tensor:
    hidden = wake_small(top, ripples, work.generator)
    return shape(top, hidden, mu, measure_levels(top, hidden), work.options.ripple_steps, run)
