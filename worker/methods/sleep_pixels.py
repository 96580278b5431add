"""Sleep on the convolutional VAE: the paper's Algorithm 1.

The paper multiplies the support set by M every night. Here dreams are drawn anew at each step, and each sample keeps
one template. The default recipe also trains on the real images that are held, with augmentation.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from app.encoding.runtimes.precision import mixed_precision
from app.learning.matching.adapter import Plain
from app.learning.matching.elbo_adapter import MOST_IMAGES, fit_elbo_adapter
from app.learning.matching.scores import score
from app.learning.networks.elbo import divergence, draw, reconstruction
from app.learning.networks.network import Network, as_floats
from app.learning.networks.pixels import ConvolutionalVae
from app.learning.recipes import PixelsOptions
from worker.methods.augment import Augmentation, view
from worker.methods.contract import Candidate, Lessons, Run, StandIns
from worker.methods.contrastive import cosine_loss, margin_loss
from worker.methods.training import draw_rows, train

BATCH = 64
DREAMT_SHARE = 0.4  # of a batch once images are erased, or the blur of a dream would tell old labels from new
LEAST_DREAM_FIDELITY = 0.95  # the share of dreams that must show their label, since the rest teach wrong labels
MOST_STEPS_PER_IMAGE = 10  # each image is then drawn about 640 times, which bounds the night on a small set
AUGMENTATION = Augmentation(least_area=0.75, most_area=1.35, aspect=0.12, degrees=15, shear=0.25, shift=0.1, warp=0.15)


def sleep_pixels(network: Network, lessons: Lessons, options: PixelsOptions, run: Run) -> Candidate:
    can_contrast = len(lessons.labels.unique()) > 1
    if isinstance(network, ConvolutionalVae):
        return _consolidate(network, lessons, options, run, may_carry=True)
    images = lessons.images(torch.arange(len(lessons.labels)))
    first = run.part(0, 0.5 if can_contrast else 1)
    vae, steps = _initial_training(torch.cat([images, lessons.images(lessons.unlabelled_rows)]), options, first)
    candidate = Candidate(network=vae)
    if can_contrast:
        with torch.no_grad():
            lessons = replace(lessons, templates=torch.cat([vae(part) for part in images.split(1024)]))
        # Raw pixels are no templates to carry, and every sample still has its image.
        candidate = _consolidate(vae, lessons, options, run.part(0.5, 1), may_carry=False)
    return replace(
        candidate, unlabelled_count=lessons.unlabelled_count, notes=candidate.notes | {"initial_steps": steps}
    )


def _elbo(vae: ConvolutionalVae, pixels: Tensor, noise: Tensor, kl_weight: float) -> tuple[Tensor, Tensor]:
    """Return the negative ELBO (Eq. 8) and mu."""
    with mixed_precision(pixels.device):
        templates = vae.encoder(pixels.contiguous(memory_format=torch.channels_last)).float()
        logits = vae.decoder(draw(templates, noise))
    return (reconstruction(logits, pixels) + kl_weight * divergence(templates)).mean(), templates[:, 0]


def _batches(weights: Tensor, steps: int, width: int, options: PixelsOptions, run: Run) -> Iterator[tuple[Tensor, ...]]:
    augmentation = AUGMENTATION if options.augment else Augmentation()
    for rows in draw_rows(weights, steps * BATCH, run.generator).view(steps, BATCH):
        yield rows, torch.randn(2, BATCH, width, generator=run.generator), *augmentation.draw(BATCH, run.generator)


def _initial_training(images: Tensor, options: PixelsOptions, run: Run) -> tuple[ConvolutionalVae, int]:
    size = images.shape[1]
    with torch.random.fork_rng(devices=[]):  # torch's layers draw their first weights from the global generator
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=run.generator)))
        vae = ConvolutionalVae(input_size=size, width=options.latent_width, adapter=_adapter_name(options))
    vae, images = vae.to(run.device), images.to(run.device)

    def loss_of(rows: Tensor, noise: Tensor, *viewing: Tensor) -> Tensor:
        return _elbo(vae, view(as_floats(images[rows]), size, *viewing), noise[0], options.kl_weight)[0]

    steps = min(options.initial_steps, MOST_STEPS_PER_IMAGE * len(images))
    batches = _batches(torch.ones(len(images)), steps, vae.width, options, run)
    steps = train(loss_of, [(vae.parameters(), options.learning_rate)], batches, steps=steps, run=run)
    return vae.cpu().eval(), steps


def _consolidate(
    base: ConvolutionalVae, lessons: Lessons, options: PixelsOptions, run: Run, *, may_carry: bool
) -> Candidate:
    size, device = base.input_size, run.device
    images = torch.zeros(len(lessons.labels), size, size, 3, dtype=torch.uint8)
    images[lessons.has_image] = lessons.images(lessons.has_image.nonzero()[:, 0])
    adapter = fit_elbo_adapter(base, images[lessons.fresh & lessons.has_image & options.adapter][-MOST_IMAGES:])

    def remembered(templates: Tensor, fresh: Tensor) -> Tensor:
        return adapter.adapt(templates).where(fresh[:, None, None], templates)

    memories = remembered(lessons.templates, lessons.fresh).to(device)
    is_dreamt = (~lessons.has_image | options.dreams_only).to(device)
    # Some of the held images are dreamt too. Otherwise a dream's blur alone would tell old labels from new ones.
    dreamt_anyway = (torch.arange(BATCH) < DREAMT_SHARE * BATCH).to(device)
    dreamer = copy.deepcopy(base.decoder).to(device) if is_dreamt.any() else None
    vae = copy.deepcopy(base).to(device).train()
    vae.adapter = _adapter_name(options)
    images, labels = images.to(device), lessons.labels.to(device)

    def loss_of(rows: Tensor, noise: Tensor, *viewing: Tensor) -> Tensor:
        pixels = as_floats(images[rows])
        if dreamer is not None:
            with torch.no_grad(), mixed_precision(device):
                dreams = dreamer(draw(memories[rows], noise[1])).float().sigmoid()  # Eq. 15 and 16
            pixels = dreams.where((is_dreamt[rows] | dreamt_anyway)[:, None, None, None], pixels)
        loss, mu = _elbo(vae, view(pixels, size, *viewing), noise[0], options.kl_weight)
        if options.contrastive == "none":
            return loss
        is_margin = options.contrastive == "margin"
        contrast = margin_loss(mu, labels[rows], options.margin) if is_margin else cosine_loss(mu, labels[rows])
        return loss + options.contrastive_weight * contrast  # Eq. 18

    steps = min(options.steps, MOST_STEPS_PER_IMAGE * len(labels))
    batches = _batches(1 / lessons.labels.bincount()[lessons.labels], steps, vae.width, options, run)
    steps = train(loss_of, [(vae.parameters(), options.learning_rate)], batches, steps=steps, run=run)
    vae.cpu().eval()

    past, carried, stand_ins = lessons.past, None, None
    if may_carry and (options.dreams_only or not lessons.all_have_images):
        carried = _encode_dreams(base, vae, remembered(past.templates.float(), past.fresh))
    if len(erased := past.erased_held_out):
        encoded = (_encode_dreams(base, reader, past.templates[erased].float())[:, 0] for reader in (base, vae))
        stand_ins = StandIns(erased, *encoded)

    notes: dict[str, float] = {"steps": steps, "dreamt_samples": int(is_dreamt.sum())}
    doubt = None
    if not lessons.has_image.all():
        notes["dream_fidelity"] = fidelity = _dream_fidelity(base, lessons)
        if fidelity < LEAST_DREAM_FIDELITY:
            doubt = (
                f"Only {fidelity:.0%} of the dreams of erased images show their label, so the new version would forget "
                "old labels. These images need a pretrained backbone, or keep_images."
            )
    return Candidate(
        network=vae,
        carried=carried,
        carries_all=may_carry and options.dreams_only,
        stand_ins=stand_ins,
        doubt=doubt,
        notes=notes,
    )


@torch.no_grad()
def _encode_dreams(dreamer: ConvolutionalVae, reader: ConvolutionalVae, templates: Tensor) -> Tensor:
    """Eq. 13: encode each template's own dream."""
    return torch.cat([reader.encoder(dreamer.decoder(part).sigmoid()) for part in templates[:, 0].split(1024)])


def _dream_fidelity(base: ConvolutionalVae, lessons: Lessons) -> float:
    """Return the share of erased samples whose dream the starting network gives the sample's own label."""
    mu, labels = lessons.templates[:, 0], lessons.labels
    dreamt = _encode_dreams(base, base, lessons.templates[~lessons.has_image])[:, 0]
    scores, _ = score(Plain(), dreamt, mu, labels, lessons.fresh, label_count=int(labels.max()) + 1)
    return round(float((scores.argmax(dim=1) == labels[~lessons.has_image]).float().mean()), 3)


def _adapter_name(options: PixelsOptions) -> str:
    return "elbo" if options.adapter else "none"
