"""A version on disk: the network's files, and a manifest with their checksums and the output for a probe image."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from app.errors import StoreUnavailable, Unavailable
from app.learning.networks.network import Network
from app.learning.networks.pixels import ConvolutionalVae, RawPixels
from app.learning.networks.pretrained import PretrainedNetwork
from app.store.blobs import MANIFEST, Blobs, sha256_of
from app.store.compiled import CompiledCopy
from app.store.files import disk_errors, make_folder

FORMAT = 2  # adds `pooling` to the description of a pretrained network
MEMORY = "memory.safetensors"
PROBE_SIMILARITY = 0.98  # leaves room for another machine's rounding, and no more
KINDS: tuple[type[Network], ...] = (PretrainedNetwork, RawPixels, ConvolutionalVae)

# Loading and tracing a model change global state in transformers and torch.
MODEL_LOCK = threading.RLock()


def probe_image(size: int) -> Tensor:
    """Return uint8 [1, size, size, 3]. Stored probe outputs belong to this formula, so it can never change."""
    row, column = torch.meshgrid(torch.arange(size) * 256 // size, torch.arange(size) * 256 // size, indexing="ij")
    return torch.stack([row, column, (row // 64 + column // 64) % 2 * 255], dim=2).to(torch.uint8)[None]


@dataclass(frozen=True)
class VersionFiles:
    key: str
    folder: Path
    manifest_sha256: str
    manifest: dict[str, Any]
    compiled: CompiledCopy

    @property
    def description(self) -> dict[str, Any]:
        return self.manifest["network"]

    @property
    def is_pretrained(self) -> bool:
        return self.manifest["kind"] == PretrainedNetwork.kind

    def stored(self) -> dict[str, object]:
        """Return the columns of a version's row that follow from its files."""
        return {
            "backbone": self.manifest["source"]["backbone"],
            "folder": self.key,
            "manifest_sha256": self.manifest_sha256,
            "copies_images": self.manifest["kind"] == RawPixels.kind,
        }

    def load_network(self) -> Network:
        kind = next(kind for kind in KINDS if kind.kind == self.manifest["kind"])
        with MODEL_LOCK:
            return kind.load(self.folder, self.description)

    def load_memory(self) -> dict[str, Tensor]:
        return load_file(self.folder / MEMORY) if MEMORY in self.manifest["files"] else {}

    def check_probe(self, template: Tensor) -> None:
        similarity = float(torch.cosine_similarity(template[0].float(), torch.tensor(self.manifest["probe"]), dim=0))
        if not similarity >= PROBE_SIMILARITY:
            raise Unavailable(
                f"The version in {self.folder.name} gives other outputs on this hardware than where it was made "
                f"(similarity {similarity:.3f}). Activate another version."
            )


def write_version(
    folder: Path, network: Network, source: dict[str, str], memory: dict[str, Tensor] | None = None
) -> str:
    """Return the manifest's checksum. `source` names the pretrained weights; `memory` is left for later nights."""
    network = network.cpu().eval()
    with torch.no_grad():
        probe = network(probe_image(network.input_size))[0, 0]
    with disk_errors():
        make_folder(folder)
        try:
            network.save(folder)
            if memory:
                save_file(memory, folder / MEMORY)
        except SafetensorError as error:
            raise StoreUnavailable(f"The version could not be written ({error}). Check the disk.") from error
        manifest = {
            "format": FORMAT if "pooling" in network.describe() else 1,
            "kind": network.kind,
            "source": source,
            "network": network.describe(),
            "files": {file.name: sha256_of(file) for file in sorted(folder.iterdir())},
            "probe": [round(value, 5) for value in probe.tolist()],
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, allow_nan=False))
        return sha256_of(folder / MANIFEST)


def read_version(blobs: Blobs, key: str, manifest_sha256: str) -> VersionFiles:
    folder = blobs.open_version(key, manifest_sha256)
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] > FORMAT:
        raise Unavailable(f"The version in {key} was written by a newer release. Upgrade Nightschool.")
    return VersionFiles(key, folder, manifest_sha256, manifest, blobs.compiled(key, manifest_sha256))
