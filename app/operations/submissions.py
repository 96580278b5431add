"""An image with what was said of it, checked against the limits before anything is decoded."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from app.encoding.decoding.decode import Upload, inspect
from app.errors import BadInput, TooLarge
from app.operations.text import clean_label, storable
from app.settings import MEGABYTE, Settings

MAX_EXTERNAL_ID_CHARACTERS = 500
MAX_METADATA_BYTES = 16_000
MAX_METADATA_DEPTH = 64  # replies can be written to about 250 levels, and some clients' parsers stop near 100
TOO_DEEP = f"`metadata` is nested past the limit of {MAX_METADATA_DEPTH} levels. Flatten it."
Split = Literal["train", "test"]


@dataclass(frozen=True)
class Submission:
    upload: Upload
    media_type: str
    content_hash: str
    label: str | None
    external_id: str | None
    metadata: dict[str, Any] | None
    split: Split | None = None  # without one, a new sample is taught and a stored one stays where it is


def check_count(settings: Settings, count: int) -> None:
    if not count:
        raise BadInput("The request holds no image. Send one as the body, as an `image` part, or in `images`.")
    if count > settings.max_request_images:
        raise TooLarge(f"The request is past the limit of {settings.max_request_images} images. Split it.")


def submit(
    settings: Settings,
    upload: Upload,
    label: str | None,
    external_id: str | None,
    metadata: object,
    split: str | None = None,
) -> Submission:
    if split is not None and split not in get_args(Split):
        raise BadInput(f"The split of {upload.name} is {split[:60]!r}. It must be 'train' or 'test'.")
    if len(upload.data) > settings.max_image_megabytes * MEGABYTE:
        raise TooLarge(f"{upload.name} is past the limit of {settings.max_image_megabytes:g} MB. Scale it down.")
    if external_id is not None and len(external_id) > MAX_EXTERNAL_ID_CHARACTERS:
        raise TooLarge(
            f"The external_id of {upload.name} is past the limit of {MAX_EXTERNAL_ID_CHARACTERS} characters."
        )
    return Submission(
        upload,
        inspect(upload, max_megapixels=settings.max_image_megapixels),
        hashlib.sha256(upload.data).hexdigest(),
        None if label is None else clean_label(label, settings.max_label_characters),
        storable(external_id, "The external_id") if external_id else None,
        None if metadata is None else _checked_metadata(metadata, upload.name),
        cast(Split | None, split),
    )


def _checked_metadata(metadata: object, name: str) -> dict[str, Any]:
    if not isinstance(metadata, dict):
        raise BadInput(f'The metadata of {name} must be a JSON object, such as {{"camera": 3}}.')
    if _is_deeper(metadata, MAX_METADATA_DEPTH):
        raise BadInput(TOO_DEEP)
    try:
        size = len(json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode())
    except ValueError as error:
        raise BadInput(
            f"The metadata of {name} holds broken Unicode or a number that is not finite. Remove it."
        ) from error
    if size > MAX_METADATA_BYTES:
        raise TooLarge(f"The metadata of {name} is past the limit of {MAX_METADATA_BYTES} bytes.")
    return metadata


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    return not levels or any(
        _is_deeper(item, levels - 1) for item in (value.values() if isinstance(value, dict) else value)
    )
