"""Version 0: a backbone as it was published, copied once into the store and shared by every classifier."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safetensors import SafetensorError

from app.encoding.hub import download, require_checkpoint
from app.encoding.version_files import MODEL_LOCK, VersionFiles, read_version, write_version
from app.errors import BadInput, Damaged
from app.learning.networks.network import Network
from app.learning.networks.pixels import RawPixels
from app.learning.networks.pretrained import PretrainedNetwork
from app.settings import PIXELS_BACKBONE
from app.store.bases import Edition, base_key, base_lock, latest_edition
from app.store.blobs import MANIFEST, Blobs, sha256_of
from app.store.database import Store
from app.store.files import remove_folder


def ensure_base(store: Store, backbone: str, input_size: int | None) -> VersionFiles:
    with holding_base(store, backbone, input_size) as base:
        return base


@contextmanager
def holding_base(store: Store, backbone: str, input_size: int | None) -> Iterator[VersionFiles]:
    """Give version 0 of `pixels`, a checkpoint folder or a hub name, and keep it from being swept meanwhile.

    A hub name keeps the revision first fetched. Earlier editions that the store holds are mended on the way.
    """
    is_folder = Path(backbone).is_absolute()
    revision = sha256_of(require_checkpoint(Path(backbone), backbone) / "model.safetensors") if is_folder else ""
    latest, first = latest_edition(backbone), None
    with ExitStack() as locks:
        for edition in (edition for edition in Edition if edition != latest):
            key = base_key(backbone, revision, input_size, edition)
            if store.blobs.files.get(f"{key}/{MANIFEST}") is not None:
                locks.enter_context(base_lock(store, key))
                earlier = _ensure(store.blobs, backbone, revision, input_size, edition)
                first = earlier if edition == Edition.FIRST else first
        locks.enter_context(base_lock(store, base_key(backbone, revision, input_size, latest)))
        yield _ensure(store.blobs, backbone, revision, input_size, latest, first)


def _ensure(
    blobs: Blobs,
    backbone: str,
    revision: str,
    input_size: int | None,
    edition: Edition,
    first_edition: VersionFiles | None = None,
) -> VersionFiles:
    """Make whichever of a base's files are missing or damaged. A stored `first_edition` spares asking the hub again."""
    key = base_key(backbone, revision, input_size, edition)
    try:
        return _read(blobs, key)
    except Damaged as error:
        damaged = error.facts["files"]
    network: Network
    if backbone == PIXELS_BACKBONE:
        network = RawPixels(input_size)
    elif first_edition:
        network, revision = first_edition.load_network(), first_edition.manifest["source"]["revision"]
        network.renew(input_size)
    else:
        checkpoint = Path(backbone) if revision else require_checkpoint(download(backbone), backbone)
        revision = revision or checkpoint.name
        network = _from_checkpoint(checkpoint, backbone, input_size, edition)
        if edition == Edition.CUT_POSITIONS:
            network.backbone.cut_positions(network.input_size)
    remove_folder(unfinished := blobs.local_folder(f"{key}.unfinished"))
    try:
        write_version(unfinished, network, {"backbone": backbone, "revision": revision})
        blobs.put_version(key, [file for file in unfinished.iterdir() if file.name in damaged or MANIFEST in damaged])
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


def _from_checkpoint(checkpoint: Path, backbone: str, input_size: int | None, edition: Edition) -> PretrainedNetwork:
    try:
        with MODEL_LOCK:
            return PretrainedNetwork.from_checkpoint(
                checkpoint, input_size, first_format=edition != Edition.LISTED_POOLING
            )
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise BadInput(f"Backbone {backbone!r} is not a readable checkpoint ({error!r}). Save it again.") from error
