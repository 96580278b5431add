"""Fetching a backbone's checkpoint from the model hub."""

import errno
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import constants, model_info, snapshot_download
from huggingface_hub.errors import (
    DisabledRepoError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from app.errors import BadInput, NightschoolError, Unavailable
from app.settings import DEFAULT_BACKBONE

PINNED_REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
CHECKPOINT_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]
WITHOUT_THE_HUB = "set NIGHTSCHOOL_BACKBONE to the absolute path of a folder with the checkpoint, or to 'pixels'"
CACHE_FAULTS = {
    errno.ENOSPC: "its disk is full",
    errno.EDQUOT: "its disk is full",
    errno.EROFS: "it is read-only",
    errno.EACCES: "the server may not write there",
    errno.ENOTDIR: "it is not a folder",
}

log = logging.getLogger(__name__)
logging.getLogger("huggingface_hub").handlers.clear()  # or each of its warnings would be in the log twice


def require_checkpoint(checkpoint: Path, backbone: str) -> Path:
    if missing := [name for name in CHECKPOINT_FILES if not (checkpoint / name).is_file()]:
        raise BadInput(f"Backbone {backbone!r} lacks {', '.join(missing)}. Choose a checkpoint saved as safetensors.")
    return checkpoint


def download(backbone: str) -> Path:
    revision = PINNED_REVISIONS.get(backbone)
    fetch = partial(snapshot_download, backbone, revision=revision, allow_patterns=CHECKPOINT_FILES)
    try:
        with suppress(FileNotFoundError, BadInput):
            return require_checkpoint(Path(fetch(local_files_only=True)), backbone)
        log.info("Fetching %s from the model hub", backbone)
        # This fails at once. The download would try a dead hub for half a minute, or return a partly cached folder.
        model_info(backbone, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(fetch())
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it is built on
        raise _explain(error, backbone) from error


def _explain(error: BaseException, backbone: str) -> NightschoolError:
    """The hub's client wraps most errors in one that blames the connection, so the causes decide."""
    failed = f"Backbone {backbone!r} is not cached, and could not be fetched from the model hub"
    causes = list(_causes(error))
    for cause in causes:
        match cause:
            case GatedRepoError():
                return BadInput(
                    f"Backbone {backbone!r} is gated. Ask for access on its page of the model hub, "
                    "and give the server that account's token as HF_TOKEN."
                )
            case DisabledRepoError():
                return BadInput(f"The model hub has disabled backbone {backbone!r}. Choose another.")
            case HFValidationError() | RepositoryNotFoundError():
                return BadInput(
                    f"Backbone {backbone!r} is not on the model hub, or is private and needs HF_TOKEN. "
                    "Give a hub name, a folder's absolute path, or 'pixels'."
                )
            case RevisionNotFoundError():
                return Unavailable(f"{failed}, which lacks its revision. Check HF_ENDPOINT, or {WITHOUT_THE_HUB}.")
            case OfflineModeIsEnabled():
                return Unavailable(f"{failed}, since HF_HUB_OFFLINE is set. Unset it once, or {WITHOUT_THE_HUB}.")
            case HfHubHTTPError():
                status = cause.response.status_code
                return Unavailable(f"{failed}, which answered {status}. {_remedy_for(status)}, or {WITHOUT_THE_HUB}.")
    if any(kind.__name__ == "TransportError" for cause in causes for kind in type(cause).__mro__):
        reason = f"{type(causes[-1]).__name__}: {causes[-1]}"
        return Unavailable(f"{failed} ({reason}). Connect to huggingface.co once, or {WITHOUT_THE_HUB}.")
    for number, fault in CACHE_FAULTS.items():
        # By the words and not the number, since the native downloader gives only words.
        if any(os.strerror(number) in str(cause) for cause in causes):
            return Unavailable(
                f"Backbone {backbone!r} could not be saved in {constants.HF_HUB_CACHE}, since {fault}. "
                "Mend that, or set HF_HOME to another folder."
            )
    reason = re.sub(r"https?://\S+", "its address", str(error).partition("\n")[0])  # which may be signed
    return Unavailable(f"{failed} ({type(error).__name__}: {reason}). Try again, or {WITHOUT_THE_HUB}.")


def _remedy_for(status: int) -> str:
    match status:
        case HTTPStatus.UNAUTHORIZED | HTTPStatus.FORBIDDEN:
            return "Check HF_TOKEN and its rights"
        case HTTPStatus.TOO_MANY_REQUESTS:
            return "Wait until its rate limit has passed"
    return "Try again later"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
