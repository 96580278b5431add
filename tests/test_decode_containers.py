"""The main image is read, whatever else a file holds and whatever state that is in."""

import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from app.errors import NotAnImage
from tests.image_files import (
    OTHER,
    PICTURE,
    SHORT,
    TEXT,
    chunk,
    difference,
    heic_with_false_thumbnail,
    page,
    pixels,
    tiff,
    with_chunk,
    with_orientation,
)
from tests.pictures import saved

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")  # as the decoder does; pytest resets the filters
PREVIEW = OTHER.resize((48, 32))
TURNED = PICTURE.transpose(Image.Transpose.ROTATE_270)
BOMB = zlib.compress(bytes(50_000_000))
BAD_CHUNKS = {
    "large text": chunk(b"zTXt", b"Comment\0\0" + BOMB),
    "large XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + BOMB),
    "large profile": chunk(b"iCCP", b"a\0\0" + BOMB),
    "many texts": b"".join(chunk(b"zTXt", b"%d\0\0" % n + zlib.compress(bytes(10**6))) for n in range(60)),
    "unknown compression": chunk(b"zTXt", b"exif\0\7abc"),
    "bad compression": chunk(b"iCCP", b"a\0\0abc"),
    "bad checksum": chunk(b"tEXt", b"a\0b", checksum=1),
    "bad name": chunk(b"a\1 !", b"abc"),
    "bad hexadecimal": chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"),
    **{name: chunk(b"tEXt", name.encode() + b"\0yes") for name in ("transparency", "interlace", "icc_profile", "bbox")},
    **{kind: chunk(kind.encode(), b"\1") for kind in ("pHYs", "gAMA", "cHRM", "tRNS", "acTL", "fcTL", "iCCP", "eXIf")},
}


def test_a_heics_thumbnail_or_first_image_does_not_stand_in_for_its_main_one():
    assert difference(heic_with_false_thumbnail(), PICTURE) < 3
    assert difference(saved(OTHER, "HEIF", save_all=True, append_images=[PICTURE], primary_index=1), PICTURE) < 3


@pytest.mark.parametrize("as_children", [False, True])
@pytest.mark.parametrize("deflate", [False, True])
def test_a_tiffs_previews_are_passed_over(as_children, deflate):
    previews = page(PREVIEW, {254: 1, 274: 6}), page(PREVIEW, {255: 2})
    assert difference(tiff(*previews, page(PICTURE, deflate=deflate), as_children=as_children), TURNED) < 1


def test_an_unmarked_preview_has_a_larger_child_and_a_first_page_has_none():
    assert difference(tiff(page(PREVIEW), page(PICTURE), as_children=True), PICTURE) == 0
    assert difference(tiff(page(PREVIEW), page(PICTURE)), PREVIEW) == 0
    assert difference(tiff(page(PREVIEW, {254: 1})), PREVIEW) == 0


@pytest.mark.parametrize(("tags", "cause"), [({262: 32803}, "raw"), ({259: 52546}, "main image"), ({254: 1}, "only")])
def test_a_tiff_whose_main_image_cannot_be_read_is_refused_with_the_cause(tags, cause):
    with pytest.raises(NotAnImage, match=cause):
        pixels(tiff(page(PREVIEW, {254: 1}), page(PICTURE, tags), as_children=True))


def test_a_multi_picture_jpeg_may_start_with_a_preview():
    data = bytearray(saved(PREVIEW, "MPO", save_all=True, append_images=[PICTURE]))
    entries = data.index(struct.pack("<I", 0x030000), data.index(b"MPF\0") + 50)
    struct.pack_into("<I", data, entries, 0x010001)
    assert difference(bytes(data), PICTURE) < 3


def test_an_animated_pngs_stand_in_is_passed_over():
    data = saved(OTHER, save_all=True, default_image=True, append_images=[PICTURE, OTHER])
    assert difference(data, PICTURE) == 0


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("name", BAD_CHUNKS)
def test_a_bad_chunk_is_skipped_and_costs_no_memory(name, is_late):
    data = with_chunk(saved(PICTURE, exif=with_orientation(6)), BAD_CHUNKS[name], is_late=is_late)
    tracemalloc.start()
    try:
        assert difference(data, TURNED) < 1
        pixels(data, rules=1)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@given(
    st.sampled_from([b"tEXt", b"zTXt", b"iTXt", b"iCCP", b"eXIf", b"sBIT", b"sRGB", b"acTL", b"fcTL", b"fdAT"]),
    st.sampled_from([b"", b"exif\0", b"XML:com.adobe.xmp\0", b"Raw profile type exif\0"]),
    st.binary(max_size=40),
    st.booleans(),
)
def test_no_ancillary_chunk_spoils_a_png(kind, keyword, body, is_late):
    assert difference(with_chunk(saved(PICTURE), chunk(kind, keyword + body), is_late=is_late), PICTURE) == 0


@given(
    st.sampled_from([b"\xe0JFIF", b"\xe1Exif\0\0", b"\xe2ICC_PROFILE\0", b"\xe2MPF\0", b"\xedPhotoshop 3.0\x008BIM"]),
    st.binary(max_size=20),
)
def test_no_metadata_segment_spoils_a_jpeg_or_its_orientation(start, body):
    data = saved(PICTURE, "JPEG", exif=with_orientation(6))
    at = data.index(b"\xff\xdb")
    segment = b"\xff" + start[:1] + struct.pack(">H", len(start + body) + 1) + start[1:] + body
    assert (pixels(data[:at] + segment + data[at:]) == pixels(data)).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("garbage", [b"garbage!" * 4, b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff", b"II+\0"])
def test_garbled_exif_xmp_and_profiles_are_ignored(format, garbage):
    exif = Image.Exif()
    exif[0x010E] = "a description that leaves room"
    data = saved(PICTURE, format, exif=exif.tobytes(), xmp=garbage, icc_profile=garbage)
    block = exif.tobytes()[6:]
    garbled = garbage.ljust(len(block), b"\xff")
    assert block in data
    data = data.replace(chunk(b"eXIf", block), chunk(b"eXIf", garbled)).replace(block, garbled)
    assert difference(data, PICTURE) < 3
    assert difference(data, PICTURE, rules=1) < 3


@pytest.mark.parametrize("tag", [700, 34665, 34675, 34853, 282, 270, 330])
@pytest.mark.parametrize("value", [(TEXT, 4, 0x616161), (SHORT, 2, 7), (7, 900, 2**30), 2**30, 9])
@pytest.mark.parametrize("deflate", [False, True])
def test_a_tiffs_garbled_metadata_is_ignored(tag, value, deflate):
    assert difference(tiff(page(PICTURE, {274: 6, tag: value}, deflate=deflate)), TURNED) < 1
