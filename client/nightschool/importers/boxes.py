"""Cutting a box out of an image, as a sample of its own."""

import io
from functools import lru_cache

from PIL import Image, ImageOps

from nightschool.errors import BadInput
from nightschool.images import Opener, file_of_picture
from nightschool.importers.options import Box


@lru_cache(maxsize=1)  # an image's boxes are sent one after another
def _as_drawn_on(opener: Opener, frame: tuple[int, int] | None) -> Image.Image:
    """Return the image as its boxes were drawn on it. Most tools show it upright, and the stated size tells others."""
    with opener() as file:
        stored = Image.open(io.BytesIO(file.read()))
    upright = ImageOps.exif_transpose(stored)
    for picture in (upright, stored):
        if frame in (None, picture.size):
            return picture
    raise BadInput(f"it is {upright.width} by {upright.height} pixels, and its boxes were drawn on another size")


def cut(opener: Opener, box: Box) -> io.BytesIO:
    picture = _as_drawn_on(opener, box.frame)
    left, top = max(0, round(box.left)), max(0, round(box.top))
    right, bottom = min(picture.width, round(box.left + box.width)), min(picture.height, round(box.top + box.height))
    if right <= left or bottom <= top:
        raise BadInput("its box is empty, or lies outside the image")
    return file_of_picture(picture.crop((left, top, right, bottom)))
