"""A version that is loaded, compiled and checked, and the stored form of its templates."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Protocol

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
Look = Callable[[int, Pixels], None]  # is shown each upload's row and pixels, on the thread that decoded it


class Encoded(NamedTuple):
    """Both are float16: rounded as templates are stored, so that a restart changes nothing."""

    templates: Tensor  # [images, 2, width]
    patches: Tensor  # [images, cells, channels], with no cells unless they were asked for

    def rows(self, rows: list[int]) -> Encoded:
        return Encoded(self.templates[rows], self.patches[rows])


class Runtime(Protocol):
    weight_bits: int | None  # if it computes in integers

    def __call__(self, images: Sequence[Callable[[], Pixels]], *, with_patches: bool) -> tuple[Tensor, Tensor]:
        """Decode and encode at least one image into the fields of `Encoded`, on the CPU."""


class Encoder:
    def __init__(self, files: VersionFiles, hardware: Hardware) -> None:
        self.files = files
        self.input_size: int = files.description["input_size"]
        self.mu_bytes = len(files.manifest["probe"]) * np.dtype(STORED_DTYPE).itemsize
        self._runtime = _compile(files, hardware)
        probe = probe_image(self.input_size)[0].numpy()
        templates, patches = self.encode_pixels([lambda: probe] * hardware.threads)  # once a thread, to warm each
        files.check_probe(templates[0])
        self.patch_channels = patches.shape[2]

    @cached_property
    def patch_offset(self) -> int:
        """Only a heat map needs it, and a process with a compiled copy otherwise never loads the network."""
        return self.files.load_network().patch_offset

    def encode(
        self, uploads: Sequence[Upload], reading: Reading, *, with_patches: bool = False, look: Look | None = None
    ) -> Encoded:
        def pixels_of(row: int) -> Pixels:
            pixels = reading.pixels(uploads[row], self.input_size)
            if look:
                look(row, pixels)
            return pixels

        return self.encode_pixels([partial(pixels_of, row) for row in range(len(uploads))], with_patches=with_patches)

    def encode_pixels(self, images: Sequence[Callable[[], Pixels]], *, with_patches: bool = False) -> Encoded:
        return Encoded(*self._runtime(images, with_patches=with_patches))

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
