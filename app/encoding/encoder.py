"""A version that is loaded, compiled and checked, and the stored form of its templates."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from app.encoding.crop import Crop
from app.encoding.decode import Upload, decode
from app.encoding.hardware import Hardware
from app.encoding.runtimes import compile_network
from app.encoding.version_files import MODEL_LOCK, VersionFiles, probe_image

STORED_DTYPE = "<f2"


class Encoder:
    def __init__(self, files: VersionFiles, hardware: Hardware) -> None:
        self.files = files
        self.input_size: int = files.description["input_size"]
        with MODEL_LOCK:
            self._runtime = compile_network(files.load_network(), hardware)
        probe = probe_image(self.input_size)[0].numpy()
        files.check_probe(self._runtime([lambda: probe] * hardware.threads)[0])  # once a thread, to warm each

    def encode(self, uploads: Sequence[Upload], crop: Crop | None) -> Tensor:
        """Return float16 templates [uploads, 2, width]: rounded as stored, so that a restart changes nothing."""
        return self._runtime([partial(decode, upload, self.input_size, crop) for upload in uploads]).half()


def pack(template: Tensor) -> bytes:
    return template.numpy().astype(STORED_DTYPE).tobytes()


def unpack(stored: Sequence[bytes]) -> Tensor:
    """Return float16 templates [rows, 2, width] for at least one row."""
    return torch.from_numpy(np.frombuffer(bytearray().join(stored), STORED_DTYPE).reshape(len(stored), 2, -1))
