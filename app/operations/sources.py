"""Telling a browser the labels of the files that it holds, by the rules of `nightschool teach`."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import nightschool
from app.errors import BadInput, TooLarge
from app.settings import MEGABYTE
from nightschool.images import Item, Opener
from nightschool.importers.finding import find_among
from nightschool.importers.options import Options

MOST_LIST_MEGABYTES = 8  # in all; parsed, JSON takes up to forty times its size
MOST_DEPTH = 20  # folders; the work for a file grows with the square of its depth


@dataclass(frozen=True)
class Entry:
    path: str
    label: str | None
    fields: dict[str, Any]  # external_id, metadata and split
    box: dict[str, Any] | None  # to cut out: left, top, width and height, in an image of the size `frame`


@dataclass(frozen=True)
class Source:
    format: str
    entries: list[Entry]
    missing: list[str]
    notes: list[str]


def read_source(paths: Sequence[str], contents: Mapping[str, bytes], options: Options) -> Source:
    """`contents` holds the tables, JSON files and `.label` files among the paths."""
    if sum(map(len, contents.values())) > MOST_LIST_MEGABYTES * MEGABYTE:
        raise TooLarge(
            f"The tables and JSON files are past the limit of {MOST_LIST_MEGABYTES} MB. Teach them in parts."
        )
    files: dict[PurePosixPath, Opener] = {}
    for text in paths:
        if (path := PurePosixPath(text)).is_absolute() or not 0 < len(path.parts) <= MOST_DEPTH:
            raise BadInput(f"{text!r} is not a file's path inside a folder, at most {MOST_DEPTH} deep.")
        files[path] = partial(io.BytesIO, contents.get(text, b""))
    try:
        found = find_among(files, options)
    except nightschool.BadInput as error:
        option = re.search(r"--(label-from|label-column|several|encoding)\b[^/]*$", str(error))
        raise BadInput(str(error), option=option and option[1].replace("-", "_")) from error
    missing = set(found.missing)
    entries = [_entry(item) for item in found.items if item.name not in missing]
    return Source(", ".join(found.formats), entries, found.missing, found.notes)


def _entry(item: Item) -> Entry:
    path, box = item.part_of or (item.name, None)
    return Entry(path, item.label, item.fields, box._asdict() if box else None)
