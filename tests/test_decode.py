import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from app.encoding.decoding.decode import Upload, decode, inspect
from app.errors import BadInput, NightschoolError, NotAnImage
from tests.image_files import PICTURE, deep_png, difference, page, tiff
from tests.pictures import saved

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"]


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


@pytest.mark.parametrize("scale", [4, 16, 64, 256, 257])
def test_sixteen_bit_colour_is_scaled_by_the_bits_in_use(scale):
    values = np.asarray(PICTURE).astype(np.uint16) * scale
    for data in (deep_png(values), tiff(page(values)), tiff(page(values, deflate=True))):
        assert difference(data, PICTURE) < 1


def test_a_dark_picture_stays_dark_in_sixteen_bits_and_a_colour_key_is_white():
    dark = PICTURE.point(lambda value: value // 6)
    assert difference(deep_png(np.asarray(dark).astype(np.uint16) * 257), dark) == 0
    assert (
        difference(saved(Image.fromarray(np.asarray(dark.convert("L")).astype(np.uint16) * 257)), dark.convert("L"))
        == 0
    )
    keyed = saved(Image.fromarray(np.full((4, 4), 900, np.uint16)), transparency=900)
    assert difference(keyed, Image.new("L", (4, 4), 255)) == 0


def test_first_frames_progressive_scans_profiles_and_single_pixels():

    for format in ("GIF", "MPO", "TIFF", "WEBP", "PNG"):
        assert difference(saved(PICTURE, format, save_all=True, append_images=[ImageOps.invert(PICTURE)]), PICTURE) < 3
    assert difference(saved(PICTURE, "JPEG", progressive=True), PICTURE) < 3
    assert difference(saved(Image.new("RGB", (1, 1), "red")), Image.new("RGB", (90, 9), "red")) == 0
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    assert difference(saved(Image.merge("RGB", PICTURE.split()[::-1]), icc_profile=swapped), PICTURE) < 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_crop_is_of_the_upright_image(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PICTURE.resize((960, 640))
    stored.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(stored)
    part = upright.crop((upright.width // 2, upright.height // 4, upright.width, upright.height * 3 // 4))
    cropped = decode(Upload("a", saved(stored, "JPEG", exif=exif.tobytes())), 32, [0.5, 0.25, 1, 0.75])
    assert np.abs(cropped.astype(int) - decode(Upload("b", saved(part)), 32)).mean() < 2


@given(st.sampled_from(FORMATS), st.integers(0, 10_000))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_file_gives_pixels_or_a_clear_error(format, seed):
    chance, data = random.Random(seed), bytearray(saved(PICTURE, format))
    for _ in range(4):
        data[chance.randrange(min(300, len(data)))] = chance.randrange(256)
    with suppress(NightschoolError):
        inspect(Upload("a", bytes(data)), max_megapixels=4)
        assert decode(Upload("a", bytes(data)), 16).shape == (16, 16, 3)
