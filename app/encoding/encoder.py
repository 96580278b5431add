"""A version that is loaded, compiled and checked, and the stored form of its templates."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from app.encoding.decoding.decode import Pixels, Upload
from app.encoding.reading import Reading
from app.encoding.runtimes.gpu import GpuRuntime
from app.encoding.runtimes.hardware import Hardware
from app.encoding.runtimes.integers import round_weights
from app.encoding.version_files import VersionFiles, probe_image
from app.learning.networks.network import Network

STORED_DTYPE = "<f2"


class Runtime(Protocol):
    weight_bits: int | None  # if it computes in integers

    def __call__(self, images: Sequence[Callable[[], Pixels]]) -> Tensor:
        """Decode and encode at least one image into float32 templates [images, 2, width], on the CPU."""


class Encoder:
    def __init__(self, files: VersionFiles, hardware: Hardware) -> None:
        self.files = files
        self.input_size: int = files.description["input_size"]
        self.mu_bytes = len(files.manifest["probe"]) * np.dtype(STORED_DTYPE).itemsize
        self._runtime = _compile(files, hardware)
        probe = probe_image(self.input_size)[0].numpy()
        files.check_probe(self._runtime([lambda: probe] * hardware.threads)[0])  # once a thread, to warm each

    def encode(self, uploads: Sequence[Upload], reading: Reading) -> Tensor:
        """Return float16 templates [uploads, 2, width]: rounded as stored, so that a restart changes nothing."""
        return self.encode_pixels([partial(reading.pixels, upload, self.input_size) for upload in uploads])

    def encode_pixels(self, images: Sequence[Callable[[], Pixels]]) -> Tensor:
        return self._runtime(images).half()

    def as_served(self, network: Network) -> Network:
        """Round the weights of this version's network in place, as this encoder has."""
        if bits := self._runtime.weight_bits:
            round_weights(network, bits)
        return network


def _compile(files: VersionFiles, hardware: Hardware) -> Runtime:
    if hardware.device.type == "cuda":
        return GpuRuntime(files.load_network(), hardware)
    from app.encoding.runtimes.cpu import CpuRuntime  # only here, so that a GPU machine can do without OpenVINO

    return CpuRuntime(files, hardware)


def pack(template: Tensor) -> bytes:
    return template.numpy().astype(STORED_DTYPE).tobytes()


def unpack(stored: Sequence[bytes]) -> Tensor:
    """Return float16 templates [rows, 2, width] for at least one row."""
    return torch.from_numpy(np.frombuffer(bytearray().join(stored), STORED_DTYPE).reshape(len(stored), 2, -1))
