"""Version 0: a backbone as it was published, copied once into the store and shared by every classifier."""

import hashlib
from functools import partial
from pathlib import Path

from safetensors import SafetensorError

from app.encoding.hub import download, require_checkpoint
from app.encoding.version_files import MODEL_LOCK, VersionFiles, read_version, write_version
from app.errors import BadInput, Damaged
from app.learning.network import Network
from app.learning.pixels import RawPixels
from app.learning.pretrained import DEFAULT_INPUT_SIZE, PretrainedNetwork
from app.settings import PIXELS_BACKBONE
from app.store.blobs import BASES, MANIFEST, Blobs, sha256_of
from app.store.database import Store
from app.store.files import remove_folder


def ensure_base(store: Store, backbone: str, input_size: int | None) -> VersionFiles:
    """Return version 0 of `pixels`, a checkpoint folder or a hub name, and make whichever of its files are damaged.

    A hub name keeps the revision first fetched. Weights that are fitted to a small size have a key of their own,
    since a store may hold the unfitted ones for that size, and templates that they made.
    """
    is_folder = Path(backbone).is_absolute()
    revision = sha256_of(require_checkpoint(Path(backbone), backbone) / "model.safetensors") if is_folder else ""
    name = f"{backbone}\n{revision}\n{input_size}"
    ensure = partial(_ensure, store, backbone, revision, input_size)
    if backbone == PIXELS_BACKBONE or (input_size or DEFAULT_INPUT_SIZE) >= DEFAULT_INPUT_SIZE:
        return ensure(_key(name), fitted=False)
    if store.blobs.files.get(f"{_key(name)}/{MANIFEST}") is not None:
        ensure(_key(name), fitted=False)
    return ensure(_key(f"{name}\nfitted"), fitted=True)


def _key(name: str) -> str:
    return BASES + hashlib.sha256(name.encode()).hexdigest()[:24]


def _ensure(
    store: Store, backbone: str, revision: str, input_size: int | None, key: str, *, fitted: bool
) -> VersionFiles:
    blobs, is_folder = store.blobs, bool(revision)
    with store.database.lock(key.replace("/", "-")):
        try:
            return _read(blobs, key)
        except Damaged as error:
            damaged = error.facts["files"]
        network: Network
        if backbone == PIXELS_BACKBONE:
            network = RawPixels(input_size)
        else:
            checkpoint = Path(backbone) if is_folder else require_checkpoint(download(backbone), backbone)
            revision = revision or checkpoint.name
            network = _from_checkpoint(checkpoint, backbone, input_size)
            if fitted:
                network.backbone.fit_size(network.input_size)
        remove_folder(unfinished := blobs.local_folder(f"{key}.unfinished"))
        try:
            write_version(unfinished, network, {"backbone": backbone, "revision": revision})
            blobs.put_version(key, [f for f in unfinished.iterdir() if f.name in damaged or MANIFEST in damaged])
        finally:
            remove_folder(unfinished)
        return _read(blobs, key)


def _read(blobs: Blobs, key: str) -> VersionFiles:
    """No row may hold this manifest's checksum yet, so the manifest counts as whole if it can be parsed."""
    manifest = blobs.files.get(f"{key}/{MANIFEST}") or b""
    try:
        return read_version(blobs, key, hashlib.sha256(manifest).hexdigest())
    except ValueError as error:
        raise Damaged("The manifest is not JSON.", files=[MANIFEST]) from error


def _from_checkpoint(checkpoint: Path, backbone: str, input_size: int | None) -> PretrainedNetwork:
    try:
        with MODEL_LOCK:
            return PretrainedNetwork.from_checkpoint(checkpoint, input_size)
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise BadInput(f"Backbone {backbone!r} is not a readable checkpoint ({error!r}). Save it again.") from error
