"""Open a file's main image, whatever previews come before it and whatever state its metadata is in."""

import io
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from PIL import AvifImagePlugin, ExifTags, GifImagePlugin, Image, ImageFile, MpoImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from app.encoding.decoding.formats import heif, jpeg, png, tiff
from app.encoding.decoding.formats.tiff import NoMainImage
from app.encoding.decoding.limits import most_decoded_pixels

register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `inspect` applies the configured limit instead
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # each is about an upload's metadata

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
LARGEST_AVIF_FRAME = 16384**2  # libavif's own bound, which cannot be raised
MPO_ENTRIES = 0xB002  # the tag that lists the pictures of a multi-picture JPEG
_PREVIEW_ORIENTATION = "preview_orientation"  # a key of `info`. A raw-style TIFF states the orientation only there.


class _StillGif(GifImagePlugin.GifImageFile):
    """Pillow fills a buffer to erase the first frame with as it opens a file, before any size can be checked."""

    disposal_method = property(lambda _: 0, lambda _, method: None)


@dataclass(frozen=True)
class _BoundedAvifDecoder:
    """A frame may be far larger than its header says. Pillow's own bound on that is one for the whole process."""

    decoder: Any
    most_pixels: int

    def get_frame(self, index: int, _: int) -> Any:
        return self.decoder.get_frame(index, min(self.most_pixels, LARGEST_AVIF_FRAME))


def open_first(data: bytes) -> ImageFile.ImageFile:
    """Open the image that Pillow finds first. No pixels are read yet."""
    if data.startswith((b"GIF87a", b"GIF89a")):
        return _StillGif(io.BytesIO(data))
    file = Image.open(io.BytesIO(data), formats=FORMATS)
    if isinstance(file, AvifImagePlugin.AvifImageFile):
        file._decoder = _BoundedAvifDecoder(file._decoder, most_decoded_pixels(file.size))
    return file


def open_main(data: bytes) -> ImageFile.ImageFile:
    """Open the main image, or the first frame of an animation. No pixels are read yet."""
    if data.startswith(png.SIGNATURE):
        return open_first(png.as_shown(data))
    if data.startswith(tiff.SIGNATURES):
        return _open_tiff(data)
    file = _open_despite_metadata(data)
    if isinstance(file, MpoImagePlugin.MpoImageFile):
        file.seek(_main_picture(file))
    if file.format == "HEIF" and not file.info["primary"]:
        raise NoMainImage("has a main image of a kind that cannot be read")
    return file


def turn_upright(file: ImageFile.ImageFile) -> Image.Transpose | None:
    """Ask once the file is loaded: TIFF's reader applies the orientation itself, and removes the tag."""
    try:
        return UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, file.info.get(_PREVIEW_ORIENTATION, 1)))
    except MemoryError:
        raise
    except Exception:  # as browsers do, show an image with garbled EXIF as it is stored
        return None


def _open_despite_metadata(data: bytes) -> ImageFile.ImageFile:
    try:
        return open_first(data)
    except MemoryError:
        raise
    except Exception:  # Pillow's readers raise almost any type on garbled metadata
        for mended in _with_less_metadata(data):
            with suppress(UnidentifiedImageError, ValueError, RuntimeError):
                return open_first(mended)
        raise


def _with_less_metadata(data: bytes) -> Iterator[bytes]:
    if data.startswith(jpeg.SIGNATURE):
        yield from jpeg.with_less_metadata(data)
    elif heif.is_heif(data):
        yield heif.without_metadata(data)


def _open_tiff(data: bytes) -> ImageFile.ImageFile:
    first, main = tiff.Directory(data), tiff.main_directory(data)
    if main.position == first.position:
        return open_first(main.as_first())
    try:
        file = open_first(main.as_first())
    except UnidentifiedImageError as error:
        raise NoMainImage("has a preview, and a main image of a kind that cannot be read") from error
    if ExifTags.Base.Orientation not in main.entries:
        file.info[_PREVIEW_ORIENTATION] = first.number(ExifTags.Base.Orientation)
    return file


def _main_picture(file: MpoImagePlugin.MpoImageFile) -> int:
    assert file.mpinfo is not None
    kinds = [entry["Attribute"]["MPType"] for entry in file.mpinfo[MPO_ENTRIES]]
    if "Baseline MP Primary Image" in kinds:
        return kinds.index("Baseline MP Primary Image")
    for index, kind in enumerate(kinds):
        if "Thumbnail" not in kind:
            return index
    raise NoMainImage("holds only previews of an image")
