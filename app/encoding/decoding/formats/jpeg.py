"""JPEG's segments. Pillow parses those of metadata as it opens a file, and refuses it if one is garbled."""

import io
import re
import struct
from collections.abc import Iterator

SIGNATURE = b"\xff\xd8\xff"
MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # those that are followed by a length
START_OF_SCAN = 0xDA
START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # one for each way of coding
METADATA = frozenset(range(0xE0, 0xF0))
EXIF_AND_XMP = frozenset({0xE1})
# A whole JFIF or Adobe segment says how the colours are coded, so it stays. These are their least lengths.
COLOUR_CODING_BYTES = {0xE0: 18, 0xEE: 16}


def with_less_metadata(data: bytes) -> Iterator[bytes]:
    """Yield the file with one part of its metadata left out, then the other, then both. So a sound part survives."""
    for markers in (METADATA - EXIF_AND_XMP, EXIF_AND_XMP, METADATA):
        yield _without(data, markers)


def frame_size(data: bytes, position: int) -> tuple[int, int]:
    """The width and height of the JPEG that starts at `position`."""
    for marker, start, _ in _segments(data, position):
        if marker in START_OF_FRAME:
            height, width = struct.unpack_from(">5xHH", data, start)
            return width, height
    return 0, 0


def _segments(data: bytes, position: int) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, start and end of each segment before the pixels."""
    while (found := MARKER.search(data, position)) and (marker := found[1][0]) != START_OF_SCAN:
        length = int.from_bytes(data[found.end() : found.end() + 2])
        position = found.end() + max(2, length)  # the length counts its own two bytes
        yield marker, found.start(), position


def _without(data: bytes, markers: frozenset[int]) -> bytes:
    kept, view = io.BytesIO(), memoryview(data)
    copied_to = 0
    for marker, start, end in _segments(data, 0):
        is_colour_coding = marker in COLOUR_CODING_BYTES and end - start >= COLOUR_CODING_BYTES[marker]
        if marker in markers and not is_colour_coding:
            kept.write(view[copied_to:start])
            copied_to = end
    kept.write(view[copied_to:])
    return kept.getvalue()
