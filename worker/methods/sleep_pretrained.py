"""Sleep on a pretrained backbone.

The paper trains a VAE on dreams alone. Dreams of features cannot teach a backbone, so its top blocks train with the
VAE on the day's images and a replay of kept ones. Once a sample has no image, the backbone is left alone, since that
sample's template could not follow it, and the VAE sleeps on dreams.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.elbo import divergence, draw
from app.learning.networks.network import as_floats
from app.learning.networks.pretrained import FeatureVae, PretrainedNetwork
from app.learning.recipes import SleepOptions
from worker.methods.augment import Augmentation, view
from worker.methods.contract import Candidate, Lessons, Run
from worker.methods.contrastive import PrototypeLoss
from worker.methods.planning import BATCH, SMALL_INPUT_SIZE, outgrows_a_night, sample_weights, step_count, view_size
from worker.methods.training import draw_rows, train
from worker.methods.trials import choose_input_size, has_no_upright

AUGMENTATION = Augmentation(least_area=0.45, aspect=0.15, degrees=20, light=0.12)
DEPTH_DECAY = 0.85
GENTLE_SHARE = 0.5
SMALL_LOSS_SHARE = 0.5
VAE_RATE = 1e-4
KL_WEIGHT = 0.01
DREAM_BATCH = 128
DREAM_STEPS = 400


class Objective:
    """Eq. 18 on a backbone's features."""

    def __init__(self, vae: FeatureVae, lessons: Lessons, options: SleepOptions, run: Run) -> None:
        self._vae, self._elbo_weight = vae, options.elbo_weight
        self._contrast = PrototypeLoss(lessons.templates[:, 0], lessons.labels, options.contrastive_weight, run.device)

    def groups(self) -> list[tuple[Iterable[Tensor], float]]:
        return [self._contrast.group, (self._vae.parameters(), VAE_RATE)]

    def __call__(self, features: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        templates = self._vae(features)
        rebuilt = self._vae.decoder(draw(templates, noise))
        elbo = mse_loss(rebuilt, features.detach()) + KL_WEIGHT * divergence(templates).mean() / features.shape[1]
        return self._contrast(templates[:, 0], labels) + self._elbo_weight * elbo


def sleep_pretrained(network: PretrainedNetwork, lessons: Lessons, options: SleepOptions, run: Run) -> Candidate:
    plastic_count = math.ceil(options.plastic_share * len(network.backbone.blocks))
    if not (lessons.all_have_images and plastic_count):
        return _dream(network, lessons, options, run)
    network.to(run.device)
    may_choose = run.first_night and run.input_size is None
    if may_choose and run.prefers_second and outgrows_a_night(sample_weights(lessons, options), options):
        # The same work then teaches more as many small views, if the labels can be told apart at that size.
        half, stride = run.budget_seconds and run.budget_seconds / 2, network.backbone.stride
        small = replace(run.part(0, 0.9), budget_seconds=half, input_size=SMALL_INPUT_SIZE // stride * stride)
        candidate = _train_top(copy.deepcopy(network), plastic_count, lessons, options, small)
        full = partial(
            _train_top, network, plastic_count, lessons, options, replace(run.part(0.9, 1), budget_seconds=half)
        )
        if run.prefers_second(network, candidate.network, SMALL_LOSS_SHARE, run.part(0.9, 0.9)):
            return replace(candidate, without_shortcut=full)
        return full()
    return _train_top(network, plastic_count, lessons, options, run)


def _train_top(network: PretrainedNetwork, count: int, lessons: Lessons, options: SleepOptions, run: Run) -> Candidate:
    # The network stays in evaluation mode: batches this small would spoil a batch norm's statistics.
    backbone, trials = network.backbone.requires_grad_(False), run.part(0.01, 0.01)
    evening_size = network.input_size
    if run.input_size is not None:
        network.input_size = run.input_size
    elif run.first_night:
        network.input_size = choose_input_size(network, lessons, trials)
    if run.first_night or network.input_size != evening_size:
        backbone.fit_size(network.input_size)
    augmentation = Augmentation()
    if options.augment:
        augmentation = replace(AUGMENTATION, quarter_turns=has_no_upright(network, lessons, trials))
    size, weights = view_size(network.input_size, backbone.stride), sample_weights(lessons, options)
    steps = step_count(weights, size, options)

    objective = Objective(network.vae, lessons, options, run)
    top = [block.requires_grad_() for block in reversed(backbone.blocks[-count:])]
    groups = [(block.parameters(), options.learning_rate * DEPTH_DECAY**depth) for depth, block in enumerate(top)]
    if run.device.type == "cpu":
        backbone.use_plain_attention()

    # Only the images that will be drawn are read, so memory follows the night's work and not the history.
    used, order = draw_rows(weights, steps * BATCH, run.generator).unique(return_inverse=True)
    images, labels = lessons.images(used, network.input_size).to(run.device), lessons.labels[used].to(run.device)

    def batches() -> Iterator[tuple[Tensor, ...]]:
        for rows in order.view(-1, BATCH):
            noise = torch.randn(BATCH, backbone.width, generator=run.generator)
            yield rows, noise, *augmentation.draw(BATCH, run.generator)

    def loss_of(rows: Tensor, noise: Tensor, *viewing: Tensor) -> Tensor:
        pixels = view(as_floats(images[rows]), size, *viewing)
        with mixed_precision(run.device):
            features = backbone.features(network.stem(pixels))
        return objective(features, labels[rows], noise)

    evening = [weight.detach().clone() for weight in backbone.parameters()]
    steps = train(loss_of, [*groups, *objective.groups()], batches(), steps=steps, run=run.part(0.02, 1))
    network.zero_grad()
    # Averaging with the evening's weights keeps what the backbone knew and the samples cannot show.
    # How much of that is worth keeping depends on the images, so there are two averages to choose from.
    blends, blend = {options.blend: network, options.blend * GENTLE_SHARE: copy.deepcopy(network)}, options.blend
    for share, own in blends.items():
        for weight, start in zip(own.backbone.parameters(), evening, strict=True):
            weight.detach().lerp_(start, 1 - share)
    if run.prefers_second and run.prefers_second(blends[blend], blends[blend * GENTLE_SHARE], 1, run.part(1, 1)):
        blend *= GENTLE_SHARE
    notes = {"steps": steps, "plastic_blocks": count, "view_size": size, "quarter_turns": augmentation.quarter_turns}
    return Candidate(network=blends[blend], notes=notes | {"blend": blend})


def _dream(network: PretrainedNetwork, lessons: Lessons, options: SleepOptions, run: Run) -> Candidate:
    base, vae, width = (
        copy.deepcopy(network.vae).requires_grad_(False),
        network.vae.to(run.device),
        network.backbone.width,
    )
    templates, labels = lessons.templates.to(run.device), lessons.labels.to(run.device)
    dreamer, has_image = copy.deepcopy(base).to(run.device), lessons.has_image.to(run.device)
    real = dreamer.encoder.invert(templates[:, 0])
    objective = Objective(vae, lessons, options, run)

    def batches() -> Iterator[tuple[Tensor, ...]]:
        order = draw_rows(1 / lessons.labels.bincount()[lessons.labels], DREAM_STEPS * DREAM_BATCH, run.generator)
        for rows in order.view(-1, DREAM_BATCH):
            yield rows, torch.randn(2, DREAM_BATCH, width, generator=run.generator)

    def loss_of(rows: Tensor, noise: Tensor) -> Tensor:
        dreams = dreamer.decoder(draw(templates[rows], noise[1]))
        return objective(real[rows].where(has_image[rows, None], dreams), labels[rows], noise[0])

    steps = train(loss_of, objective.groups(), batches(), steps=DREAM_STEPS, run=run)
    vae.cpu()

    @torch.no_grad()
    def carry(old: Tensor, fresh: Tensor) -> Tensor:
        return vae(base.encoder.invert(old[:, 0]))

    notes = {"steps": steps, "plastic_blocks": 0, "dreamt_samples": int((~has_image).sum())}
    return Candidate(network=network, carry=carry, carries_all=True, memory=lessons.memory(), notes=notes)
