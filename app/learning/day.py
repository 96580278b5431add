"""Which adapter a version uses by day. Serving and the gate both fit it here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from app.learning.evidence.part_weights import fit_part_weights
from app.learning.matching.adapter import Adapter, Plain, Variation, fit_whitening
from app.learning.matching.elbo_adapter import MOST_IMAGES, fit_elbo_adapter
from app.learning.networks.network import Network
from app.learning.networks.pixels import ConvolutionalVae
from app.learning.networks.pooling import Part


@dataclass(frozen=True, kw_only=True)
class Day:
    """A version's labelled templates, oldest first."""

    mu: Tensor  # [rows, width]
    labels: Tensor  # [rows]
    fresh: Tensor  # [rows], true where the version's night did not see the sample
    has_image: Tensor  # [rows]
    images: Callable[[Tensor], Tensor]  # rows that have an image -> uint8 [rows, size, size, 3]
    network: Callable[[], Network]  # loaded on demand, since the closed form does not need it
    variation: Variation | None = None


def fit_adapter(description: dict[str, Any], day: Day, k: int | None) -> Adapter:
    """Fit the adapter that a network's description names, or none for plain kNN. It depends on the arguments alone."""
    name = description["adapter"]
    if k is not None:
        return Plain(voters=k)
    if name == "whitening":
        parts = [Part(**part) for part in description.get("pooling", [])]
        # Format 1 lists no parts, and must answer as it did. Beside the odd part, samples of one object under several
        # lights would pull the weights towards whatever tells objects apart, and not their defects.
        if not parts or parts[-1].weighting == "odd":
            return fit_whitening(day.mu, day.labels, variation=day.variation)
        widths = torch.tensor([part.width for part in parts])
        weights = fit_part_weights(day.mu, day.labels, parts).repeat_interleave(widths)
        return fit_whitening(day.mu, day.labels, weights, day.variation)
    if name == "elbo":
        rows = (day.fresh & day.has_image).nonzero()[-MOST_IMAGES:, 0]
        return fit_elbo_adapter(cast(ConvolutionalVae, day.network()), day.images(rows))
    return Plain()
