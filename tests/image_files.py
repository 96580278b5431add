"""Image files that Pillow cannot write, and a way to compare what they decode to."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
from PIL import Image

from app.encoding.decoding.decode import Upload, decode, inspect
from tests.pictures import drawing, saved

PICTURE = drawing("triangle", 0).resize((96, 64))
OTHER = drawing("ring", 1).resize((96, 64))
SHORT, LONG, TEXT = 3, 4, 2  # TIFF's types


def pixels(data, size=32, **options):
    inspect(Upload("a", data), max_megapixels=250)
    return decode(Upload("a", data), size, **options).astype(int)


def difference(data, image, **options):
    return np.abs(pixels(data, **options) - pixels(saved(image))).mean()


def chunk(kind, body, checksum=None):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum or zlib.crc32(kind + body))


def with_chunk(png, extra, *, is_late=False):
    at = len(png) - 12 if is_late else png.index(b"IDAT") - 4
    return png[:at] + extra + png[at:]


def deep_png(values):
    """Values are [height, width], or [height, width, channels] with alpha as the second or fourth."""
    values = np.atleast_3d(values)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]]
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def page(values, tags=None, *, deflate=False):
    """The bytes and the tags of one image of a TIFF."""
    values = np.atleast_3d(np.asarray(values))
    height, width, channels = values.shape
    layout = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflate else 1, 277: channels}
    meaning = {262: 2 if channels >= 3 else 1, 339: {"u": 1, "i": 2, "f": 3}[values.dtype.kind]}
    return zlib.compress(values.tobytes()) if deflate else values.tobytes(), layout | meaning | (tags or {})


def tiff(*pages, as_children=False):
    """Each page links to the next, as its successor or its child. A tag is a number, or (type, count, value)."""
    data, link = bytearray(b"II*\0" + bytes(4)), 0
    for body, tags in reversed(pages):
        offsets, lengths = (324, 325) if 322 in tags else (273, 279)
        tags = {offsets: len(data), lengths: len(body)} | tags | ({330: link} if as_children and link else {})
        data += body
        position = len(data)
        data += struct.pack("<H", len(tags))
        for tag, value in sorted(tags.items()):
            data += struct.pack("<HHII", tag, *(value if isinstance(value, tuple) else (LONG, 1, value)))
        data += struct.pack("<I", 0 if as_children else link)
        link = position
    data[4:8] = struct.pack("<I", link)
    return bytes(data)


def deep_heic(values, bits):
    """Values run from 0 to 2**bits - 1."""
    values, buffer = np.atleast_3d(values).astype("<u2"), io.BytesIO()
    mode = {1: "L", 3: "RGB"}[values.shape[2]]
    pillow_heif.from_bytes(f"{mode};{bits}", values.shape[1::-1], values.tobytes()).save(buffer, quality=-1, chroma=444)
    return buffer.getvalue()


def heic_with_false_thumbnail():
    """PICTURE, with OTHER as its thumbnail. They are saved as two images, and then linked."""
    large, small = PICTURE.resize((384, 256)), OTHER.resize((192, 128))
    data = bytearray(saved(large, "HEIF", save_all=True, append_images=[small]))
    link = struct.pack(">I4sI", 26, b"iref", 0) + struct.pack(">I4sHHH", 14, b"thmb", 2, 1, 1)
    meta, locations = data.index(b"meta") - 4, data.index(b"iloc") + 4
    [length] = struct.unpack_from(">I", data, meta)
    struct.pack_into(">I", data, meta, length + len(link))
    for base_offset_at in (locations + 12, locations + 30):
        struct.pack_into(">I", data, base_offset_at, struct.unpack_from(">I", data, base_offset_at)[0] + len(link))
    return bytes(data[: meta + length] + link + data[meta + length :])


def thermal(seed=0, *, offset=51_400, warmth=400, noise=8):
    """A warm disc in a room, as floats [120, 160]."""
    rows, columns = np.mgrid[:120, :160]
    disc = np.hypot(rows - 60, columns - 80) < 30
    return offset + warmth * (disc + columns / 800) + np.random.default_rng(seed).normal(0, noise, disc.shape)


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()
