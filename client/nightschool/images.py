"""An image in any of the forms that programs hold one in, as a file that can be sent."""

import io
import os
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol

from nightschool.errors import BadInput
from nightschool.importers.options import Box

if TYPE_CHECKING:
    import PIL.Image

PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by the number of channels
PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
Opener = Callable[[], IO[bytes]]


class Array(Protocol):
    """Such as NumPy's: [height, width] or [height, width, channels], in the order red, green, blue."""

    def __array__(self) -> Any: ...


type Image = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | PIL.Image.Image | Array


@dataclass(frozen=True)
class Item:
    name: str  # as the user knows the image
    open: Opener
    label: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # external_id, metadata and split
    part_of: tuple[str, Box] | None = None  # the file that it is cut from


def opener_of(path: Path) -> Opener:
    return lambda: path.open("rb")


def is_one_image(value: object) -> bool:
    """Anything else is taken as a collection of images."""
    if hasattr(value, "ndim") and not isinstance(value, memoryview):
        return value.ndim != 4
    is_plain = isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)
    return is_plain or hasattr(value, "read") or hasattr(value, "getbands") or not hasattr(value, "__iter__")


def as_item(image: Any, number: int) -> Item:
    """Whatever is not a file already is sent as a PNG, which loses nothing."""
    if isinstance(image, str | os.PathLike):
        return Item(os.fspath(image), opener_of(Path(image)))
    name = f"Image {number}"
    if isinstance(image, bytes | bytearray | memoryview):
        return Item(name, partial(io.BytesIO, bytes(image)))
    if hasattr(image, "read"):
        return Item(name, partial(io.BytesIO, image.read()))
    if hasattr(image, "getbands"):
        return Item(name, partial(file_of_picture, image))
    if hasattr(image, "__array__"):
        return Item(name, partial(_png_of_array, image))
    raise BadInput(f"{name} is a {type(image).__name__}. Give a path, bytes, an open file, a PIL image or an array.")


def file_of_picture(picture: PIL.Image.Image) -> io.BytesIO:
    """Its orientation and colour profile go with it, as they would with its file."""
    if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):  # which converting would clip
        picture.save(file := io.BytesIO(), "TIFF")
    else:
        kept = (
            picture
            if picture.mode in PNG_MODES
            else picture.convert("RGBA" if picture.has_transparency_data else "RGB")
        )
        profile = picture.info.get("icc_profile") if kept is picture else None
        kept.save(file := io.BytesIO(), "PNG", compress_level=1, exif=picture.getexif(), icc_profile=profile)
    file.seek(0)
    return file


def _png_of_array(array: Array) -> io.BytesIO:
    """Written here, so that a program with NumPy or OpenCV needs no Pillow."""
    values = array.__array__()
    channels = values.shape[2] if values.ndim == 3 else 1
    if values.ndim not in (2, 3) or channels not in PNG_COLOUR_TYPES or values.dtype.name not in ("uint8", "uint16"):
        raise BadInput(
            f"it is an array of {values.dtype} with the shape {values.shape}; give uint8 or uint16, as [height, width] "
            "or [height, width, 1, 3 or 4]"
        )
    height, width = values.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, PNG_COLOUR_TYPES[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in values.astype(f">u{values.itemsize}"))
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 1), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def require_pillow(purpose: str) -> None:
    try:
        import PIL  # noqa: F401
    except ModuleNotFoundError as error:
        raise BadInput(f"{purpose} needs Pillow. Run `pip install pillow`.") from error
