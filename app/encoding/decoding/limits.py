"""Refuse, from its header, an image whose decoding would take memory out of proportion to its pixels."""

from dataclasses import dataclass

from app.encoding.decoding.formats import heif, tiff, webp
from app.errors import TooLarge

# Each row costs 8 bytes in every copy of an image, and each column up to 16 in the decoder's buffers. That comes to a
# few megabytes up to the long side, and to little beside the pixels themselves from the short side on.
LONGEST_THIN_SIDE = 100_000
SHORTEST_THICK_SIDE = 16
# A tile or an uncropped picture is decoded whole. One tile that covers an image, rounded up to powers of two, is under
# 4 times its size. Writers also put small images in tiles of a fixed size, which take 34 MB at most here.
MOST_PADDING = 4
LARGEST_FREE_BLOCK = 2048 * 2048
# Pillow spends some 300 bytes on each strip or tile of a TIFF, as much as on 100 pixels.
PIXELS_PER_LISTED_VALUE = 100
LONGEST_FREE_LIST = 3 * 2**16  # a 16-bit transfer function, the longest list that a small TIFF has a use for


def most_decoded_pixels(size: tuple[int, int]) -> int:
    return max(LARGEST_FREE_BLOCK, MOST_PADDING * size[0] * size[1])


@dataclass(frozen=True)
class Limits:
    name: str  # of the upload
    max_megapixels: float

    def check_before_opening(self, data: bytes) -> None:
        """Check what Pillow would allocate just to open the file."""
        if webp.is_webp(data):
            self._check_size(webp.canvas_size(data))
        elif data.startswith(tiff.SIGNATURES):
            self._check_directory(tiff.Directory(data))  # older versions read the first image
            self._check_directory(tiff.main_directory(data))

    def check_opened(self, data: bytes, size: tuple[int, int]) -> None:
        self._check_size(size)
        if heif.is_heif(data):
            self._check_block(heif.largest_coded_size(data), size)

    def _check_size(self, size: tuple[int, int]) -> None:
        width, height = size
        if width * height > self.max_megapixels * 1e6:
            raise TooLarge(
                f"{self.name} is {width} x {height} pixels, past the limit of {self.max_megapixels:g} "
                "megapixels. Scale it down."
            )
        if max(size) > LONGEST_THIN_SIDE and min(size) < SHORTEST_THICK_SIDE:
            raise TooLarge(
                f"{self.name} is {width} x {height} pixels, past the limit of {LONGEST_THIN_SIDE:,} on the long side "
                f"for an image under {SHORTEST_THICK_SIDE} pixels across. Scale it down."
            )

    def _check_block(self, block: tuple[int, int], size: tuple[int, int]) -> None:
        limit = min(most_decoded_pixels(size), max(LARGEST_FREE_BLOCK, int(self.max_megapixels * 1e6)))
        if block[0] * block[1] > limit:
            raise TooLarge(
                f"{self.name} is {size[0]} x {size[1]} pixels, but holds a tile or picture of {block[0]} x {block[1]}, "
                f"past the limit of {limit:,} pixels for an image of its size. Save it again as a PNG or JPEG."
            )

    def _check_directory(self, directory: tiff.Directory) -> None:
        width, height = directory.size
        self._check_size(directory.size)
        self._check_block(directory.tile_size, directory.size)
        limit = max(LONGEST_FREE_LIST, width * height // PIXELS_PER_LISTED_VALUE)
        if directory.longest_list > limit:
            raise TooLarge(
                f"{self.name} lists {directory.longest_list:,} strips, tiles or values in one tag, past the limit of "
                f"{limit:,} for an image of its size. Save it again as a PNG or JPEG."
            )
        for strip in directory.last_strip_sizes():
            self._check_block(strip, directory.size)
