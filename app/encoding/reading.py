"""How a version turns an image file into pixels."""

from dataclasses import dataclass
from typing import Self

from app.encoding.decoding.crop import WHOLE, Crop
from app.encoding.decoding.decode import LATEST_RULES, Pixels, Upload, decode
from app.errors import NotAnImage
from app.store.tables import Row


@dataclass(frozen=True)
class Reading:
    """Templates can be compared only if their images were read alike, so a version keeps its reading for life."""

    crop: Crop | None
    rules: int = LATEST_RULES

    @classmethod
    def of(cls, version: Row) -> Self:
        return cls(without_whole(version.crop), version.decoding_rules)

    def pixels(self, upload: Upload, size: int, *, keep_shape: bool = False) -> Pixels:
        try:
            return decode(upload, size, self.crop, keep_shape=keep_shape, rules=self.rules)
        except NotAnImage:  # no new upload gets this far, but a raw file's preview was once taught in its place
            return decode(upload, size, self.crop, keep_shape=keep_shape, rules=1)

    def stored(self) -> dict[str, object]:
        return {"crop": self.crop, "decoding_rules": self.rules}


def without_whole(crop: Crop | None) -> Crop | None:
    """A crop of the whole image is no crop."""
    return None if crop == WHOLE else crop
