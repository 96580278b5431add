"""Images with more than 8 bits a channel. Sensors save 10, 12 or 14 bits in a file of 16, which would look black."""

import sys
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile

LOW_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Ask before the image is loaded. Pillow then keeps only the high byte of each 16-bit colour."""
    return (
        image.mode in ("RGB", "RGBA")
        and bool(image.tile)
        and _raw_mode(image.tile[0].args).startswith(f"{image.mode};16")
    )


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def deep_colour(high: Image.Image, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """If the high bytes leave two bits unused, read the low bytes too, by naming the other byte order."""
    if max(high.getchannel(band).getextrema()[1] for band in "RGB") >= 64:  # type: ignore[operator]
        return high
    low = reopen()
    mode = _raw_mode(low.tile[0].args)
    swapped = mode[:-1] + LOW_BYTE_ORDER[mode[-1]]
    low.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped) for tile in low.tile
    ]
    values = np.asarray(high)[..., :3].astype(np.uint16)
    values <<= 8
    values |= np.asarray(low)[..., :3]
    image = Image.fromarray(_scaled(values))
    if high.mode == "RGBA":
        image.putalpha(high.getchannel("A"))
    return image


def deep_grey(image: Image.Image) -> Image.Image:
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
