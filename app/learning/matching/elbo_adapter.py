"""The sleep paper's day adapter (Eq. 4 to 9): a linear bypass, trained on the ELBO with the VAE frozen.

It adapts log variance, since Eq. 5 on sigma itself can make sigma negative.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.matching.adapter import Adapted, Adapter
from app.learning.networks.elbo import divergence, draw, reconstruction
from app.learning.networks.network import as_floats
from app.learning.networks.pixels import ConvolutionalVae

STEPS = 100  # few, since the adapter is fitted again after every change by day
BATCH = 32
LEARNING_RATE = 3e-3
MOST_IMAGES = 512  # each is read from the store and decoded for every fit


@dataclass(frozen=True)
class ElboAdapter(Adapter):
    """Matches a query without the bypass against older templates, and with it against the day's.

    Both are one dot product: a query holds its two forms side by side, and a template has zeros for the other form.
    """

    weight: Tensor  # [2, width, width], for mu and log variance
    bias: Tensor  # [2, width]

    def adapt(self, templates: Tensor) -> Tensor:
        return templates + torch.einsum("rpi,pio->rpo", templates, self.weight) + self.bias

    def queries(self, mu: Tensor) -> Adapted:
        mu = mu.float()
        forms = [normalize(mu, dim=1), normalize(mu + mu @ self.weight[0] + self.bias[0], dim=1)]
        return Adapted(torch.cat(forms, dim=1), mu.new_ones(len(mu)))

    def templates(self, mu: Tensor, fresh: Tensor) -> Adapted:
        directions, lengths = self.queries(mu)
        own_form = torch.stack([~fresh, fresh], dim=1).repeat_interleave(mu.shape[1], dim=1)
        return Adapted(directions * own_form, lengths)

    def towards(self, directions: Tensor) -> Tensor:
        return directions.unflatten(1, (2, -1)).sum(dim=1)  # the bypass is close to the identity


def fit_elbo_adapter(network: ConvolutionalVae, images: Tensor) -> ElboAdapter:
    """Fit on the day's uint8 images, on the CPU, with a fixed seed. Without images the bypass is zero."""
    weight, bias = torch.zeros(2, network.width, network.width), torch.zeros(2, network.width)
    if len(images):
        generator, pixels = torch.Generator().manual_seed(0), as_floats(images)
        with torch.no_grad():
            templates = network(images)
        adapter = ElboAdapter(weight.requires_grad_(), bias.requires_grad_())
        optimiser = torch.optim.Adam([weight, bias], lr=LEARNING_RATE)
        for rows in torch.randint(len(images), (STEPS, BATCH), generator=generator):
            adapted = adapter.adapt(templates[rows])
            logits = network.decoder(draw(adapted, torch.randn(BATCH, network.width, generator=generator)))
            optimiser.zero_grad()
            (reconstruction(logits, pixels[rows]) + divergence(adapted)).mean().backward(inputs=[weight, bias])
            optimiser.step()
    return ElboAdapter(weight.detach(), bias.detach())
