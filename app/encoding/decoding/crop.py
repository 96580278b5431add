"""The region of every image that a version looks at."""

from typing import Annotated

from pydantic import AfterValidator, Field

LEAST_SIDE = 0.01  # as a share of the image's; a thinner box is more likely a slip than a subject
WHOLE = [0.0, 0.0, 1.0, 1.0]


def _checked(box: list[float]) -> list[float]:
    left, top, right, bottom = box
    if not all(0 <= share <= 1 for share in box) or min(right - left, bottom - top) < LEAST_SIDE - 1e-9:
        raise ValueError(f"give [left, top, right, bottom] from 0 to 1, with sides of at least {LEAST_SIDE}")
    return box


Crop = Annotated[
    list[float],
    Field(min_length=4, max_length=4, description="Left, top, right and bottom, as shares of the upright image."),
    AfterValidator(_checked),
]
