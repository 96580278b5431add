"""A network on a GPU. Batches have one fixed shape, so the same kernels run whatever an image is batched with."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import numpy as np
import torch
from torch import Tensor

from app.encoding.decoding.decode import Pixels
from app.encoding.runtimes.graphs import EAGER_CALLS, graphed
from app.encoding.runtimes.hardware import Hardware
from app.encoding.runtimes.precision import mixed_precision
from app.learning.networks.network import Network

BATCH = 16  # always this many, padded if need be, since a CUDA graph has fixed shapes
Outputs = tuple[Tensor, Tensor]  # templates and patches

_turn = threading.Lock()  # for all networks, since capturing a graph needs the device to itself


class GpuRuntime:
    """Whichever request has the turn encodes the images of all that wait."""

    weight_bits: int | None = None

    def __init__(self, network: Network, hardware: Hardware) -> None:
        self._hardware = hardware
        self._waiting: deque[tuple[Pixels, bool, Future[Outputs]]] = deque()
        self._batch = np.zeros((BATCH, network.input_size, network.input_size, 3), np.uint8)

        @torch.no_grad()
        def encode(images: Tensor) -> Outputs:
            with mixed_precision(hardware.device):
                templates, patches = network.templates_and_patches(images)
            return templates.half(), patches.half()

        with _turn:
            network.to(hardware.device)
            self._encode = graphed(encode, hardware.device)
            for _ in range(EAGER_CALLS + 1):
                self._encode(torch.from_numpy(self._batch))

    def __call__(self, images: Sequence[Callable[[], Pixels]], *, with_patches: bool) -> Outputs:
        results: list[Future[Outputs]] = []
        for start in range(0, len(images), BATCH):  # a batch at a time, so that a large request starves nothing
            for pixels in self._hardware.map(lambda image: image(), images[start : start + BATCH]):
                results.append(Future())
                self._waiting.append((pixels, with_patches, results[-1]))
            while not results[-1].done():
                with _turn:
                    if not results[-1].done():
                        self._encode_waiting()
        templates, patches = zip(*(result.result() for result in results), strict=True)
        return torch.stack(templates), torch.stack(patches)

    def _encode_waiting(self) -> None:
        waiting = [self._waiting.popleft() for _ in range(min(BATCH, len(self._waiting)))]
        self._batch[: len(waiting)] = [pixels for pixels, _, _ in waiting]
        try:
            templates, patches = self._encode(torch.from_numpy(self._batch))
            templates = templates.cpu()
            found = [
                (templates[row], patches[row, : None if wanted else 0].cpu())
                for row, (_, wanted, _) in enumerate(waiting)
            ]
        except Exception as error:
            for _, _, result in waiting:
                result.set_exception(error)
        else:
            for (_, _, result), outputs in zip(waiting, found, strict=True):
                result.set_result(outputs)
