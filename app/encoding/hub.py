"""Fetching a backbone's checkpoint from the model hub."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

from app.errors import BadInput, Unavailable
from app.settings import DEFAULT_BACKBONE

PINNED_REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
CHECKPOINT_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]

log = logging.getLogger(__name__)


def require_checkpoint(checkpoint: Path, backbone: str) -> Path:
    if missing := [name for name in CHECKPOINT_FILES if not (checkpoint / name).is_file()]:
        raise BadInput(f"Backbone {backbone!r} lacks {', '.join(missing)}. Choose a checkpoint saved as safetensors.")
    return checkpoint


def download(backbone: str) -> Path:
    fetch = partial(
        snapshot_download, backbone, revision=PINNED_REVISIONS.get(backbone), allow_patterns=CHECKPOINT_FILES
    )
    try:
        with suppress(FileNotFoundError, BadInput):
            return require_checkpoint(Path(fetch(local_files_only=True)), backbone)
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
