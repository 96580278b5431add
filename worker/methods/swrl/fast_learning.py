"""One pass of the fast learning stage: the top's weights learn the day's images."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.network import as_floats
from app.learning.recipes import AnySwrlOptions, PixelsOptions
from worker.methods import sleep_pixels, sleep_pretrained
from worker.methods.augment import Augmentation, view
from worker.methods.contract import Lessons, Run
from worker.methods.contrastive import PrototypeLoss
from worker.methods.planning import BATCH, sample_weights, step_count
from worker.methods.swrl.cortex import Cortex, PretrainedCortex
from worker.methods.training import draw_rows, train

PAIR_WEIGHT = 0.5
PIXELS_RATE_SHARE = 0.25  # its batch norms are frozen here, and no longer tame a large step


def learn(
    cortex: Cortex,
    lessons: Lessons,
    rows: Tensor,
    contrast: PrototypeLoss,
    options: AnySwrlOptions,
    run: Run,
    after_step: Callable[[], None],
) -> int:
    """Train on `rows`, and return the steps taken. Preview and hippocampus share the steps of one sleep."""
    input_size, labels = cortex.network.input_size, lessons.labels[rows]
    if isinstance(options, PixelsOptions):
        size, augmentation, rate = input_size, sleep_pixels.AUGMENTATION, PIXELS_RATE_SHARE * options.learning_rate
        weights, steps = (
            1 / labels.bincount()[labels],
            min(options.steps, sleep_pixels.MOST_STEPS_PER_IMAGE * len(rows)),
        )
    else:
        assert isinstance(cortex, PretrainedCortex)
        size, augmentation = sleep_pretrained.views_for(cortex.network)
        day = replace(
            lessons,
            labels=labels.unique(return_inverse=True)[1],
            groups=lessons.groups[rows],
            fresh=lessons.fresh[rows],
        )
        weights, rate = sample_weights(day, options), options.top_learning_rate
        steps = step_count(weights, size, options)
    steps = max(1, steps // (options.preview + options.hippocampus))
    augmentation = augmentation if options.augment else Augmentation()
    used, order = draw_rows(weights, steps * BATCH, run.generator).unique(return_inverse=True)
    images, labels = lessons.images(rows[used]).to(run.device), labels[used].to(run.device)

    def batches() -> Iterator[tuple[Tensor, ...]]:
        for drawn in order.view(-1, BATCH):
            yield drawn, *augmentation.draw(BATCH, run.generator)

    def loss_of(drawn: Tensor, *viewing: Tensor) -> Tensor:
        pixels = view(as_floats(images[drawn]), size, *viewing)
        with torch.no_grad(), mixed_precision(run.device):
            hidden = cortex.trunk(pixels)
        return contrast(cortex(hidden), labels[drawn])

    plastic = [layer.weight.requires_grad_() for layer in cortex.layers.values()]
    steps = train(loss_of, [(plastic, rate), contrast.group], batches(), steps=steps, run=run, after_step=after_step)
    cortex.zero_grad()
    cortex.requires_grad_(False)
    return steps
