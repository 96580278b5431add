"""What a user can say about how to read a source, and what a list of images says about each."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple


class LabelFrom(StrEnum):
    TOP = "top"
    PARENT = "parent"


class Several(StrEnum):
    SKIP = "skip"
    JOIN = "join"


@dataclass(frozen=True, kw_only=True)
class Options:
    encoding: str = "utf-8"
    with_labels: bool = True  # without them, any layout of folders will do
    label_from: LabelFrom | None = None
    label_column: str | None = None
    several: Several | None = None


class Box(NamedTuple):
    """In the pixels of an image of the size `frame`."""

    left: float
    top: float
    width: float
    height: float
    frame: tuple[int, int] | None


@dataclass(frozen=True)
class Entry:
    references: tuple[str, ...]  # the names that its file may have here, the likeliest first
    labels: tuple[str, ...]
    fields: dict[str, Any] = field(default_factory=dict)  # external_id, metadata and split
    box: Box | None = None


class Listing(NamedTuple):
    format: str
    entries: list[Entry]
    is_remote: bool = False  # it names files as they lay elsewhere, so only the ends of the names can match
