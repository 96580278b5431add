"""Frames of more than 8 bits from one camera map alike, and are visible."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from tests.image_files import PICTURE, chunk, deep_heic, deep_png, difference, page, pixels, thermal, tiff, with_chunk

SHADED = np.asarray(PICTURE) + np.arange(96)[:, None] / 2  # with as many levels as a photo has
COLOUR = (SHADED - SHADED.min()) / np.ptp(SHADED)
GREY = COLOUR.max(axis=2)
WRITERS = {
    "png": lambda values: deep_png(values.round()),
    "colour png": lambda values: deep_png(np.dstack([values.round()] * 3)),
    "png with alpha": lambda values: deep_png(np.dstack([values.round(), np.full(values.shape, 65535)])),
    "tiff": lambda values: tiff(page(values.round().astype("<u2"), deflate=True)),
    "colour tiff": lambda values: tiff(page(np.dstack([values.round()] * 3).astype("<u2"))),
    "32-bit tiff": lambda values: tiff(page(values.round().astype("<i4"))),
    "float tiff": lambda values: tiff(page(values.astype("<f4"))),
}
every_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def noisy(values):
    return (values + np.random.default_rng(0).uniform(-1.5, 1.5, values.shape)).clip(0)


def eight_bits(fractions):
    return Image.fromarray((fractions * 255).round().astype(np.uint8))


@every_writer
@pytest.mark.parametrize("frame", [noisy(GREY * 4000), noisy(GREY * 700), (GREY * 60).round() * 16, thermal()])
def test_hot_and_dead_pixels_and_a_glint_leave_the_rest_alone(write, frame):
    spoilt = frame.copy()
    spoilt[0, :4] = 4096, 65535, 0, 0
    spoilt[1:7, :8] = 65535
    assert np.abs(pixels(write(spoilt)) - pixels(write(frame)))[8:].max() <= 2


@given(st.floats(7, 30), st.floats(0, 0.99), st.sampled_from([0, 2, 30]), st.sampled_from(["<u4", "<f4"]))
def test_frames_that_differ_by_a_hundredth_look_alike(bits, offset_share, noise, dtype):
    frame = 2**bits * (offset_share + (1 - offset_share) * GREY) + np.random.default_rng(0).normal(0, noise, GREY.shape)
    first, second = (pixels(tiff(page((frame * gain).clip(0).astype(dtype)))) for gain in (1, 1.01))
    assert np.abs(first - second).mean() < 5
    assert np.ptp(first) > 40 or np.ptp(frame) < 500


@every_writer
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_brightness_does_not_jump_between_depths(write, bits):
    means = [pixels(write(noisy(GREY * 2**bits * gain))).mean() for gain in np.geomspace(0.96, 1.1, 8)]
    assert np.abs(np.diff(means)).max() < 4


@every_writer
@pytest.mark.parametrize("offset", [7_900, 16_300, 29_500, 51_400, 64_500])
def test_a_narrow_band_has_contrast_wherever_it_lies(write, offset):
    shown = pixels(write(thermal(offset=offset)))
    assert shown[16, 16, 0] - shown[2, 16, 0] > 80
    assert np.abs(shown - pixels(write(thermal()))).mean() < 4


def test_the_background_of_a_thermal_scene_stays_put_as_its_subject_warms():
    backgrounds = [pixels(deep_png(thermal(warmth=warmth)))[2, 16, 0] for warmth in (150, 400, 3000)]
    assert np.ptp(backgrounds) < 10


@pytest.mark.parametrize(("offset", "warmth"), [(293, 12), (21, 14), (-20, 6), (0.7, 0.008), (2e-6, 1e-6), (1e7, 500)])
def test_floats_in_any_unit_have_contrast_despite_gaps(offset, warmth):
    frame = thermal(offset=offset, warmth=warmth, noise=warmth / 50).astype("<f4")
    frame[0, :4], frame[-9:] = (np.inf, -np.inf, -9999, -3.4e38), np.nan
    shown = pixels(tiff(page(frame)))
    assert shown[16, 16, 0] - shown[4, 16, 0] > 50


@every_writer
@pytest.mark.parametrize(("level", "noise"), [(0, 5), (64, 3), (200, 20), (1000, 12), (51_400, 8), (51_400, 200)])
def test_a_flat_frame_stays_quiet(write, level, noise):
    frame = np.random.default_rng(0).normal(level, noise, (64, 64)).clip(0).round()
    assert pixels(write(frame), 64).std() < 6


def test_a_flat_frame_keeps_its_brightness_and_a_small_object_shows():
    assert abs(pixels(deep_png(thermal(offset=60_000, warmth=0))).mean() - 60_000 / 257) < 2
    for background in (np.zeros((120, 160)), thermal(warmth=0)):
        background[55:65, 75:85] += 700
        assert np.ptp(pixels(deep_png(background))) > 50


@every_writer
@pytest.mark.parametrize("factor", [4, 1023 / 255, 16, 4095 / 255, 64, 16383 / 255, 256, 257])
@pytest.mark.parametrize(("darkest", "range_"), [(0, 255), (0, 40), (200, 40)])
def test_a_widened_picture_matches_its_original(write, factor, darkest, range_):
    original = (darkest + GREY * range_).round()
    assert difference(write((original * factor).round()), eight_bits(original / 255)) == 0


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_full_range_picture_matches_its_original(bits):
    for fractions in (GREY, COLOUR, np.random.default_rng(0).random((64, 64))):
        assert difference(deep_png(noisy(fractions * (2**bits - 3))), eight_bits(fractions)) < 1


def test_a_page_with_faint_writing_stays_white():
    sheet = np.ones((100, 100))
    sheet[20:23], sheet[50] = 0.85, 0
    assert difference(deep_png(noisy(sheet * 4093)), eight_bits(sheet)) < 4


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize(("channels", "rows"), [(3, 64), (3, 16), (4, 32)])
def test_colours_in_separate_planes_are_read_whole(deflate, channels, rows):
    counts = np.dstack([(COLOUR * 4095).round(), np.full(GREY.shape, 65535)]).astype("<u2")[..., :channels]
    parts = np.moveaxis(counts, 2, 0).reshape(-1, rows, counts.shape[1])
    strips = [page(part, deflate=deflate)[0] for part in parts]
    lengths, count = [len(strip) for strip in strips], len(strips)
    lists = np.array([*np.cumsum([8 + 8 * count, *lengths[:-1]]), *lengths], "<u4").tobytes()
    layout = {284: 2, 278: rows, 273: (4, count, 8), 279: (4, count, 8 + 4 * count)}
    tags = page(counts, layout | ({338: 2} if channels == 4 else {}), deflate=deflate)[1]
    assert difference(tiff((lists + b"".join(strips), tags)), eight_bits(COLOUR)) < 1


def test_fractions_and_unsigned_32_bits_match_their_original():
    for fractions in (GREY, GREY / 8):
        assert difference(tiff(page(fractions.astype("<f4"))), eight_bits(fractions)) < 1
    assert difference(tiff(page((GREY * (2**32 - 1)).astype("<u4"))), eight_bits(GREY)) < 1
    assert difference(tiff(page((GREY * 65535).astype("<u2"), {262: 0})), eight_bits(1 - GREY)) < 1


@pytest.mark.parametrize("brightest", [1, 0.2, 0.04])
def test_a_stated_depth_is_believed(brightest):
    fractions = GREY * brightest
    counts = (fractions * 4095).round().astype("<u2")
    packed = np.packbits(np.unpackbits(counts.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:]).tobytes()
    files = {
        "10-bit HEIC": deep_heic((fractions * 1023).round(), 10),
        "12-bit HEIC": deep_heic(counts, 12),
        "colour HEIC": deep_heic(np.dstack([counts] * 3), 12),
        "scaled sBIT": with_chunk(deep_png((counts * (65535 / 4095)).round()), chunk(b"sBIT", b"\x0c")),
        "shifted sBIT": with_chunk(deep_png(np.dstack([counts << 4] * 3)), chunk(b"sBIT", b"\x0c" * 3)),
        "unscaled sBIT": with_chunk(deep_png(counts), chunk(b"sBIT", b"\x0c")),
        "BitsPerSample": tiff((packed, page(counts, {258: 12})[1])),
        "MaxSampleValue": tiff(page(counts, {281: 4095})),
    }
    for name, data in files.items():
        assert difference(data, eight_bits(fractions)) < 1.5, name


def test_a_thermal_frame_of_a_stated_depth_has_contrast_too():
    assert np.ptp(pixels(tiff(page(thermal(offset=8000).astype("<u2"), {281: 16383})))) > 80


@given(arrays(st.sampled_from(["<u2", "<i2", "<i4", "<u4", "<f4"]), array_shapes(min_dims=2, max_dims=2)))
def test_any_values_decode_and_keep_their_order(values):
    side = max(values.shape)
    square = np.resize(values, (side, side))
    greys = pixels(tiff(page(square)), side)[..., 0][~np.isnan(square)]
    assert (np.diff(greys[np.argsort(square[~np.isnan(square)])]) >= 0).all()
