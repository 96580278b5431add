"""Writing images with their heat maps laid over them."""

import io
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image

from app.cli.export import safe_names
from app.cli.sources import Item
from app.encoding.decoding.decode import Upload, decode

LONGER_SIDE = 768  # pixels, at most
TINT = (255, 32, 0)
STRONGEST_TINT = 0.6  # so that what lies under the hottest cell still shows


def overlaid(image: Upload, heatmap: list[list[float]], crop: list[float] | None) -> bytes:
    """Return a PNG of the region that the map covers, upright."""
    picture = Image.fromarray(decode(image, LONGER_SIDE, crop, keep_shape=True))
    cells = Image.fromarray((255 * STRONGEST_TINT * np.array(heatmap)).astype(np.uint8))
    picture.paste(TINT, mask=cells.resize(picture.size, Image.Resampling.BILINEAR))
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write_pictures(folder: Path, answered: list[tuple[Item, dict[str, Any]]]) -> list[Path]:
    """Each is named after its image. Return their paths, in order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.png" for name in safe_names(PurePath(item.name).stem for item, _ in answered)]
    for path, (item, answer) in zip(paths, answered, strict=True):
        with item.open() as file:
            path.write_bytes(overlaid(Upload(item.name, file.read()), answer["heatmap"], answer["crop"]))
    return paths
