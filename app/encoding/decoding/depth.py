"""Read images of more than 8 bits a channel whole, and bring them to 8."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from app.encoding.decoding.brightness import OUTLIER_SHARE, Samples, choose_window, is_spaced_by
from app.encoding.decoding.formats import png, tiff
from app.encoding.decoding.opening import open_first

LOW_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
DEEP_COLOUR = re.compile(r"(RGB[AX]?|R);16[BLN]")  # Pillow's raw modes. R is the first of separate planes.
DEEP_GREY_WITH_ALPHA = "LA;16B"
SAMPLED_SIDE = 256  # a grid of 65,536 pixels places a percentile to within 0.1% of the pixels
PIXELS_AT_ONCE = 2**18  # so that a panorama is never held as floats
NO_DATA = 1e30  # maps mark a gap with a float near the largest there is
WHITE_IS_ZERO, UNSIGNED, PLANES = 0, 1, 2  # in TIFF's PhotometricInterpretation, SampleFormat and PlanarConfiguration

View = Callable[[Image.Image], Image.Image]  # takes a part of an image, and blends no pixels


@dataclass(frozen=True)
class DeepImage:
    file: Image.Image
    low_bytes: Image.Image | None = None  # Pillow keeps only the high byte of a 16-bit colour
    is_grey_with_alpha: bool = False  # the file's four channels are then the two bytes of each

    def read(self, view: View) -> tuple[NDArray[np.float64], NDArray[np.uint8] | None]:
        """Return a part's values [height, width, 1 or 3], and its alpha [height, width] if it has any."""
        part, alpha = np.atleast_3d(np.asarray(view(self.file))), None
        if self.is_grey_with_alpha:
            values, alpha = part[..., :1] * 256.0 + part[..., 1:2], part[..., 2]
        elif self.low_bytes is not None:
            values = part[..., :3] * 256.0 + np.asarray(view(self.low_bytes))[..., :3]
            alpha = part[..., 3] if self.file.mode == "RGBA" else None
        else:
            is_unsigned = self.file.mode == "I" and _tiff_number(self.file, Tag.SampleFormat) in (UNSIGNED, None)
            with np.errstate(invalid="ignore"):  # some NaNs signal when they are converted
                values = (part.view(np.uint32) if is_unsigned else part).astype(np.float64)
        if (key := self.file.info.get("transparency")) is not None:
            alpha = (values != key).any(axis=2) * np.uint8(255)
        return values, alpha

    def samples(self) -> Samples:
        """An even grid of the pixels that are visible and hold a measurement."""
        grid = min(SAMPLED_SIDE, self.file.width), min(SAMPLED_SIDE, self.file.height)
        values, alpha = self.read(lambda image: image.resize(grid, Image.Resampling.NEAREST))
        is_measured = (np.abs(values) < NO_DATA).all(axis=2)
        return values[is_measured if alpha is None else is_measured & (alpha > 0)]


def load_in_eight_bits(
    file: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile], data: bytes
) -> Image.Image:
    """Load the file, which was opened from `data`. An image of 8 bits is returned as it is."""
    deep: DeepImage | None
    if raw_mode(file) == DEEP_GREY_WITH_ALPHA:
        deep = DeepImage(_with_raw_modes(file, lambda _: "RGBA"), is_grey_with_alpha=True)
    elif DEEP_COLOUR.fullmatch(raw_mode(file)):
        deep = DeepImage(file, _low_bytes_of_planes(data) if _has_compressed_planes(file) else with_low_bytes(reopen()))
    else:
        deep = DeepImage(file) if file.mode.startswith(("I", "F")) else None
    file.load()
    if deep is None:
        return file
    if deep.low_bytes is not None:
        deep.low_bytes.load()
    samples = deep.samples()
    window = choose_window(samples, is_float=file.mode == "F", stated_white=_stated_white(file, data, samples))
    if _tiff_number(file, Tag.PhotometricInterpretation) == WHITE_IS_ZERO:
        return _scaled(deep, black=window.white, white=window.black)
    return _scaled(deep, black=window.black, white=window.white)


def raw_mode(file: ImageFile.ImageFile) -> str:
    """How the file packs its pixels. Ask before it is loaded."""
    return _raw_mode_in(file.tile[0].args) if file.tile else ""


def with_low_bytes(file: ImageFile.ImageFile) -> ImageFile.ImageFile:
    """Have Pillow keep the low byte of each 16-bit colour, by naming the other byte order."""
    return _with_raw_modes(file, lambda mode: mode[:-1] + LOW_BYTE_ORDER[mode[-1]])


def _has_compressed_planes(file: ImageFile.ImageFile) -> bool:
    return _tiff_number(file, Tag.PlanarConfiguration) == PLANES and file.tile[0].codec_name == "libtiff"


def _low_bytes_of_planes(data: bytes) -> Image.Image:
    """Pillow ignores the byte order that is named for these, so each plane is read as a grey image."""
    directory = tiff.main_directory(data)
    planes = (np.asarray(open_first(directory.plane_as_grey(plane))) for plane in range(3))
    return Image.merge("RGB", [Image.fromarray(plane.astype(np.uint8)) for plane in planes])


def _raw_mode_in(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _with_raw_modes(file: ImageFile.ImageFile, change: Callable[[str], str]) -> ImageFile.ImageFile:
    for index, tile in enumerate(file.tile):
        mode = change(_raw_mode_in(tile.args))
        file.tile[index] = tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
    return file


def _tiff_number(file: Image.Image, tag: int) -> float | None:
    value = file.tag_v2.get(tag) if isinstance(file, TiffImagePlugin.TiffImageFile) else None
    first = value[0] if isinstance(value, tuple) and value else value
    return first if isinstance(first, int | float) else None


def _stated_white(file: Image.Image, data: bytes, samples: Samples) -> float | None:
    if file.format == "HEIF":
        bits = int(file.info["bit_depth"])
        return float((2**bits - 1) << (16 - bits))  # pillow-heif shifts the values up to 16 bits
    if file.format == "PNG":
        return _white_of_png(png.significant_bits(data), samples)
    return _white_of_tiff(file)


def _white_of_png(bits: int | None, samples: Samples) -> float | None:
    """The standard has the values scaled up to 16 bits, which leaves gaps between them. Some cameras skip that."""
    if bits is None:
        return None
    unscaled_white = 2**bits - 1
    fits_unscaled = (samples > unscaled_white).sum() <= OUTLIER_SHARE * samples.size
    has_gaps = any(is_spaced_by(samples, step) for step in (2 ** (16 - bits), 65535 / unscaled_white))
    return unscaled_white if fits_unscaled and not has_gaps else 65535


def _white_of_tiff(file: Image.Image) -> float | None:
    stored_bits = int(_tiff_number(file, Tag.BitsPerSample) or 16)
    # Writers also fill these tags with the frame's own maximum, or with the most that fits. Neither states a depth.
    depths = {2**bits - 1 for bits in range(8, stored_bits)}
    for tag in (Tag.WhiteLevel, Tag.MaxSampleValue, Tag.SMaxSampleValue):
        if (white := _tiff_number(file, tag)) in depths:
            return white
    return 2**stored_bits - 1 if stored_bits < 16 else None


def _scaled(deep: DeepImage, *, black: float, white: float) -> Image.Image:
    width, height = deep.file.size
    columns = min(width, PIXELS_AT_ONCE)
    rows = PIXELS_AT_ONCE // columns
    result = None
    for top in range(0, height, rows):
        for left in range(0, width, columns):
            box = (left, top, min(width, left + columns), min(height, top + rows))
            values, alpha = deep.read(methodcaller("crop", box))
            values -= black
            values *= 255 / (white - black)
            greys = np.fmin(np.fmax(values, 0), 255).round().astype(np.uint8)  # `fmax` turns NaN to black
            part = Image.fromarray(greys if greys.shape[2] == 3 else greys[..., 0])
            if alpha is not None:
                part.putalpha(Image.fromarray(alpha))
            result = result or Image.new(part.mode, deep.file.size)
            result.paste(part, box)
    assert result is not None
    return result
