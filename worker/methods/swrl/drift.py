"""Carrying templates that have no image to where the new network would put them. The paper has no templates."""

import copy
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.elbo import draw, reconstruction
from app.learning.networks.network import as_floats
from app.learning.networks.pixels import ConvolutionalVae
from worker.methods.contract import Lessons, Run
from worker.methods.sleep_pixels import BATCH, MOST_STEPS_PER_IMAGE
from worker.methods.training import draw_rows, train

RIDGE = 0.05  # beside a kernel that is 1 on its diagonal. Each probe has noise of its own, which must not be fitted.
DECODER_STEPS = 400
DECODER_RATE = 1e-3


def fit_drift(before: Tensor, after: Tensor) -> Callable[[Tensor], Tensor]:
    """Regress the move from `before` to `after` [rows, width] on where it began. The ridge favours no move."""
    centre = before.mean(dim=0)
    anchors = normalize(before - centre, dim=1)

    def kernel(mu: Tensor) -> Tensor:
        return (normalize(mu - centre, dim=1) @ anchors.T - 1).exp()

    moves = torch.linalg.solve(kernel(before) + RIDGE * torch.eye(len(before)), after - before)
    return lambda mu: torch.cat([part + kernel(part) @ moves for part in mu.split(4096)])


def refit_decoder(vae: ConvolutionalVae, lessons: Lessons, is_today: Tensor, carried: Tensor, run: Run) -> None:
    """Make the decoder of `pixels` follow its encoder, since the day's adapter and a later sleep need its dreams.

    It learns to decode the `carried` templates as the day's images, and as the dreams that older ones had.
    """
    size, dreamer = vae.input_size, copy.deepcopy(vae.decoder)
    images = torch.zeros(len(carried), size, size, 3, dtype=torch.uint8)
    images[is_today] = lessons.images(is_today.nonzero()[:, 0])
    images, is_today, before, after = (t.to(run.device) for t in (images, is_today, lessons.templates, carried))
    steps = min(DECODER_STEPS, MOST_STEPS_PER_IMAGE * len(carried))

    def batches() -> Iterator[tuple[Tensor, ...]]:
        for rows in draw_rows(torch.ones(len(carried)), steps * BATCH, run.generator).view(steps, BATCH):
            yield rows, torch.randn(BATCH, vae.width, generator=run.generator)

    def loss_of(rows: Tensor, noise: Tensor) -> Tensor:
        with mixed_precision(run.device):
            dreams, logits = dreamer(before[rows, 0]).float().sigmoid(), vae.decoder(draw(after[rows], noise))
        return reconstruction(logits, as_floats(images[rows]).where(is_today[rows, None, None, None], dreams)).mean()

    train(loss_of, [(vae.decoder.requires_grad_().parameters(), DECODER_RATE)], batches(), steps=steps, run=run)
