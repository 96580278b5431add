"""Sleep on a pretrained backbone.

The paper trains a VAE on dreams alone. Dreams of features cannot teach a backbone, so its top blocks train with the
VAE on the day's images and a replay of kept ones. Once a sample has no image, the backbone is left alone, since that
sample's template could not follow it, and the VAE sleeps on dreams.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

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
from worker.methods.details import attending_to_details
from worker.methods.planning import BATCH, blend_for, sample_weights, step_count
from worker.methods.retention import retention_loss, retention_strength
from worker.methods.training import draw_rows, train
from worker.methods.upright import has_no_upright

AUGMENTATION = Augmentation(least_area=0.45, aspect=0.15, degrees=20, light=0.12)
WHOLE_VIEWS = Augmentation(least_area=0.95, light=0.25)
DEPTH_DECAY = 0.85  # of the rate with each block down, since lower blocks hold what every task needs
VAE_RATE = 1e-4
KL_WEIGHT = 0.01  # small, since answers read only mu, and the prior draws every mu to one point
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


def views_for(network: PretrainedNetwork) -> tuple[int, Augmentation]:
    """Return the size of training views, and how they vary. A small or cropped view would lose a small detail."""
    if network.attends_to_odd:
        return network.input_size, WHOLE_VIEWS
    return network.backbone.view_size(network.input_size), AUGMENTATION


def sleep_pretrained(network: PretrainedNetwork, lessons: Lessons, options: SleepOptions, run: Run) -> Candidate:
    plastic_count = math.ceil(options.plastic_share * len(network.backbone.blocks))
    if not (lessons.all_have_images and plastic_count):
        return _dream(network, lessons, options, run)
    if options.details and (attending := attending_to_details(network, lessons, run.part(0.01, 0.01))):
        return Candidate(network=attending, is_trained=False, notes={"steps": 0, "attends_to_details": True})
    # The network stays in evaluation mode: batches this small would spoil a batch norm's statistics.
    backbone = network.to(run.device).backbone.requires_grad_(False)
    turns = options.augment and has_no_upright(network, lessons, run.part(0.01, 0.01))
    (size, augmentation), weights = views_for(network), sample_weights(lessons, options)
    augmentation = replace(augmentation, quarter_turns=turns) if options.augment else Augmentation()
    steps = step_count(weights, size, options)

    objective = Objective(network.vae, lessons, options, run)
    top = [block.requires_grad_() for block in reversed(backbone.blocks[-plastic_count:])]
    rates = [(block.parameters(), options.learning_rate * DEPTH_DECAY**depth) for depth, block in enumerate(top)]
    if run.device.type == "cpu":
        backbone.use_plain_attention()

    strength = retention_strength(lessons, options.retention)
    retention = retention_loss(lessons.templates[:, 0], lessons.labels, strength, run.device)
    starting = copy.deepcopy(network).requires_grad_(False)

    def batches() -> Iterator[tuple[Tensor, ...]]:
        for rows in draw_rows(weights, steps * BATCH, run.generator).view(-1, BATCH):
            noise = torch.randn(BATCH, network.width, generator=run.generator)
            yield lessons.images(rows), lessons.labels[rows], noise, *augmentation.draw(BATCH, run.generator)

    def loss_of(images: Tensor, labels: Tensor, noise: Tensor, *viewing: Tensor) -> Tensor:
        pixels = view(as_floats(images), size, *viewing)
        with mixed_precision(run.device):
            features = backbone.features(network.stem(pixels))
        loss = objective(features, labels, noise)
        if retention is None:
            return loss
        with mixed_precision(run.device):
            starting_features = starting.backbone.features(starting.stem(pixels))
        return loss + retention(network.vae.encoder(features) - starting.vae.encoder(starting_features))

    steps = train(loss_of, [*rates, *objective.groups()], batches(), steps=steps, run=run.part(0.02, 1))
    network.zero_grad()
    # Averaging with the starting weights keeps what the backbone knew and the samples cannot show.
    blend = blend_for(backbone.parts, lessons, options)
    for weight, start in zip(backbone.parameters(), starting.backbone.parameters(), strict=True):
        weight.detach().lerp_(start, 1 - blend)
    notes = {"steps": steps, "plastic_blocks": plastic_count, "view_size": size, "quarter_turns": turns, "blend": blend}
    return Candidate(network=network, notes=notes)


def _dream(network: PretrainedNetwork, lessons: Lessons, options: SleepOptions, run: Run) -> Candidate:
    base, width = copy.deepcopy(network.vae).requires_grad_(False), network.width
    vae = network.vae.to(run.device)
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
    with torch.no_grad():
        carried = vae.cpu()(base.encoder.invert(lessons.past.templates[:, 0].float()))
    notes = {"steps": steps, "plastic_blocks": 0, "dreamt_samples": int((~has_image).sum())}
    return Candidate(network=network, carried=carried, carries_all=True, memory=lessons.memory, notes=notes)
