"""A network compiled by OpenVINO for this CPU. One image makes one run, so no image affects another."""

import io
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, ClassVar

import numpy as np
import openvino
import torch
from torch import Tensor

from app.encoding.decoding.decode import Pixels
from app.encoding.runtimes.hardware import Hardware
from app.encoding.runtimes.integers import use_integers
from app.encoding.runtimes.precision import has_fast_bfloat16, integer_weight_bits
from app.encoding.version_files import MODEL_LOCK, VersionFiles, probe_image
from app.learning.networks.network import Network, WithPatches

INTEGER_SIMILARITY = 0.99  # to the template in floats. It is above `PROBE_SIMILARITY`, which every load must then pass.
MOST_THREADS_AN_IMAGE = 4  # one image's matrices are small, so each further thread saves less
MOST_WIDENED = 2  # runtimes with a second copy of their model, which takes 150 MB for the default backbone
WIDENING_PAUSE_SECONDS = 10  # or classifiers that are asked in turn would keep loading copies and dropping each other's
INTEGER_OUTPUT = "templates_from_integers"  # the output's name is how a compiled copy says what it is
CORE = openvino.Core()
Outputs = tuple[Tensor, Tensor]  # templates and patches


class Compiled:
    """Runs `streams` images at once, each on `threads` threads."""

    def __init__(self, model: bytes, *, streams: int, threads: int) -> None:
        self._model = CORE.import_model(io.BytesIO(model), "CPU", _options(streams, threads))
        self.uses_integers = INTEGER_OUTPUT in self._model.output(0).names
        self._idle: list[Any] = []  # a request holds a run's buffers

    def __call__(self, image: Pixels, *, with_patches: bool = False) -> Outputs:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        templates, patches = map(torch.from_numpy, request.infer([image[None]], share_outputs=True).values())
        outputs = templates[0].half(), patches[0, : None if with_patches else 0].half()  # which copies them
        self._idle.append(request)
        return outputs


class CpuRuntime:
    """Each core takes an image of its own, but an image that is alone gets several.

    That takes a second copy of the model, which only the last few runtimes to ask for one have.
    """

    _widened: ClassVar[list[weakref.ref[CpuRuntime]]] = []
    _widened_at: ClassVar[float] = -math.inf

    def __init__(self, files: VersionFiles, hardware: Hardware) -> None:
        self._files, self._hardware, images = files, hardware, trial_images(files.description["input_size"])
        with MODEL_LOCK:
            if (model := files.compiled.read(_recipe())) is None:
                files.compiled.write(_recipe(), model := _compile(files.load_network, images))
            self._narrow = Compiled(model, streams=hardware.threads, threads=1)
            # OpenVINO's bindings set themselves up in their first call, which can deadlock if two threads make it.
            self._trial = images[0], self._narrow(images[0], with_patches=True)
        self.weight_bits = integer_weight_bits() if self._narrow.uses_integers else None
        self._wide: Compiled | None = None
        self._may_widen = hardware.threads > 1 and files.is_pretrained

    def __call__(self, images: Sequence[Callable[[], Pixels]], *, with_patches: bool) -> Outputs:
        def encode(image: Callable[[], Pixels]) -> Outputs:
            pixels = image()
            if len(images) > 1 or not self._hardware.has_one_task:
                return self._narrow(pixels, with_patches=with_patches)
            if self._may_widen and not self._wide and time.monotonic() - self._widened_at > WIDENING_PAUSE_SECONDS:
                CpuRuntime._widened_at = time.monotonic()
                threading.Thread(target=self._widen).start()
            return (self._wide or self._narrow)(pixels, with_patches=with_patches)

        templates, patches = zip(*self._hardware.map(encode, images), strict=True)
        return torch.stack(templates), torch.stack(patches)

    def _widen(self) -> None:
        model, (image, expected) = self._files.compiled.read(_recipe()), self._trial
        wide = model and Compiled(model, streams=1, threads=min(self._hardware.threads, MOST_THREADS_AN_IMAGE))
        if not wide or not all(map(torch.equal, wide(image, with_patches=True), expected, strict=True)):
            self._may_widen = False  # or an answer would depend on what else is in flight
            return
        self._wide = wide
        self._widened.append(weakref.ref(self))
        if len(self._widened) > MOST_WIDENED and (oldest := self._widened.pop(0)()):
            oldest._wide = None


def trial_images(size: int) -> list[Pixels]:
    """Return smooth colours, and thin lines on white, which is where rounding does most harm."""
    row, column = np.mgrid[:size, :size] / size
    ink = (abs(np.hypot(row - 0.5, column - 0.4) - 0.25) < 0.02) | (abs(row - column) < 0.02)
    return [probe_image(size)[0].numpy(), np.repeat(np.where(ink, 0, 255).astype(np.uint8)[..., None], 3, axis=2)]


def _compile(load_network: Callable[[], Network], images: list[Pixels]) -> bytes:
    """Use integers where the CPU is quick at them, unless they change this network's templates too much."""
    network = load_network()
    with torch.no_grad():
        exact = network(torch.from_numpy(np.stack(images)))[:, 0]
    if (bits := integer_weight_bits()) and use_integers(network, bits):
        model = _convert(network, INTEGER_OUTPUT)
        found = torch.stack([template for template, _ in map(Compiled(model, streams=1, threads=1), images)])
        if torch.cosine_similarity(found[:, 0].float(), exact).min() >= INTEGER_SIMILARITY:
            return model
        network = load_network()
    return _convert(network, "templates_from_floats")


def _convert(network: Network, output_name: str) -> bytes:
    example = torch.zeros(1, network.input_size, network.input_size, 3, dtype=torch.uint8)
    with torch.no_grad():
        model = openvino.convert_model(
            torch.export.export(WithPatches(network), (example,)), input=[tuple(example.shape)]
        )
    model.output(0).set_names({output_name})
    return CORE.compile_model(model, "CPU", _options(1, 1)).export_model().getvalue()


def _options(streams: int, threads: int) -> dict[str, object]:
    return {
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams * threads,
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": "bf16" if has_fast_bfloat16(torch.device("cpu")) else "f32",
    }


def _recipe() -> str:
    """Name everything that a compiled model depends on, besides its version."""
    return repr((version("nightschool"), INTEGER_OUTPUT, openvino.__version__, dict(torch.cpu.get_capabilities())))
