"""The pieces of a VAE's loss (the sleep paper's Eq. 6 to 8 and 15)."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def draw(templates: Tensor, noise: Tensor) -> Tensor:
    """Turn standard normal noise [rows, width] into a draw from each template [rows, 2, width]."""
    mu, log_variance = templates.unbind(dim=1)
    return mu + noise * (log_variance / 2).exp()


def divergence(templates: Tensor) -> Tensor:
    """Return each template's KL divergence [rows] from the standard normal prior."""
    mu, log_variance = templates.unbind(dim=1)
    return (mu**2 + log_variance.exp() - log_variance - 1).sum(dim=1) / 2


def reconstruction(logits: Tensor, pixels: Tensor) -> Tensor:
    """Return the cross-entropy [rows] of images [rows, 3, size, size], averaged over channels to match grey ones."""
    return binary_cross_entropy_with_logits(logits.float(), pixels, reduction="none").mean(dim=1).sum(dim=(1, 2))
