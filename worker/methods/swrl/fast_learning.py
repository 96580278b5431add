"""One pass of the fast learning stage: the top's weights learn the day's images, beside a replay of ripples."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.network import as_floats
from app.learning.recipes import PixelsOptions
from worker.methods import sleep_pixels, sleep_pretrained
from worker.methods.augment import Augmentation, view
from worker.methods.contract import Run
from worker.methods.contrastive import PrototypeLoss
from worker.methods.planning import BATCH, blend_for, sample_weights, step_count
from worker.methods.retention import retention_loss, retention_strength, total_variance
from worker.methods.swrl.cortex import PretrainedCortex
from worker.methods.swrl.ripples import Ripples
from worker.methods.swrl.workspace import Workspace
from worker.methods.training import draw_rows, train

PAIR_WEIGHT = 0.5  # of the contrastive loss, as in sleep
PIXELS_RATE_SHARE = 0.25  # its batch norms are frozen here, and no longer tame a large step


class Schedule(NamedTuple):
    """How sleep would train on the same samples."""

    weights: Tensor  # [rows], how often each is drawn
    steps: int
    view_size: int
    augmentation: Augmentation
    rate: float
    blend: float


class Mixture(NamedTuple):
    """How many inputs of each kind a batch holds, in this order."""

    views: int
    todays_ripples: int = 0
    older_ripples: int = 0


# The day's samples take half of a batch, however few they are. With a quarter, the top's features shrink each night.
# Some of them come as ripples too. If only old labels did, the top could tell them by their noise.
WITH_REPLAY = Mixture(views=3 * BATCH // 8, todays_ripples=BATCH // 8, older_ripples=BATCH // 2)


def learn(
    work: Workspace, older: Ripples, todays: Ripples, contrast: PrototypeLoss, run: Run, after_step: Callable[[], None]
) -> int:
    """Return the steps taken. Preview and hippocampus share the steps of one sleep."""
    cortex, lessons, options, schedule = work.cortex, work.lessons, work.options, _schedule(work)
    schedule = schedule._replace(
        steps=max(1, schedule.steps // (options.preview + options.hippocampus)),
        augmentation=schedule.augmentation if options.augment else Augmentation(),
    )
    mixture = WITH_REPLAY if options.replay else Mixture(views=BATCH)
    mu = lessons.templates[:, 0]
    # `pixels` knows only what it was taught, and so has nothing more to retain.
    strength = 0 if isinstance(options, PixelsOptions) else retention_strength(lessons, options.retention)
    retention = retention_loss(mu[:, cortex.trunk_width :], lessons.labels, strength, run.device)
    anchoring = options.anchoring / total_variance(mu) if mixture.older_ripples else 0
    compared_count = BATCH if retention else mixture.older_ripples  # the batch's last inputs, whose moves count

    def loss_of(labels: Tensor, trunk_mu: Tensor, woken: Tensor, images: Tensor, *viewing: Tensor) -> Tensor:
        with torch.no_grad(), mixed_precision(run.device):
            seen = cortex.trunk(view(as_floats(images), schedule.view_size, *viewing))
        hidden = torch.cat([seen.float(), woken])
        top_mu = cortex(hidden)
        loss = contrast(torch.cat([trunk_mu, top_mu], dim=1), labels)
        if not (retention or anchoring):
            return loss
        with torch.no_grad():
            starting_mu = work.starting(hidden[-compared_count:])
        moves = top_mu[-compared_count:] - starting_mu
        if retention:
            loss = loss + retention(moves)
        if anchoring:
            loss = loss + anchoring * moves[-mixture.older_ripples :].square().sum(dim=1).mean()
        return loss

    before = cortex.weights()
    rates = [
        ([layer.weight.requires_grad_() for layer in layers], schedule.rate * sleep_pretrained.DEPTH_DECAY**depth)
        for depth, layers in enumerate(reversed(cortex.layers_by_block))
    ]
    batches = _batches(work, older, todays, schedule, mixture)
    steps = train(loss_of, [*rates, contrast.group], batches, steps=schedule.steps, run=run, after_step=after_step)
    cortex.zero_grad()
    cortex.requires_grad_(False)
    cortex.load({name: before[name].lerp(weight, schedule.blend) for name, weight in cortex.weights().items()})
    return steps


def _schedule(work: Workspace) -> Schedule:
    cortex, lessons, options = work.cortex, work.lessons, work.options
    if isinstance(options, PixelsOptions):
        todays_counts = lessons.labels.bincount(weights=work.is_today.float())
        return Schedule(
            weights=1 / todays_counts.clamp(min=1)[lessons.labels],
            steps=min(options.steps, sleep_pixels.MOST_STEPS_PER_IMAGE * len(work.today)),
            view_size=cortex.network.input_size,
            augmentation=sleep_pixels.AUGMENTATION,
            rate=PIXELS_RATE_SHARE * options.learning_rate,
            blend=1,
        )
    assert isinstance(cortex, PretrainedCortex)
    (size, augmentation), weights = sleep_pretrained.views_for(cortex.network), sample_weights(lessons, options)
    return Schedule(
        weights=weights,
        steps=step_count(weights, size, options),
        view_size=size,
        augmentation=augmentation,
        rate=options.top_learning_rate,
        blend=blend_for(cortex.network.backbone.parts, lessons, options),
    )


def _batches(
    work: Workspace, older: Ripples, todays: Ripples, schedule: Schedule, mixture: Mixture
) -> Iterator[tuple[Tensor, ...]]:
    cortex, lessons, generator, augmentation = work.cortex, work.lessons, work.generator, schedule.augmentation
    ripples, side = Ripples.joined([todays, older]), cortex.side_at(schedule.view_size)
    ripple_rows = work.lesson_rows(ripples)

    def drawn(weights: Tensor, count: int) -> Tensor:
        return draw_rows(weights, schedule.steps * BATCH, generator)[: schedule.steps * count].view(
            schedule.steps, count
        )

    def drawn_evenly_by_label(labels: Tensor, count: int) -> Tensor:
        return drawn(1 / labels.bincount()[labels], count)

    todays_labels, older_labels = lessons.labels[ripple_rows].split([len(todays), len(older)])
    viewed = work.today[drawn(schedule.weights[work.today], mixture.views)]
    replayed = (
        drawn_evenly_by_label(todays_labels, mixture.todays_ripples),
        len(todays) + drawn_evenly_by_label(older_labels, mixture.older_ripples),
    )
    for viewed_rows, chosen in zip(viewed, torch.cat(replayed, dim=1), strict=True):
        rows = torch.cat([viewed_rows, ripple_rows[chosen]])
        yield (
            lessons.labels[rows],
            lessons.templates[rows, 0, : cortex.trunk_width],  # a ripple has no lower blocks to pool these from
            cortex.assemble(*ripples.wake(chosen, generator, side=side, least_area=augmentation.least_area)),
            lessons.images(viewed_rows),
            *augmentation.draw(mixture.views, generator),
        )
