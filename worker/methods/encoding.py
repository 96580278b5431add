"""Encoding images with a network that is still the night's own, and so is not compiled."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.network import Network
from worker.methods.contract import Images, Run

PIXELS_AT_ONCE = 4 * 224**2  # on a CPU, larger batches fall out of the cache
MOST_AT_ONCE = 256  # images on a GPU, which small batches would leave idle


@torch.no_grad()
def encode(
    network: Network, images: Images, rows: Tensor, run: Run, *, size: int | None = None, turns: int = 0
) -> Tensor:
    """Return templates [rows, 2, width], at another `size` than the network's if given, after `turns` quarter turns."""
    size, parts = size or network.input_size, []
    batch = MOST_AT_ONCE if run.device.type == "cuda" else max(1, PIXELS_AT_ONCE // size**2)
    for index, part in enumerate(rows.split(batch)):
        run.progress(index * batch / len(rows))
        pixels = images(part)
        if size != pixels.shape[1]:
            pixels = interpolate(pixels.permute(0, 3, 1, 2), size, mode="bicubic", antialias=True).permute(0, 2, 3, 1)
        with mixed_precision(run.device):
            parts.append(network(pixels.to(run.device).rot90(turns, dims=(1, 2))).float().cpu())
    return torch.cat(parts)
