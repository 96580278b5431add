"""The one image decoder: teaching, predicting and training all see the same pixels."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from pillow_heif import register_heif_opener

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


def decode(upload: Upload, size: int) -> Pixels:
    """Return the first frame as RGB [size, size, 3]: upright, in sRGB, on white, and stretched rather than cropped."""
    image: Image.Image = _open(upload)
    try:
        image.draft(None, (2 * size, 2 * size))  # JPEG decodes at a fraction of its size much faster
        image.load()  # before the orientation is read: TIFF's reader applies it, and removes the tag
        turn, profile = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1)), image.info.get("icc_profile")
        image = _on_white(_eight_bits(image)).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3)
    except Exception as error:  # Pillow's readers raise almost any type on a damaged file
        raise _damaged(upload, error) from error
    return np.array(_in_srgb(image if turn is None else image.transpose(turn), profile))


def _open(upload: Upload) -> Image.Image:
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


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys by the bits in use, since sensors save 10 or 12 bits in a file of 16."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0).clip(min=0)
    peak = float(values.max())
    white = 1.0 if image.mode == "F" and peak <= 1 else 2 ** max(8, int(peak).bit_length()) - 1
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    try:
        converted = profile and ImageCms.profileToProfile(image, io.BytesIO(profile), SRGB, outputMode="RGB")
    except (ImageCms.PyCMSError, TypeError):
        converted = None  # as browsers do, ignore a profile that is broken or made for another colour space
    return converted or image.convert("RGB")
