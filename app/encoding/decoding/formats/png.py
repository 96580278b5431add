"""PNG's chunks. Pillow refuses a file for any bad chunk, where a browser skips those that hold no pixels."""

import io
import struct
import zlib
from collections.abc import Callable, Iterator

SIGNATURE = b"\x89PNG\r\n\x1a\n"
ESSENTIAL = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
TEXTS = (b"tEXt", b"zTXt", b"iTXt")
ORIENTATION_KEYWORDS = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
LONGEST_KEYWORD = 79  # by the PNG standard
MOST_INFLATED_BYTES = 2**20  # Pillow's own limit for a compressed text or profile
COLOUR_TYPE_AT = 9  # in the body of IHDR
COLOUR_KEY_BYTES = {0: 2, 2: 6}  # the length of tRNS for the colour types grey and RGB


def chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's kind, and the whole chunk: its length, kind, body and checksum. The last may be cut short."""
    view, start, kind = memoryview(data), len(SIGNATURE), b""
    while start + 8 <= len(data) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, view[start : start + length + 12]
        start += length + 12


def framed(kind: bytes, body: bytes | memoryview) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(body, zlib.crc32(kind)))


def keyword(chunk: memoryview) -> bytes:
    return bytes(_body(chunk)[: LONGEST_KEYWORD + 1]).partition(b"\0")[0]


def keeping(data: bytes, is_kept: Callable[[bytes, memoryview], bool]) -> bytes:
    """Return the file with only some of its chunks. It is not copied if all of them stay."""
    kept, view = io.BytesIO(), memoryview(data)
    copied_to, position = 0, len(SIGNATURE)
    for kind, chunk in chunks(data):
        if not is_kept(kind, chunk):
            kept.write(view[copied_to:position])
            copied_to = position + len(chunk)
        position += len(chunk)
    if not copied_to:
        return data
    kept.write(view[copied_to:])
    return kept.getvalue()


def as_shown(data: bytes) -> bytes:
    """Return a still PNG of what a browser shows first, with only the sound chunks that bear on its look."""
    seen: set[bytes] = set()
    colour_type, has_stand_in = None, False

    def is_kept(kind: bytes, chunk: memoryview) -> bool:
        nonlocal colour_type, has_stand_in
        if kind == b"IHDR" and colour_type is None:
            colour_type = _body(chunk)[COLOUR_TYPE_AT]
        elif kind == b"fcTL" and kind not in seen:
            has_stand_in = {b"acTL", b"IDAT"} <= seen
        if kind in (*ESSENTIAL, b"acTL", b"fcTL"):
            seen.add(kind)
            return kind in ESSENTIAL
        name = keyword(chunk) if kind in TEXTS else kind
        is_wanted = name in (ORIENTATION_KEYWORDS if kind in TEXTS else (b"tRNS", b"iCCP", b"sBIT", b"eXIf"))
        if not is_wanted or name in seen:  # only the first counts, so a file cannot ask for much inflating
            return False
        seen.add(name)
        return _is_sound(kind, chunk, colour_type)

    still = keeping(data, is_kept)
    return _with_first_frame(still, data) if has_stand_in else still


def significant_bits(data: bytes) -> int | None:
    """The depth of the source, if the file states it. Alpha's depth, which comes last, does not count."""
    for kind, chunk in chunks(data):
        if kind == b"sBIT":
            depths = _body(chunk)
            bits = max(depths[: 3 if len(depths) >= 3 else 1], default=0)
            return bits if 1 <= bits <= 16 else None
    return None


def _body(chunk: memoryview) -> memoryview:
    return chunk[8:-4]


def _is_sound(kind: bytes, chunk: memoryview, colour_type: int | None) -> bool:
    body = _body(chunk)
    if len(body) != int.from_bytes(chunk[:4]) or zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    if kind == b"tRNS":
        return colour_type is not None and len(body) >= COLOUR_KEY_BYTES.get(colour_type, 0)
    if kind in TEXTS and len(body) > MOST_INFLATED_BYTES:
        return False
    after_keyword = body[len(keyword(chunk)) + 1 :]
    if kind in (b"iCCP", b"zTXt"):
        return bytes(after_keyword[:1]) == b"\0" and _inflates(after_keyword[1:])
    if kind == b"iTXt" and bytes(after_keyword[:1]) != b"\0":  # compressed, after a language and a translated keyword
        return _inflates(bytes(after_keyword[2:]).split(b"\0", 2)[-1])
    return True


def _inflates(compressed: bytes | memoryview) -> bool:
    inflater = zlib.decompressobj()
    try:
        inflater.decompress(compressed, MOST_INFLATED_BYTES)
    except zlib.error:
        return False
    return inflater.eof


def _with_first_frame(still: bytes, animation: bytes) -> bytes:
    """Put an animation's first frame in place of the stand-in that it holds for programs that cannot play it."""
    result = io.BytesIO()
    result.write(keeping(still, lambda kind, _: kind not in (b"IDAT", b"IEND")))
    has_started = False
    for kind, chunk in chunks(animation):
        after_sequence_number = _body(chunk)[4:]
        if kind == b"fcTL":
            if has_started:
                break
            has_started = True
            result.write(framed(b"fcTL", bytes(4) + after_sequence_number))  # it places the frame on the canvas
        elif kind == b"fdAT" and has_started:
            result.write(framed(b"IDAT", after_sequence_number))
    result.write(framed(b"IEND", b""))
    return result.getvalue()
