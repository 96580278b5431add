"""The boxes of HEIF, which is the container of both HEIC and AVIF."""

import struct
from collections.abc import Iterator

VERSION_BYTES = 4  # many boxes start with a version and flags


def is_heif(data: bytes) -> bool:
    return data[4:8] == b"ftyp"


def largest_coded_size(data: bytes) -> tuple[int, int]:
    """The largest picture in the file. A tile, an alpha plane or an uncropped image may exceed what is shown."""
    sizes = (
        struct.unpack_from(">II", data, start + VERSION_BYTES)
        for start, _ in _find(data, (b"meta", b"iprp", b"ipco", b"ispe"), 0, len(data))
    )
    return max(sizes, key=lambda size: size[0] * size[1], default=(0, 0))


def without_metadata(data: bytes) -> bytes:
    """Give the EXIF and XMP items a type that no reader knows. The orientation is not in them, so it stays."""
    mended = bytearray(data)
    for start, end in _find(data, (b"meta", b"iinf"), 0, len(data)):
        count_bytes = 2 if data[start] == 0 else 4
        for item, _ in _find(data, (b"infe",), start + VERSION_BYTES + count_bytes, end):
            id_bytes, protection_bytes = (2 if data[item] == 2 else 4), 2
            type_at = item + VERSION_BYTES + id_bytes + protection_bytes
            if data[type_at : type_at + 4] in (b"Exif", b"mime"):
                mended[type_at : type_at + 4] = b"skip"
    return bytes(mended)


def _find(data: bytes, path: tuple[bytes, ...], start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield where the body of each box at a path of nested boxes starts and ends."""
    while start + 8 <= end:
        length, kind = struct.unpack_from(">I4s", data, start)
        body = start + 8
        if length == 1:  # the length follows, in 64 bits
            length, body = int.from_bytes(data[body : body + 8]), body + 8
        box_end = min(start + length, end) if length else end
        if box_end < body:
            return
        if path == (kind,):
            yield body, box_end
        elif kind == path[0]:
            yield from _find(data, path[1:], body + (VERSION_BYTES if kind == b"meta" else 0), box_end)
        start = box_end
