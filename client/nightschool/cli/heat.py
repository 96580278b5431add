"""Writing images with their heat maps laid over them."""

import io
from contextlib import suppress
from importlib import import_module
from pathlib import Path, PurePath
from typing import IO, Any, cast

from PIL import Image, ImageOps

from nightschool.cli.export import safe_names
from nightschool.images import Item

with suppress(ModuleNotFoundError):  # the server's package brings it
    import_module("pillow_heif").register_heif_opener()

LONGER_SIDE = 768  # pixels
TINT = (255, 32, 0)
STRONGEST_TINT = 0.6  # so that what lies under the hottest cell still shows


def _visible(file: IO[bytes]) -> Image.Image:
    """Return the image upright, on white, and with more than 8 bits stretched to their range."""
    picture = ImageOps.exif_transpose(Image.open(file))
    if picture.mode.startswith(("I", "F")):
        low, high = cast(tuple[float, float], (picture := picture.convert("F")).getextrema())
        picture = picture.point(lambda value: (value - low) * (255 / (high - low or 1)))
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")


def overlaid(file: IO[bytes], heatmap: list[list[float]], crop: list[float] | None) -> bytes:
    """Return a PNG of the region that the map covers, upright."""
    picture = _visible(file)
    left, top, right, bottom = (
        share * side for share, side in zip(crop or (0, 0, 1, 1), 2 * picture.size, strict=True)
    )
    picture = ImageOps.contain(picture.crop((left, top, right, bottom)), (LONGER_SIDE, LONGER_SIDE))
    tints = bytes(round(255 * STRONGEST_TINT * cell) for row in heatmap for cell in row)
    cells = Image.frombytes("L", (len(heatmap[0]), len(heatmap)), tints)
    picture.paste(TINT, mask=cells.resize(picture.size, Image.Resampling.BILINEAR))
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write_pictures(folder: Path, answered: list[tuple[Item, dict[str, Any]]]) -> list[Path]:
    """Each is named after its image. Return their paths, in order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.png" for name in safe_names(PurePath(item.name).stem for item, _ in answered)]
    for path, (item, answer) in zip(paths, answered, strict=True):
        with item.open() as file:
            path.write_bytes(overlaid(file, answer["heatmap"], answer["crop"]))
    return paths
