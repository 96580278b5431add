"""Version 0: a backbone as it was published, copied once into the store and shared by every classifier."""

import hashlib
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from safetensors import SafetensorError

from app.encoding.version_files import MODEL_LOCK, VersionFiles, read_version, write_version
from app.errors import BadInput, Damaged, Unavailable
from app.learning.network import Network
from app.learning.pixels import RawPixels
from app.learning.pretrained import DEFAULT_INPUT_SIZE, PretrainedNetwork
from app.settings import DEFAULT_BACKBONE, PIXELS_BACKBONE
from app.store.blobs import BASES, MANIFEST, Blobs, sha256_of
from app.store.database import Store
from app.store.files import remove_folder

PINNED_REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
CHECKPOINT_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]

log = logging.getLogger(__name__)


def ensure_base(store: Store, backbone: str, input_size: int | None) -> VersionFiles:
    """Return version 0 of `pixels`, a checkpoint folder or a hub name, and make whichever of its files are damaged.

    A hub name keeps the revision first fetched. Weights that are fitted to a small size have a key of their own,
    since a store may hold the unfitted ones for that size, and templates that they made.
    """
    is_folder = Path(backbone).is_absolute()
    revision = sha256_of(_complete(Path(backbone), backbone) / "model.safetensors") if is_folder else ""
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
            checkpoint = Path(backbone) if is_folder else _complete(_download(backbone), backbone)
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


def _complete(checkpoint: Path, backbone: str) -> Path:
    if missing := [name for name in CHECKPOINT_FILES if not (checkpoint / name).is_file()]:
        raise BadInput(f"Backbone {backbone!r} lacks {', '.join(missing)}. Choose a checkpoint saved as safetensors.")
    return checkpoint


def _download(backbone: str) -> Path:
    fetch = partial(
        snapshot_download, backbone, revision=PINNED_REVISIONS.get(backbone), allow_patterns=CHECKPOINT_FILES
    )
    try:
        with suppress(FileNotFoundError, BadInput):
            return _complete(Path(fetch(local_files_only=True)), backbone)
        log.info("Fetching %s from the model hub", backbone)
        return Path(fetch())
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise BadInput(
            f"Backbone {backbone!r} is not on the model hub. Give a hub name, a folder's absolute path, or 'pixels'."
        ) from error
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it is built on
        raise Unavailable(
            f"Backbone {backbone!r} is not cached, and could not be fetched from the model hub "
            f"({type(error).__name__}). Connect to huggingface.co once, or set NIGHTSCHOOL_BACKBONE to the absolute "
            "path of a folder with the checkpoint, or to 'pixels'."
        ) from error
