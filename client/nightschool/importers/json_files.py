"""Telling which tool wrote a JSON file, and reading those whose form is simple."""

import io
import json
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from nightschool.errors import BadInput
from nightschool.importers import label_studio, vertex
from nightschool.importers.folders import stored_split
from nightschool.importers.options import Box, Entry, Listing
from nightschool.importers.tables import HEADINGS, NotATable

HUGGING_FACE, COCO = "Hugging Face's metadata", "COCO's boxes"


def read_json(file: PurePath, text: str, label_column: str | None) -> Listing:
    value = _parse(file, text)
    try:
        if isinstance(value, dict) and value.keys() >= {"images", "annotations", "categories"}:
            return _coco(value)
        first = value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}
        if "imageGcsUri" in first:
            return vertex.read_objects(file, value)
        if "data" in first and "annotations" in first:
            return label_studio.read_tasks(file, value, label_column)
        if label_studio.is_flat_task(first):
            return label_studio.read_flat(file, value, label_column)
        if "id" in first and first.keys() & {"tags", "originalImageUri", "original_image_uri"}:
            return _custom_vision(file, value)
        if "file_name" in first:
            return _hugging_face(file, value, label_column)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        fault = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"{file} is not as its tool writes it: {fault}. Export it again.") from error
    raise NotATable(
        f"{file} is no export of Label Studio, Vertex AI, Custom Vision or Hugging Face, and not COCO's JSON."
    )


def _parse(file: PurePath, text: str) -> Any:
    values = []
    is_lines = file.suffix.lower() == ".jsonl"
    for number, line in enumerate(io.StringIO(text, newline=None) if is_lines else [text], start=1):
        try:
            values += [json.loads(line)] if line.strip() or not is_lines else []
        except (ValueError, RecursionError) as error:
            where = f"Line {number} of {file}" if is_lines else file
            raise BadInput(f"{where} is not JSON ({error}). Export it again, or move it out of the folder.") from error
    return values if is_lines else values[0]


def _hugging_face(file: PurePath, rows: list[dict[str, Any]], label_column: str | None) -> Listing:
    present = {name for row in rows for name in row}
    found = [name for name in ([label_column] if label_column else (*HEADINGS["label"], "labels")) if name in present]
    if not found or (len(found) > 1 and found[0] != "label"):
        error = BadInput if found else NotATable
        raise error(f"{file} has the fields {', '.join(sorted(present))}. Say which is the label, by --label-column.")
    entries = []
    for row in rows:
        labels = value if isinstance(value := row.get(found[0]), list) else [] if value is None else [value]
        if any(isinstance(label, dict | list) for label in labels):
            raise BadInput(
                f"The field {found[0]} of {file} holds objects, and no labels. Name another by --label-column."
            )
        fields = {"split": stored_split(row["split"])} if row.get("split") else {}
        entries.append(Entry((row["file_name"].strip(),), tuple(map(str, labels)), fields))
    return Listing(HUGGING_FACE, entries)


def _custom_vision(file: PurePath, images: list[dict[str, Any]]) -> Listing:
    """The reply of GetTaggedImages, from the REST API or with the Python SDK's names. A file is named by its id."""
    entries = []
    for image in images:
        if image.get("regions"):
            raise BadInput(f"{file} is of an object detection project. Convert it to COCO's JSON to teach each box.")
        address = image.get("originalImageUri") or image.get("original_image_uri") or ""
        names = filter(None, (image["id"], urlsplit(address).path.rpartition("/")[2]))
        labels = tuple(str.strip(tag.get("tag_name") or tag["tagName"]) for tag in image.get("tags") or [])
        fields = {"external_id": image["id"]} | ({"metadata": image["metadata"]} if image.get("metadata") else {})
        entries.append(Entry(tuple(names), labels, fields))
    return Listing("Custom Vision's listing", entries, is_remote=True)


def _coco(value: dict[str, Any]) -> Listing:
    """A crowd's box holds many things, so it is no sample of one."""
    images = {image["id"]: image for image in value["images"]}
    names = {category["id"]: str(category["name"]) for category in value["categories"]}
    entries = []
    for annotation in value["annotations"]:
        if not annotation.get("iscrowd"):
            image = images[annotation["image_id"]]
            frame = (int(image["width"]), int(image["height"])) if image.get("width") and image.get("height") else None
            left, top, width, height = map(float, annotation["bbox"])
            box = Box(left, top, width, height, frame)
            entries.append(Entry((image["file_name"].strip(),), (names[annotation["category_id"]],), box=box))
    return Listing(COCO, entries, is_remote=True)
