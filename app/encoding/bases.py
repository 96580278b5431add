"""Version 0: a backbone as it was published, copied once into the data folder and shared by every classifier."""

import hashlib
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from safetensors import SafetensorError

from app.encoding.version_files import MANIFEST, MODEL_LOCK, VersionFiles, read_version, sha256_of, write_version
from app.errors import BadInput, Unavailable
from app.learning.network import Network
from app.learning.pixels import RawPixels
from app.learning.pretrained import PretrainedNetwork
from app.settings import DEFAULT_BACKBONE, PIXELS_BACKBONE
from app.store.blobs import Blobs, make_folder, remove_folder, sync

PINNED_REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
CHECKPOINT_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]

log = logging.getLogger(__name__)


def ensure_base(blobs: Blobs, backbone: str, input_size: int | None) -> VersionFiles:
    """Return version 0 of `pixels`, a checkpoint folder or a hub name. A hub name keeps the revision first fetched."""
    is_folder = Path(backbone).is_absolute()
    revision = sha256_of(_complete(Path(backbone), backbone) / "model.safetensors") if is_folder else ""
    folder = blobs.root / "bases" / hashlib.sha256(f"{backbone}\n{revision}\n{input_size}".encode()).hexdigest()[:24]
    make_folder(folder.parent)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            network: Network
            if backbone == PIXELS_BACKBONE:
                network = RawPixels(input_size)
            else:
                checkpoint = Path(backbone) if is_folder else _complete(_download(backbone), backbone)
                revision = revision or checkpoint.name
                network = _from_checkpoint(checkpoint, backbone, input_size)
            unfinished = folder.with_suffix(".unfinished")
            remove_folder(unfinished)
            write_version(unfinished, network, {"backbone": backbone, "revision": revision})
            unfinished.rename(folder)
            sync(folder.parent)
    return read_version(folder, sha256_of(folder / MANIFEST))


def _from_checkpoint(checkpoint: Path, backbone: str, input_size: int | None) -> Network:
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
