"""TIFF's directories, one for each image in a file. Pillow reads the first, even if it is only a preview."""

import math
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import PREFIXES

from app.encoding.decoding.formats import jpeg

SIGNATURES = tuple(PREFIXES)
INTEGER_CODES = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 13: "I", 16: "Q", 17: "q", 18: "Q"}  # by TIFF's type
BYTES_TYPES, TEXT_TYPE, LONG, LONG8 = (1, 7), 2, 4, 16
PREVIEW_OR_MASK = 0b101  # in NewSubfileType
PREVIEW = 2  # in the older SubfileType
SENSOR_DATA = (32803, 34892)  # PhotometricInterpretation of a camera's mosaic, and of linear raw
JPEG = 7  # in Compression
MOST_PLANES = 6  # as many channels as Pillow reads
MOST_DIRECTORIES = 64  # to search for the main image. A raw file has some five, and a pyramid some ten.
MOST_TAGS = 4096  # in a directory, as libtiff allows


class NoMainImage(Exception):
    """The message says what the file holds instead."""


@dataclass(frozen=True)
class Entry:
    position: int
    type: int
    count: int


class Directory:
    """Reads a tag's values only when asked, and only the first few: a tag may declare millions."""

    def __init__(self, data: bytes, position: int | None = None) -> None:
        self._data = data
        self._order = "<" if data.startswith(b"II") else ">"
        is_big = 43 in data[2:4]
        self._pointer, count_code = ("Q", "Q") if is_big else ("I", "H")
        self._pointer_bytes = struct.calcsize(self._order + self._pointer)
        self.position = self._read(self._pointer, self._pointer_bytes)[0] if position is None else position
        [count] = self._read(count_code, self.position)
        if count > MOST_TAGS:
            raise ValueError(f"a directory has {count} tags")
        first, entry_bytes = self.position + struct.calcsize(count_code), 4 + 2 * self._pointer_bytes
        self._end = first + count * entry_bytes
        self.entries: dict[int, Entry] = {}
        for at in range(first, self._end, entry_bytes):
            tag, value_type, value_count = self._read("HH" + self._pointer, at)
            self.entries.setdefault(tag, Entry(at, value_type, value_count))

    def _read(self, codes: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from(self._order + codes, self._data, at)

    def numbers(self, tag: int, most: int) -> tuple[int, ...]:
        entry = self.entries.get(tag)
        if entry is None or (code := INTEGER_CODES.get(entry.type)) is None:
            return ()
        at = entry.position + 4 + self._pointer_bytes
        if (length := entry.count * struct.calcsize(code)) > self._pointer_bytes:
            [at] = self._read(self._pointer, at)
        if at + length > len(self._data):
            return ()  # Pillow and libtiff skip such a tag too
        return self._read(code * min(most, entry.count), at)

    def number(self, tag: int) -> int:
        return (*self.numbers(tag, 1), 0)[0]

    @property
    def size(self) -> tuple[int, int]:
        return self.number(Tag.ImageWidth), self.number(Tag.ImageLength)

    @property
    def tile_size(self) -> tuple[int, int]:
        return self.number(Tag.TileWidth), self.number(Tag.TileLength)

    def last_strip_sizes(self) -> list[tuple[int, int]]:
        """libtiff lets the JPEG in each plane's last strip be of any height, and may then decode all of it."""
        if self.number(Tag.Compression) != JPEG:
            return []
        rows = self.number(Tag.RowsPerStrip)
        strips = max(1, math.ceil(self.size[1] / rows)) if rows > 0 else 1
        offsets = self.numbers(
            Tag.StripOffsets if Tag.StripOffsets in self.entries else Tag.TileOffsets, MOST_PLANES * strips
        )
        return [jpeg.frame_size(self._data, offset) for offset in offsets[strips - 1 :: strips]]

    @property
    def longest_list(self) -> int:
        """The most values in one tag that Pillow would make into an object each."""
        return max(
            (
                entry.count
                for tag, entry in self.entries.items()
                if tag in (Tag.StripOffsets, Tag.TileOffsets)
                or (entry.type not in (*BYTES_TYPES, TEXT_TYPE) and entry.count <= len(self._data))
            ),
            default=0,
        )

    @property
    def is_preview(self) -> bool:
        return bool(self.number(Tag.NewSubfileType) & PREVIEW_OR_MASK) or self.number(Tag.SubfileType) == PREVIEW

    def children(self) -> tuple[int, ...]:
        return self.numbers(Tag.SubIFDs, MOST_DIRECTORIES)

    def links(self) -> list[int]:
        return [position for position in (*self.children(), *self._read(self._pointer, self._end)) if position]

    def as_first(self) -> bytes:
        """Return the file with this directory as its first, and without an XMP tag of a type that Pillow fails on."""
        xmp = self.entries.get(Tag.XMLPacket)
        has_bad_xmp = xmp is not None and xmp.type not in BYTES_TYPES
        if not has_bad_xmp and self._read(self._pointer, self._pointer_bytes) == (self.position,):
            return self._data
        mended = bytearray(self._data)
        struct.pack_into(self._order + self._pointer, mended, self._pointer_bytes, self.position)
        if xmp and has_bad_xmp:
            struct.pack_into(self._order + "H", mended, xmp.position, Tag.XMLPacket + 1)  # a tag with no meaning
        return bytes(mended)

    def plane_as_grey(self, plane: int) -> bytes:
        """Return the file with one of this image's separate 16-bit planes as its first image."""
        lists: dict[Tag, tuple[int, ...]]
        lists = {Tag.SamplesPerPixel: (1,), Tag.PhotometricInterpretation: (1,), Tag.BitsPerSample: (16,)}
        for tag in {Tag.StripOffsets, Tag.StripByteCounts, Tag.TileOffsets, Tag.TileByteCounts} & self.entries.keys():
            values = self.numbers(tag, self.entries[tag].count)
            per_plane = len(values) // self.number(Tag.SamplesPerPixel)
            lists[tag] = values[plane * per_plane : (plane + 1) * per_plane]
        mended = bytearray(self.as_first())
        value_type, layout = (LONG if self._pointer == "I" else LONG8), self._order + "HH" + 2 * self._pointer
        for tag, values in lists.items():
            value_or_pointer = values[0] if len(values) == 1 else len(mended)
            struct.pack_into(layout, mended, self.entries[tag].position, tag, value_type, len(values), value_or_pointer)
            mended += struct.pack(f"{self._order}{len(values)}{self._pointer}", *values)
        if extra := self.entries.get(Tag.ExtraSamples):
            struct.pack_into(layout, mended, extra.position, Tag.ExtraSamples, value_type, 0, 0)
        return bytes(mended)


def main_directory(data: bytes) -> Directory:
    first = Directory(data)
    if first.is_preview and (first.links() or Tag.SubIFDs in first.entries):
        main = next((directory for directory in _walk(data, first) if not directory.is_preview), None)
        if main is None:
            raise NoMainImage("holds only previews of an image")
    else:  # not every writer marks its preview, but no page has a child larger than itself for another reason
        main = max([first, *_readable(data, first.children())], key=lambda found: found.size[0] * found.size[1])
    is_canon_raw = data[8:11] == b"CR\x02" and first.position > 8  # it marks neither its previews nor its sensor data
    if is_canon_raw or main.number(Tag.PhotometricInterpretation) in SENSOR_DATA:
        raise NoMainImage("is a camera's raw file, of which only a preview could be read")
    return main


def _readable(data: bytes, positions: tuple[int, ...]) -> Iterator[Directory]:
    for position in positions:
        try:
            yield Directory(data, position)
        except ValueError, OverflowError, struct.error:
            continue


def _walk(data: bytes, first: Directory) -> Iterator[Directory]:
    waiting = deque(first.links())
    for _ in range(MOST_DIRECTORIES):  # which also ends a loop of links
        if waiting:
            directory = Directory(data, waiting.popleft())
            yield directory
            waiting.extend(directory.links())
