"""The one image decoder: teaching, predicting and training all see the same pixels."""

import io
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError
from pillow_heif import register_heif_opener

from app.encoding.crop import WHOLE, Crop
from app.encoding.depth import deep_colour, deep_grey, has_deep_colour
from app.errors import BadInput, NotAnImage, TooLarge

register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `inspect` applies the configured limit instead

# Naming the formats keeps Pillow's other readers, one of which runs Ghostscript, away from uploads.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SRGB = ImageCms.createProfile("sRGB")

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Upload:
    name: str  # how errors refer to it
    data: bytes


def inspect(upload: Upload, *, max_megapixels: float) -> str:
    """Return the media type from the header alone, and refuse an image that would be too large to decode."""
    image = _open(upload)
    if image.width * image.height > max_megapixels * 1e6:
        raise TooLarge(
            f"{upload.name} is {image.width} x {image.height} pixels, past the limit of {max_megapixels:g} "
            "megapixels. Scale it down."
        )
    return "image/jpeg" if image.format == "MPO" else Image.MIME[str(image.format)]


def decode(upload: Upload, size: int, crop: Crop | None = None, *, keep_shape: bool = False) -> Pixels:
    """Return the first frame, or its `crop`, as RGB [size, size, 3]: upright, in sRGB, on white, and stretched."""
    file = _open(upload)
    try:
        needed = math.ceil(1.5 * size / (min(crop[2] - crop[0], crop[3] - crop[1]) if crop else 1))
        file.draft(None, (needed, needed))  # JPEG decodes at a fraction of its size much faster
        is_deep = has_deep_colour(file)
        file.load()  # before the orientation is read: TIFF's reader applies it, and removes the tag
        turn, profile = UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, 1)), file.info.get("icc_profile")
        image = deep_colour(file, lambda: _open(upload)) if is_deep else file
        image = _on_white(deep_grey(image) if image.mode.startswith(("I", "F")) else image)
        if crop and turn is not None:
            image, turn = image.transpose(turn), None
        left, top, right, bottom = (share * side for share, side in zip(crop or WHOLE, 2 * image.size, strict=True))
        width, height = (math.ceil(size * side / max(image.size)) if keep_shape else size for side in image.size)
        image = image.resize((width, height), Image.Resampling.BICUBIC, (left, top, right, bottom), reducing_gap=3)
    except Exception as error:  # Pillow's readers raise almost any type on a damaged file
        raise _damaged(upload, error) from error
    return np.array(_in_srgb(image if turn is None else image.transpose(turn), profile))


def _open(upload: Upload) -> ImageFile.ImageFile:
    if not upload.data:
        raise NotAnImage(f"{upload.name} is empty. Send the bytes of an image.")
    try:
        return Image.open(io.BytesIO(upload.data), formats=FORMATS)
    except UnidentifiedImageError as error:
        raise NotAnImage(f"{upload.name} is not an image in a known format ({', '.join(FORMATS)}).") from error
    except Exception as error:
        raise _damaged(upload, error) from error


def _damaged(upload: Upload, error: Exception) -> BadInput:
    return BadInput(f"{upload.name} is truncated or damaged ({error}). Save or send it again.")


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image, page = image if image.mode == "RGBA" else image.convert("RGBA"), Image.new("RGB", image.size, "white")
        page.paste(image, mask=image)
        return page
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    try:
        converted = profile and ImageCms.profileToProfile(image, io.BytesIO(profile), SRGB, outputMode="RGB")
    except ImageCms.PyCMSError, TypeError:
        converted = None  # as browsers do, ignore a profile that is broken or made for another colour space
    return converted or image.convert("RGB")
