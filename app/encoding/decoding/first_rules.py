"""What rules 1 do differently. Stored versions were trained on these pixels, so nothing here may change."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile

from app.encoding.decoding.depth import raw_mode, with_low_bytes
from app.encoding.decoding.formats import png
from app.encoding.decoding.opening import open_first

# Pillow files a PNG's texts beside its own facts, so a text of one of these names can change the pixels.
TELLING_KEYWORDS = (*png.ORIENTATION_KEYWORDS, b"xmp", b"icc_profile", b"transparency", b"interlace", b"bbox")


def open_as_stored(data: bytes) -> ImageFile.ImageFile:
    """Open the first image, even a preview. Only a PNG's other texts are left out, as they could inflate to much."""
    if data.startswith(png.SIGNATURE):
        data = png.keeping(data, lambda kind, chunk: kind not in png.TEXTS or png.keyword(chunk) in TELLING_KEYWORDS)
    return open_first(data)


def load_by_brightest(file: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """Load the file, and scale a deep image by its brightest value."""
    has_deep_colour = file.mode in ("RGB", "RGBA") and raw_mode(file).startswith(f"{file.mode};16")
    file.load()
    if has_deep_colour:
        return _deep_colour(file, reopen)
    return _deep_grey(file) if file.mode.startswith(("I", "F")) else file


def _deep_colour(high: Image.Image, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """If the high bytes leave two bits unused, read the low bytes too."""
    if max(high.getchannel(band).getextrema()[1] for band in "RGB") >= 64:  # type: ignore[operator]
        return high
    values = np.asarray(high)[..., :3].astype(np.uint16)
    values <<= 8
    values |= np.asarray(with_low_bytes(reopen()))[..., :3]
    image = Image.fromarray(_scaled(values))
    if high.mode == "RGBA":
        image.putalpha(high.getchannel("A"))
    return image


def _deep_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    grey = Image.fromarray(_scaled(np.nan_to_num(values, posinf=0) if image.mode == "F" else values))
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != key).convert("L"))
    return grey


def _scaled(values: np.ndarray) -> np.ndarray:
    """Scale to 8 bits by the smallest even depth that holds the brightest value."""
    peak = float(values.max())
    bands = np.array_split(values, 1 + values.size // 2**22)  # so that a panorama is never held as floats
    white = 2 ** max(8, (int(peak).bit_length() + 1) // 2 * 2) - 1
    if values.dtype.kind == "f" and peak <= 1:
        white = 1
    elif 0 < peak < 2**16 and any(all(not (band % step).any() for band in bands) for step in (256, 257)):
        white = 2**16 - 1  # an 8-bit picture that was widened, however dark
    return np.concatenate([(band.clip(min=0) * np.float32(255 / white)).round().astype(np.uint8) for band in bands])
