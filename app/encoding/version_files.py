"""A version on disk: the network's files, and a manifest with their checksums and the output for a probe image."""

import hashlib
import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from app.errors import Unavailable
from app.learning.network import Network
from app.learning.pixels import ConvolutionalVae, RawPixels
from app.learning.pretrained import PretrainedNetwork
from app.store.blobs import make_folder, sync

FORMAT = 1
MANIFEST = "manifest.json"
MEMORY = "memory.safetensors"
PROBE_SIMILARITY = 0.98
KINDS: tuple[type[Network], ...] = (PretrainedNetwork, RawPixels, ConvolutionalVae)

# Loading and tracing a model change global state in transformers and torch.
MODEL_LOCK = threading.RLock()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def probe_image(size: int) -> Tensor:
    """Return uint8 [1, size, size, 3]. Stored probe outputs belong to this formula, so it can never change."""
    row, column = torch.meshgrid(torch.arange(size) * 256 // size, torch.arange(size) * 256 // size, indexing="ij")
    return torch.stack([row, column, (row // 64 + column // 64) % 2 * 255], dim=2).to(torch.uint8)[None]


@dataclass(frozen=True)
class VersionFiles:
    folder: Path
    manifest_sha256: str
    manifest: dict[str, Any]

    @property
    def description(self) -> dict[str, Any]:
        return self.manifest["network"]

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
) -> VersionFiles:
    """Write durably. `source` names the pretrained weights, and `memory` is what a night leaves for later ones."""
    make_folder(folder)
    network = network.cpu().eval()
    network.save(folder)
    if memory:
        save_file(memory, folder / MEMORY)
    with torch.no_grad():
        probe = network(probe_image(network.input_size))[0, 0]
    manifest = {
        "format": FORMAT,
        "kind": network.kind,
        "source": source,
        "network": network.describe(),
        "files": {file.name: sha256_of(file) for file in sorted(folder.iterdir())},
        "probe": [round(value, 5) for value in probe.tolist()],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, allow_nan=False))
    for path in (*folder.iterdir(), folder):
        sync(path)
    return VersionFiles(folder, sha256_of(folder / MANIFEST), manifest)


def read_version(folder: Path, manifest_sha256: str) -> VersionFiles:
    """Open a version after checking every file against its checksum."""
    _verify(folder / MANIFEST, manifest_sha256)
    manifest = json.loads((folder / MANIFEST).read_bytes())
    for name, sha256 in manifest["files"].items():
        _verify(folder / name, sha256)
    return VersionFiles(folder, manifest_sha256, manifest)


def _verify(file: Path, sha256: str) -> None:
    if not file.is_file() or sha256_of(file) != sha256:
        raise Unavailable(
            f"The version file {file.parent.name}/{file.name} is missing or damaged. "
            "Restore it from a backup, or activate another version."
        )
