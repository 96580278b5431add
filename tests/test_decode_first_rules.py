"""A version that was trained under rules 1 goes on seeing the pixels that it was trained on."""

import numpy as np
import pytest
from PIL import Image

from tests.image_files import (
    OTHER,
    PICTURE,
    chunk,
    deep_heic,
    deep_png,
    difference,
    heic_with_false_thumbnail,
    page,
    pixels,
    tiff,
    with_chunk,
    with_orientation,
)
from tests.pictures import saved

RAMP = np.arange(32 * 32).reshape(32, 32)


@pytest.mark.parametrize(
    ("values", "white"),
    [
        (RAMP, 1023),
        (RAMP + 1, 4095),
        (RAMP + 51_400, 65535),
        (RAMP // 64 * 257, 65535),
        (np.dstack([RAMP, RAMP + 1, RAMP * 3]), 4095),
    ],
)
def test_the_brightest_value_sets_the_depth_whatever_the_file_states(values, white):
    expected = np.atleast_3d((values * 255 / white).round())
    stating_png = with_chunk(deep_png(values), chunk(b"sBIT", b"\x10"))
    for data in (stating_png, tiff(page(values.astype("<u2"), {281: 16383}))):
        assert (pixels(data, rules=1) == expected).all()


def test_bright_colours_keep_their_high_byte_and_a_dark_heic_is_brightened():
    colours = np.dstack([RAMP * 20 + 255] * 3)
    assert (pixels(deep_png(colours), rules=1) == colours >> 8).all()
    assert pixels(deep_heic(np.tile(RAMP // 17, (2, 2)), 10), rules=1).max() > 220


def test_a_thumbnail_or_preview_is_still_read():
    animation = saved(OTHER, save_all=True, default_image=True, append_images=[PICTURE, PICTURE])
    for data in (heic_with_false_thumbnail(), tiff(page(OTHER, {254: 1}), page(PICTURE)), animation):
        assert difference(data, OTHER, rules=1) < 3


def test_a_chunk_with_a_bad_checksum_after_the_pixels_still_counts():
    data = with_chunk(saved(PICTURE), chunk(b"eXIf", with_orientation(3)[6:], checksum=1), is_late=True)
    assert difference(data, PICTURE.transpose(Image.Transpose.ROTATE_180), rules=1) < 1


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"])
def test_an_ordinary_image_is_the_same_under_all_rules(format):
    data = saved(PICTURE.resize((384, 256)), format, exif=with_orientation(6))
    assert (pixels(data, rules=1) == pixels(data)).all()
