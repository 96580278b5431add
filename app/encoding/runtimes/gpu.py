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

BATCH = 16

_turn = threading.Lock()  # for all networks, since capturing a graph needs the device to itself


class GpuRuntime:
    """Whichever request has the turn encodes the images of all that wait."""

    weight_bits: int | None = None

    def __init__(self, network: Network, hardware: Hardware) -> None:
        self._hardware = hardware
        self._waiting: deque[tuple[Pixels, Future[Tensor]]] = deque()
        self._batch = np.zeros((BATCH, network.input_size, network.input_size, 3), np.uint8)

        @torch.no_grad()
        def encode(images: Tensor) -> Tensor:
            with mixed_precision(hardware.device):
                return network(images).float()

        with _turn:
            network.to(hardware.device)
            self._encode = graphed(encode, hardware.device)
            for _ in range(EAGER_CALLS + 1):
                self._encode(torch.from_numpy(self._batch))

    def __call__(self, images: Sequence[Callable[[], Pixels]]) -> Tensor:
        templates: list[Future[Tensor]] = []
        for start in range(0, len(images), BATCH):  # a batch at a time, so that a large request starves nothing
            decoded = self._hardware.map(lambda image: image(), images[start : start + BATCH])
            templates += [Future() for _ in decoded]
            self._waiting.extend(zip(decoded, templates[start:], strict=True))
            while not templates[-1].done():
                with _turn:
                    if not templates[-1].done():
                        self._encode_waiting()
        return torch.stack([template.result() for template in templates])

    def _encode_waiting(self) -> None:
        images, templates = zip(*(self._waiting.popleft() for _ in range(min(BATCH, len(self._waiting)))), strict=True)
        self._batch[: len(images)] = images
        try:
            found = self._encode(torch.from_numpy(self._batch))[: len(images)].cpu()
        except Exception as error:
            for template in templates:
                template.set_exception(error)
        else:
            for template, own in zip(templates, found, strict=True):
                template.set_result(own)
