"""Label Studio's exports of image classification: JSON, and the flat CSV and JSON-MIN."""

import json
import re
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from nightschool.errors import BadInput
from nightschool.importers.options import Entry, Listing

FORMAT = "Label Studio's export"
ITS_OWN_FIELDS = {
    "",
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
    "history",
}
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which it puts before the name of an uploaded file
IMAGE_NAME = re.compile(r"\.(jpe?g|png|webp|avif|heic|gif|bmp|tiff?)(\?|$)", re.IGNORECASE)


def is_flat_task(fields: Collection[str]) -> bool:
    return "annotation_id" in fields and "annotator" in fields


def read_tasks(file: PurePath, tasks: list[dict[str, Any]], tag: str | None) -> Listing:
    """Every annotator's choice counts, so an image on which they differ has several labels."""

    def results(task: dict[str, Any]) -> list[dict[str, Any]]:
        return [result for work in task["annotations"] if not work.get("was_cancelled") for result in work["result"]]

    every = [result for task in tasks for result in results(task) if "from_name" in result]
    choosing = {result["from_name"] for result in every if result["type"] == "choices"}
    tag = _the_tag(file, choosing or {result["from_name"] for result in every}, tag)
    image_field = _image_field(file, [task["data"] for task in tasks])
    entries = [
        _entry(
            file,
            task["data"][image_field],
            [result["value"] for result in results(task) if result.get("from_name") == tag],
        )
        for task in tasks
    ]
    return Listing(FORMAT, entries, is_remote=True)


def read_flat(file: PurePath, rows: list[dict[str, Any]], tag: str | None) -> Listing:
    """Each row is one annotation, with a field for each of the task's inputs and for each tag."""
    image_field = _image_field(file, rows)
    others = {name for row in rows for name in row} - ITS_OWN_FIELDS - {image_field}
    tag = _the_tag(file, others, tag or ("choice" if "choice" in others else None))
    entries = []
    for row in rows:
        value = (tag and row.get(tag)) or []
        if isinstance(value, str) and re.match(r'\[?\{"|\["', value):  # a CSV's cell with anything but one choice
            value = json.loads(value)
        entries.append(_entry(file, row[image_field], value if isinstance(value, list) else [value]))
    return Listing(FORMAT, entries, is_remote=True)


def _the_tag(file: PurePath, tags: set[str], wanted: str | None) -> str | None:
    if wanted in tags or (wanted is None and len(tags) < 2):
        return wanted or next(iter(tags), None)
    raise BadInput(f"{file} has {', '.join(map(repr, sorted(tags)))}. Say which holds the label, by --label-column.")


def _image_field(file: PurePath, rows: list[dict[str, Any]]) -> str:
    first = rows[0] if rows else {"image": ""}
    named = ["image"] if "image" in first else [name for name, value in first.items() if IMAGE_NAME.search(str(value))]
    if len(named) != 1:
        raise BadInput(f"{file} must have one field that names each task's image, such as `image`.")
    return named[0]


def _entry(file: PurePath, address: str, values: Iterable[Any]) -> Entry:
    labels: list[Any] = []
    for value in values:
        if isinstance(value, dict) and "choices" not in value:
            raise BadInput(f"{file} holds regions or text, and not choices. To teach each box, export it as COCO.")
        labels += value["choices"] if isinstance(value, dict) else [value]
    url = urlsplit(address)
    path = parse_qs(url.query).get("d", [unquote(url.path)])[0]  # a file in local storage is named in `d`
    uploaded_as = UPLOAD_PREFIX.sub("", path.rpartition("/")[2]) if "/upload/" in path else None
    return Entry((path, uploaded_as) if uploaded_as else (path,), tuple(map(str, labels)))
