"""Drawn shapes, so that a check of the learning needs no data set."""

import random

from PIL import Image, ImageDraw


def drawing(shape: str, seed: int) -> Image.Image:
    """Draw a `ring`, a `box`, a `cross`, or else a triangle.

    Colour, place and size vary and say nothing of the shape, so raw pixels tell the shapes apart poorly.
    """
    chance = random.Random(f"{shape}{seed}")
    image = Image.new("RGB", (64, 64), tuple(chance.randrange(90) for _ in range(3)))
    pen, ink = ImageDraw.Draw(image), tuple(chance.randrange(150, 256) for _ in range(3))
    radius = chance.randrange(13, 22)
    x, y = (chance.randrange(radius + 2, 62 - radius) for _ in range(2))
    left, top, right, bottom = box = (x - radius, y - radius, x + radius, y + radius)
    if shape == "ring":
        pen.ellipse(box, outline=ink, width=5)
    elif shape == "box":
        pen.rectangle(box, outline=ink, width=5)
    elif shape == "cross":
        pen.line(box, ink, 5)
        pen.line((left, bottom, right, top), ink, 5)
    else:
        pen.polygon([(x, top), (left, bottom), (right, bottom)], ink)
    return image
