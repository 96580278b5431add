"""Tables of path and label, as spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from app.errors import BadInput
from app.operations.text import normal_label

HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath", "imagefile", "photo", "picture"),
    "label": ("label", "class", "category", "tag"),
    "external_id": ("externalid",),
    "metadata": ("metadata",),
    "split": ("split",),
}
DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 20
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a cell that a spreadsheet would run, behind any quotes that stop it
SEPARATOR_HINT = re.compile(r"sep=.?$", re.IGNORECASE)  # a first line that tells Excel the delimiter
Lines = list[tuple[int, list[str]]]


class TableRow(NamedTuple):
    path: Path
    label: str | None
    fields: dict[str, Any]


def read_table(file: Path, encoding: str) -> Iterator[TableRow]:
    """Paths are relative to the table."""
    try:
        text = file.read_bytes().decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise BadInput(
            f"{file} is not {encoding}. Save it as CSV UTF-8, or give --encoding, such as cp1252 or utf-16."
        ) from error
    try:
        columns, width, lines = _layout(file, text)
    except csv.Error as error:
        raise BadInput(f"{file} is not a CSV table ({error}). Save it again.") from error
    for number, cells in lines:
        if any(cells[width:]):
            raise BadInput(f"Line {number} of {file} has more than {width} cells. Put quotes around its label or path.")
        values = {
            key: _plain(cells[column]) for key, column in columns.items() if column < len(cells) and cells[column]
        }
        if re.search("[\r\n]", values.get("path", "") + values.get("label", "")):
            raise BadInput(f"A cell that ends on line {number} of {file} holds a line break. Close its quote.")
        if "path" not in values:
            raise BadInput(f"Line {number} of {file} has no path. Give it one, or delete the line.")
        if "split" in values:
            values["split"] = "test" if values["split"].casefold() == "test" else "train"
        path, label = _path(file, values.pop("path")), values.pop("label", None)
        try:
            fields = values | ({"metadata": json.loads(values["metadata"])} if "metadata" in values else {})
        except (ValueError, RecursionError) as error:
            raise BadInput(f"The metadata on line {number} of {file} is not JSON ({error}).") from error
        yield TableRow(path, label and normal_label(label), fields)


def _lines(text: str, delimiter: str) -> Lines:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [
        (number, cells)
        for number, cells in lines
        if any(cells) and not (number == 1 and SEPARATOR_HINT.match(cells[0]))
    ]


def _exported_lines(text: str) -> Lines | None:
    """Read a table that `write_table` may have written. It pads no cell, so spaces in an external id are the id's."""
    if text.partition("\n")[0].rstrip("\r").removesuffix(",split") != "path,label,external_id,metadata":
        return None
    reader = csv.reader(io.StringIO(text, newline=""))
    _, *lines = ((reader.line_num, cells) for cells in reader if any(cells))
    id_column = list(HEADINGS).index("external_id")
    others = (cell for _, cells in lines for column, cell in enumerate(cells) if column != id_column)
    return lines if all(cell == cell.strip() for cell in others) else None


def _layout(file: Path, text: str) -> tuple[dict[str, int], int, Lines]:
    """Return the columns, the width and the lines, from the first reading that has headings or two plain columns."""
    if exported := _exported_lines(text):
        return {key: column for column, key in enumerate(HEADINGS)}, len(HEADINGS), exported
    readings = [_lines(text, delimiter) for delimiter in DELIMITERS]
    for lines in readings:
        for index, (number, cells) in enumerate(lines[:MOST_TITLE_ROWS]):
            words = [re.sub(r"[\s_-]", "", cell.lower()) for cell in cells]
            found = {key: [i for i, word in enumerate(words) if word in known] for key, known in HEADINGS.items()}
            if found["path"] and found["label"]:
                exact = {key: [i for i in own if words[i] == key] or own for key, own in found.items() if own}
                if doubled := [key for key, own in exact.items() if len(own) > 1]:
                    raise BadInput(
                        f"Line {number} of {file} has two columns that could be the {doubled[0]}. Rename one."
                    )
                return {key: own[0] for key, own in exact.items()}, len(cells), lines[index + 1 :]
    for lines in readings:
        first = lines[0][1] if lines else []
        if len(first) > 1 and not any(first[2:]) and _path(file, first[0]).is_file():
            return {"path": 0, "label": 1}, 2, lines
    raise BadInput(f"{file} needs a line of headings with the columns path and label.")


def _path(table: Path, cell: str) -> Path:
    return table.parent / cell.replace("\\", "/")


def _plain(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_table(file: Path, rows: Iterable[list[str]]) -> None:
    """Write rows of the HEADINGS, so that a spreadsheet shows them as text and `read_table` gives them back."""
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(HEADINGS)
        writer.writerows([f"'{cell}" if FORMULA.match(cell) else cell for cell in row] for row in rows)
