"""A network compiled for this process's hardware. An image's template never depends on what it was sent with."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from app.encoding.decode import Pixels
from app.encoding.hardware import Hardware
from app.learning.network import Network
from app.learning.precision import has_fast_bfloat16, mixed_precision

CUDA_BATCH = 16


class Runtime(Protocol):
    def __call__(self, images: Sequence[Callable[[], Pixels]]) -> Tensor:
        """Decode and encode at least one image into float32 templates [images, 2, width], on the CPU."""


class OpenVinoRuntime:
    """One image a run, and one run a core."""

    def __init__(self, network: Network, hardware: Hardware) -> None:
        import openvino  # only here, so that a GPU machine can do without it

        example = torch.zeros(1, network.input_size, network.input_size, 3, dtype=torch.uint8)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():  # tracing warns of every fixed shape
            model = openvino.convert_model(network, example_input=example, input=[tuple(example.shape)])
        options = {
            "NUM_STREAMS": hardware.threads,
            "INFERENCE_NUM_THREADS": hardware.threads,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "bf16" if has_fast_bfloat16(hardware.device) else "f32",
        }
        self._model = openvino.Core().compile_model(model, "CPU", options)
        self._hardware, self._local = hardware, threading.local()
        # OpenVINO's bindings set themselves up in their first call, which can deadlock if two threads make it at once.
        self._encode(example[0].numpy)

    def __call__(self, images: Sequence[Callable[[], Pixels]]) -> Tensor:
        return torch.from_numpy(np.concatenate(self._hardware.map(self._encode, images)))

    def _encode(self, image: Callable[[], Pixels]) -> np.ndarray:
        if not hasattr(self._local, "request"):
            self._local.request = self._model.create_infer_request()
        return self._local.request.infer([image()[None]])[0]


class PaddedRuntime:
    """Torch on batches of one fixed shape, so that a GPU picks the same kernels whatever the number of images."""

    def __init__(self, network: Network, hardware: Hardware) -> None:
        self._network, self._hardware = network.to(hardware.device), hardware

    def __call__(self, images: Sequence[Callable[[], Pixels]]) -> Tensor:
        pixels = torch.from_numpy(np.stack(self._hardware.map(lambda image: image(), images)))
        device, templates = self._hardware.device, []
        with torch.no_grad(), mixed_precision(device):
            for part in pixels.to(device).split(CUDA_BATCH):
                batch = torch.cat([part, part.new_zeros(CUDA_BATCH - len(part), *part.shape[1:])])
                templates.append(self._network(batch)[: len(part)].float())
        return torch.cat(templates).cpu()


def compile_network(network: Network, hardware: Hardware) -> Runtime:
    return (PaddedRuntime if hardware.device.type == "cuda" else OpenVinoRuntime)(network, hardware)
