import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from app.encoding.decode import Upload, decode, inspect
from app.errors import BadInput, NightschoolError, NotAnImage
from tests.pictures import drawing, saved

PICTURE = drawing("triangle", 0).resize((96, 64))
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"]


def difference(data, image):
    return np.abs(decode(Upload("a", data), 32).astype(int) - decode(Upload("b", saved(image)), 32)).mean()


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_pixels_and_half_a_file_is_refused(format):
    data = saved(PICTURE, format)
    assert difference(data, PICTURE) < 3
    assert inspect(Upload("a", data), max_megapixels=1).startswith("image/")
    with pytest.raises((BadInput, NotAnImage), match="half"):
        decode(Upload("half", data[: len(data) // 2]), 32)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "TIFF", "WEBP", "AVIF", "HEIF", "PNG"])
def test_photos_are_turned_upright(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PICTURE.copy()
    stored.info["exif"] = exif.tobytes()
    assert difference(saved(PICTURE, format, exif=exif.tobytes()), ImageOps.exif_transpose(stored)) < 3


def test_transparency_is_white_and_deep_or_printed_colours_are_kept():
    hidden, grey = PICTURE.convert("RGBA"), ImageOps.autocontrast(PICTURE.convert("L"))
    hidden.putalpha(0)
    assert difference(saved(hidden), Image.new("RGB", (8, 8), "white")) == 0
    assert difference(saved(PICTURE.convert("CMYK"), "JPEG", quality=95), PICTURE) < 2
    for scale in (4, 16, 257):
        assert difference(saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * scale)), grey) < 1


@given(st.sampled_from(FORMATS), st.integers(0, 10_000))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_file_gives_pixels_or_a_clear_error(format, seed):
    chance, data = random.Random(seed), bytearray(saved(PICTURE, format))
    for _ in range(4):
        data[chance.randrange(min(300, len(data)))] = chance.randrange(256)
    with suppress(NightschoolError):
        inspect(Upload("a", bytes(data)), max_megapixels=4)
        assert decode(Upload("a", bytes(data)), 16).shape == (16, 16, 3)
