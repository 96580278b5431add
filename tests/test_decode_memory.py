"""No header makes decoding take memory out of proportion, and a lack of memory is reported as that."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from app.encoding.decoding.decode import Upload, inspect
from app.errors import TooLarge
from tests.image_files import LONG, PICTURE, chunk, difference, page, pixels, tiff
from tests.pictures import saved

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
# Decodes standard input with so many megabytes to spare. Prints the error, and the megabytes that it added.
DECODE_ALONE = """
import json, resource, sys
from PIL import Image
from app.encoding.decoding.decode import Upload, decode, inspect

def megabytes(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0]) // 1000

Image.init()
upload, error, before = Upload("a", sys.stdin.buffer.read()), None, megabytes("VmHWM:")
resource.setrlimit(resource.RLIMIT_AS, ((megabytes("VmSize:") + int(sys.argv[1])) * 1_024_000, -1))
try:
    inspect(upload, max_megapixels=250)
    decode(upload, 224)
except Exception as raised:
    error = f"{type(raised).__name__}: {raised}"
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(json.dumps([error, megabytes("VmHWM:") - before]))
"""


def decode_alone(data, spare_megabytes=2000):
    command = [sys.executable, "-c", DECODE_ALONE, str(spare_megabytes)]
    return json.loads(subprocess.run(command, input=data, capture_output=True, check=True).stdout)


def png_header(width, height):
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


def with_size(data, marker, distance, size):
    at = data.index(marker) + distance
    return data[:at] + size + data[at + len(size) :]


def cropped_heic():
    """The encoder pads a small picture and has it cropped again. Here the padded one is said to be huge."""
    return with_size(saved(PICTURE.resize((33, 33)), "HEIF"), b"ispe", 8, struct.pack(">II", 12_000, 12_000))


GIF_FRAME = b"!\xf9\4\x08\0\0\0\0," + struct.pack("<HHHHB", 0, 0, 30_000, 30_000, 0) + b"\2\2D\1\0;"
TALL_JPEG = with_size(saved(PICTURE, "JPEG", progressive=True), b"\xff\xc2", 5, struct.pack(">HH", 60_000, 96))
OUT_OF_PROPORTION = {
    "tall": png_header(1, 25_000_000),
    "wide": png_header(25_000_000, 2),
    "tall BMP": with_size(saved(PICTURE, "BMP"), b"BM", 18, struct.pack("<ii", 1, -25_000_000)),
    "tall TIFF": tiff(page(PICTURE, {256: 1, 257: 25_000_000})),
    "giant tile": tiff(page(PICTURE, {322: 16_384, 323: 16_384}, deflate=True)),
    "giant main image": tiff(page(PICTURE, {254: 1}), page(PICTURE, {256: 20_000, 257: 20_000})),
    "giant preview": tiff(page(PICTURE, {254: 1, 256: 20_000, 257: 20_000}), page(PICTURE)),
    "endless strips": tiff((bytes(2_000_000), page(PICTURE, {278: 1, 273: (LONG, 500_000, 8)})[1])),
    "tall JPEG in a strip": tiff((TALL_JPEG, page(PICTURE, {259: 7, 262: 6})[1])),
    "frame beyond the screen": b"GIF89a" + struct.pack("<HHBBB", 1, 1, 0, 0, 0) + GIF_FRAME,
    "giant canvas": with_size(saved(PICTURE, "WEBP", xmp=b"a"), b"VP8X", 12, b"\xff\xff\0" * 2),
    "cropped HEIC": cropped_heic(),
}


@pytest.mark.parametrize("name", OUT_OF_PROPORTION)
def test_a_header_that_asks_for_too_much_is_refused_with_the_limit(name):
    with pytest.raises(TooLarge, match=r"limit of \d"):
        inspect(Upload("a", OUT_OF_PROPORTION[name]), max_megapixels=250)


@on_linux
def test_a_refusal_takes_little_memory():
    avif = saved(Image.new("RGB", (5000, 5000)), "AVIF", speed=10)
    understated = with_size(avif, b"ispe", 8, struct.pack(">II", 64, 64))
    for data in (OUT_OF_PROPORTION["frame beyond the screen"], OUT_OF_PROPORTION["endless strips"], understated):
        error, megabytes = decode_alone(data)
        assert error.startswith(("TooLarge", "BadInput"))
        assert megabytes < 25


def test_line_scans_panoramas_and_small_tiled_images_pass():
    for size in ((2048, 120_000), (60_000, 4000), (16_384, 1), (1, 100_000), (1_000_000, 64)):
        assert inspect(Upload("a", png_header(*size)), max_megapixels=250) == "image/png"
    assert (pixels(saved(Image.new("L", (16, 200_000), 90))) == 90).all()
    tile = np.pad(np.asarray(PICTURE), ((0, 1024 - 64), (0, 1024 - 96), (0, 0)))
    assert difference(tiff(page(tile, {256: 96, 257: 64, 322: 1024, 323: 1024}, deflate=True)), PICTURE) == 0
    assert difference(saved(PICTURE, "TIFF", compression="jpeg"), PICTURE) < 3


@on_linux
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("PNG", {}),
        ("JPEG", {"progressive": True}),
        ("WEBP", {"method": 0}),
        ("AVIF", {"speed": 10}),
        ("HEIF", {"enc_params": {"preset": "ultrafast"}}),
        ("TIFF", {"compression": "tiff_adobe_deflate"}),
    ],
)
def test_a_lack_of_memory_is_not_blamed_on_the_file(format, options):
    error, _ = decode_alone(saved(Image.new("RGB", (3000, 3000)), format, **options), spare_megabytes=15)
    assert error.startswith("Unavailable: The server ran out of memory")
