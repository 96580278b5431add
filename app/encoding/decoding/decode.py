"""The one image decoder: teaching, predicting and training all see the same pixels."""

import io
import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageFile, UnidentifiedImageError

from app.encoding.decoding.crop import WHOLE, Crop
from app.encoding.decoding.depth import load_in_eight_bits
from app.encoding.decoding.first_rules import load_by_brightest, open_as_stored
from app.encoding.decoding.formats import webp
from app.encoding.decoding.formats.tiff import NoMainImage
from app.encoding.decoding.limits import Limits
from app.encoding.decoding.opening import FORMATS, open_main, turn_upright
from app.errors import BadInput, NightschoolError, NotAnImage, Unavailable

# A version is stored with the rules that it was trained under. Whatever changes a file's pixels needs a new number.
#   1: a deep image is scaled by its brightest value, and a thumbnail or preview may stand in for the main image.
#   2: a deep image is scaled by its bulk or its stated depth, and the main image is always read.
LATEST_RULES = 2
SRGB = ImageCms.createProfile("sRGB")
# What a decoder may need: WebP's holds four copies at 4 bytes a pixel, and AVIF's and HEIC's start threads.
BYTES_PER_PIXEL, BYTES_PER_DECODER = 16, 64 * 2**20

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Upload:
    name: str  # how errors refer to it
    data: bytes


def inspect(upload: Upload, *, max_megapixels: float) -> str:
    """Return the media type from the header alone, and refuse an image that would be too large to decode."""
    limits = Limits(upload.name, max_megapixels)
    with _naming_the_cause(upload):
        limits.check_before_opening(upload.data)
        file = open_main(upload.data)
        limits.check_opened(upload.data, file.size)
        if file.format == "MPO":
            limits.check_opened(upload.data, open_as_stored(upload.data).size)  # older versions read the first picture
            return "image/jpeg"
    return Image.MIME[str(file.format)]


def decode(
    upload: Upload, size: int, crop: Crop | None = None, *, keep_shape: bool = False, rules: int = LATEST_RULES
) -> Pixels:
    """Return the main image, or its `crop`, as RGB [size, size, 3]: upright, in sRGB, on white, and stretched."""
    if rules == 1:
        with suppress(BadInput, NotAnImage):  # a file that these rules refused has no pixels to stay true to
            return _decode(upload, open_as_stored, size, crop, keep_shape, rules)
    return _decode(upload, open_main, size, crop, keep_shape, rules)


def _decode(
    upload: Upload,
    open_file: Callable[[bytes], ImageFile.ImageFile],
    size: int,
    crop: Crop | None,
    keep_shape: bool,
    rules: int,
) -> Pixels:
    with _naming_the_cause(upload):
        file = open_file(upload.data)
    with _naming_the_cause(upload, file.size):
        # A JPEG decodes at a fraction of its size much faster. A HEIC answers the same request with its thumbnail.
        if file.format in ("JPEG", "MPO") or rules == 1:
            needed = math.ceil(1.5 * size / (min(crop[2] - crop[0], crop[3] - crop[1]) if crop else 1))
            file.draft(None, (needed, needed))
        if rules == 1:
            image = load_by_brightest(file, lambda: open_file(upload.data))
        else:
            image = load_in_eight_bits(file, lambda: open_file(upload.data), upload.data)
        image, turn = _on_white(image), turn_upright(file)
        if crop and turn is not None:
            image, turn = image.transpose(turn), None
        left, top, right, bottom = (share * side for share, side in zip(crop or WHOLE, 2 * image.size, strict=True))
        sides = right - left, bottom - top
        width, height = (math.ceil(size * side / max(sides)) if keep_shape else size for side in sides)
        image = image.resize((width, height), Image.Resampling.BICUBIC, (left, top, right, bottom), reducing_gap=3)
        return np.array(_in_srgb(image if turn is None else image.transpose(turn), file.info.get("icc_profile")))


@contextmanager
def _naming_the_cause(upload: Upload, size: tuple[int, int] = (0, 0)) -> Iterator[None]:
    """Turn any failure into an error for the user. `size` is the image's, once it is known."""
    if not upload.data:
        raise NotAnImage(f"{upload.name} is empty. Send the bytes of an image.")
    try:
        yield
    except NightschoolError:
        raise
    except NoMainImage as error:
        raise NotAnImage(f"{upload.name} {error}. Export the full image as a JPEG or PNG.") from error
    except Exception as error:  # Pillow's readers raise almost any type on a damaged file
        width, height = webp.canvas_size(upload.data) if webp.is_webp(upload.data) else size
        if isinstance(error, MemoryError) or not _has_memory_for(width * height):
            raise Unavailable(
                f"The server ran out of memory while decoding {upload.name}. Try again, or send a smaller image."
            ) from error
        if isinstance(error, UnidentifiedImageError):
            raise NotAnImage(f"{upload.name} is not an image in a known format ({', '.join(FORMATS)}).") from error
        raise BadInput(f"{upload.name} is truncated or damaged ({error}). Save or send it again.") from error


def _has_memory_for(pixels: int) -> bool:
    """Most codecs report a failed allocation in the same words as a bad file, so try one. No page of it is touched."""
    try:
        mmap.mmap(-1, BYTES_PER_DECODER + BYTES_PER_PIXEL * pixels, access=mmap.ACCESS_COPY).close()
    except OSError, OverflowError:
        return False
    return True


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
    return converted or (image if image.mode == "RGB" else image.convert("RGB"))
