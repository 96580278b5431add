"""Pictures that the tests draw for themselves."""

import io
import random

from PIL import Image, ImageDraw

from app.cli.drawings import drawing
from benchmarks.image_sets import Sample

SHAPES = ("ring", "box", "cross")
COLOURS = ("red", "lime", "blue", "yellow")


def saved(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def shapes(count, *, start=0, labels=SHAPES):
    return [Sample(shape, saved(drawing(shape, seed))) for seed in range(start, start + count) for shape in labels]


def letters(labels, count, *, start=0):
    """White letters on black, which a small VAE learns to dream quickly."""

    def letter(label, seed):
        chance, image = random.Random(f"{label}{seed}"), Image.new("L", (32, 32))
        centre = (chance.uniform(13, 19), chance.uniform(13, 19))
        ImageDraw.Draw(image).text(centre, label, 255, anchor="mm", font_size=chance.randrange(20, 27), stroke_width=1)
        return Sample(label, saved(image.rotate(chance.uniform(-15, 15), Image.Resampling.BILINEAR)))

    return [letter(label, seed) for seed in range(start, start + count) for label in labels]


def tinted(count, *, start=0, labels=SHAPES):
    """Shapes under a colour for each label, which even an untrained network tells apart."""

    def picture(colour, shape, seed):
        return saved(Image.blend(drawing(shape, seed), Image.new("RGB", (64, 64), colour), 0.7))

    coloured = list(zip(labels, COLOURS, strict=False))
    return [
        Sample(label, picture(colour, label, seed))
        for seed in range(start, start + count)
        for label, colour in coloured
    ]


def dots(labels, count, *, start=0, each=1):
    """Small dots in the label's colour, on blotches of every colour. A network must learn to look past the blotches."""

    def picture(colour, seed):
        chance = random.Random(f"{colour}{seed}")
        image = Image.frombytes("RGB", (4, 4), chance.randbytes(48)).resize((56, 56), Image.Resampling.BICUBIC)
        for _ in range(each):
            left, top = chance.randrange(12, 40), chance.randrange(12, 40)
            ImageDraw.Draw(image).ellipse((left, top, left + 6, top + 6), colour)
        return Sample(colour, saved(image))

    return [picture(colour, seed) for seed in range(start, start + count) for colour in labels]


def frames(label, clip, numbers):
    """Frames of a slow pan over a scene of its own."""
    scene = Image.frombytes("RGB", (4, 4), random.Random(clip).randbytes(48)).resize(
        (400, 400), Image.Resampling.BICUBIC
    )
    return [Sample(label, saved(scene.resize((64, 64), box=(n, 0, n + 380, 380)))) for n in numbers]
