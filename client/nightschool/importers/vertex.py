"""Vertex AI's import files for image classification, which are also what it exports."""

from pathlib import PurePath
from typing import Any

from nightschool.errors import BadInput
from nightschool.importers.folders import stored_split
from nightschool.importers.options import Entry, Listing

FORMAT, SCHEME = "Vertex AI's import file", "gs://"
USES = ("", "training", "train", "validation", "test", "unassigned")
BOX_CELLS = 8  # follow the label in a file for object detection


def _entry(uri: str, labels: list[str], use: str | None) -> Entry:
    return Entry(
        (uri.partition("://")[2] or uri,), tuple(map(str.strip, labels)), {"split": stored_split(use)} if use else {}
    )


def _has_boxes(file: PurePath) -> BadInput:
    return BadInput(f"{file} holds boxes, and not a label for each image. Convert it to COCO's JSON to teach each box.")


def read_rows(file: PurePath, lines: list[tuple[int, list[str]]]) -> Listing | None:
    """A row is `[ML_USE],GCS_FILE_PATH,[LABEL...]`, and there are no headings. Lines before the first are titles."""
    entries: list[Entry] = []
    for number, cells in lines:
        at = next((column for column, cell in enumerate(cells[:2]) if cell.lower().startswith(SCHEME)), None)
        if at is None and entries:
            raise BadInput(f"Line {number} of {file} has no {SCHEME} path in its first two cells.")
        if at is None:
            continue
        if at and cells[0].casefold() not in USES:
            raise BadInput(f"Line {number} of {file} has {cells[0]!r} where training, validation or test belongs.")
        labels = [cell for cell in cells[at + 1 :] if cell]
        if (
            len(cells) - at > BOX_CELLS
            and sum(cell.replace(".", "").isdecimal() for cell in labels[1:]) >= BOX_CELLS / 2
        ):
            raise _has_boxes(file)
        entries.append(_entry(cells[at], labels, cells[0] if at else None))
    return Listing(FORMAT, entries, is_remote=True) if any(entry.labels for entry in entries) else None


def read_objects(file: PurePath, objects: list[dict[str, Any]]) -> Listing:
    entries = []
    for record in objects:
        if record.get("boundingBoxAnnotations"):
            raise _has_boxes(file)
        annotations = record.get("classificationAnnotations") or filter(None, [record.get("classificationAnnotation")])
        use = (record.get("dataItemResourceLabels") or {}).get("aiplatform.googleapis.com/ml_use")
        entries.append(_entry(record["imageGcsUri"], [annotation["displayName"] for annotation in annotations], use))
    return Listing(FORMAT, entries, is_remote=True)
