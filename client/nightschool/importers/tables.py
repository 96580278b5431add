"""Tables of path and label, as spreadsheets and other tools save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import Any

from nightschool.errors import BadInput
from nightschool.importers import label_studio, vertex
from nightschool.importers.folders import stored_split
from nightschool.importers.options import Entry, Listing

PLAIN = "a table"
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
ONE_HOT_TABLE, NO_CLASS = "_classes.csv", "Unlabeled"  # as Roboflow names them
Lines = list[tuple[int, list[str]]]


class NotATable(BadInput):
    """It lists no images with labels, so in a folder it is simply some other file."""


def read_table(file: PurePath, text: str, label_column: str | None, exists: Callable[[str], bool]) -> Listing:
    """`exists` tells whether a cell names a file, for a table without headings."""
    try:
        if exported := _exported_lines(text):
            return _plain_table(file, {key: column for column, key in enumerate(HEADINGS)}, len(HEADINGS), exported)
        readings = [_lines(text, delimiter) for delimiter in DELIMITERS]
    except csv.Error as error:
        raise BadInput(f"{file} is not a CSV table ({error}). Save it again.") from error
    for lines in readings:
        for index, (number, cells) in enumerate(lines[:MOST_TITLE_ROWS]):
            if found := _under_headings(file, number, cells, lines[index + 1 :], label_column):
                return found
    for lines in readings:
        if found := vertex.read_rows(file, lines):
            return found
    for lines in readings:
        first = lines[0][1] if lines else []
        if len(first) > 1 and not any(first[2:]) and exists(first[0]):
            return _plain_table(file, {"path": 0, "label": 1}, 2, lines)
    raise NotATable(f"{file} needs a line of headings with the columns path and label, or --label-column to name one.")


def _word(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.lower())


def _under_headings(
    file: PurePath, number: int, headings: list[str], lines: Lines, label_column: str | None
) -> Listing | None:
    """Read the lines, if these cells are their headings."""
    if label_studio.is_flat_task(names := [heading.lower().replace(" ", "_") for heading in headings]):
        if short := next((line for line, cells in lines if len(cells) != len(names)), None):
            raise BadInput(f"Line {short} of {file} does not have {len(names)} cells, as its headings do.")
        rows = [dict(zip(names, cells, strict=True)) for _, cells in lines]
        return label_studio.read_flat(file, rows, label_column and label_column.lower().replace(" ", "_"))
    words = list(map(_word, headings))
    known = HEADINGS | ({"label": (_word(label_column),)} if label_column else {})
    found = {key: [column for column, word in enumerate(words) if word in synonyms] for key, synonyms in known.items()}
    if not found["path"]:
        return None
    if not label_column and (
        one_hot := _one_hot(file, headings, found["path"][0], lines, has_label=bool(found["label"]))
    ):
        return one_hot
    if not found["label"]:
        return None
    exact = {
        key: [column for column in matches if words[column] == key] or matches
        for key, matches in found.items()
        if matches
    }
    if doubled := [key for key, matches in exact.items() if len(matches) > 1]:
        raise BadInput(f"Line {number} of {file} has two columns that could be the {doubled[0]}. Rename one.")
    return _plain_table(file, {key: matches[0] for key, matches in exact.items()}, len(headings), lines)


def _one_hot(file: PurePath, headings: list[str], path_column: int, lines: Lines, *, has_label: bool) -> Listing | None:
    """Read a column of 0 and 1 for each class. One of the classes may well be called `label`."""
    classes = {column: name for column, name in enumerate(headings) if name and column != path_column}
    is_named = file.name == ONE_HOT_TABLE
    if is_named and lines:  # a column of remarks is no class
        marked = {column for _, cells in lines for column, cell in enumerate(cells) if cell in ("0", "1", "0.0", "1.0")}
        classes = {column: name for column, name in classes.items() if column in marked}
    if not classes or not (is_named or (lines and len(classes) > 1)):
        return None
    entries = []
    for number, cells in lines:
        marks = {
            name: cells[column].removesuffix(".0") if column < len(cells) else "" for column, name in classes.items()
        }
        if not set(marks.values()) <= {"0", "1"} or any(cells[len(headings) :]):
            if is_named:
                raise BadInput(f"Line {number} of {file} needs a 0 or a 1 for each of its {len(classes)} classes.")
            return None
        labels = tuple(name for name, mark in marks.items() if mark == "1" and name != NO_CLASS)
        entries.append(Entry((cells[path_column],), labels))
    if has_label and not is_named and any(len(entry.labels) != 1 for entry in entries):
        return None
    return Listing("a column for each class", entries)


def _plain_table(file: PurePath, columns: dict[str, int], width: int, lines: Lines) -> Listing:
    entries = []
    for number, cells in lines:
        if any(cells[width:]):
            raise BadInput(f"Line {number} of {file} has more than {width} cells. Put quotes around its label or path.")
        values: dict[str, Any] = {
            key: _plain(cells[column]) for key, column in columns.items() if column < len(cells) and cells[column]
        }
        if re.search("[\r\n]", values.get("path", "") + values.get("label", "")):
            raise BadInput(f"A cell that ends on line {number} of {file} holds a line break. Close its quote.")
        if "path" not in values:
            raise BadInput(f"Line {number} of {file} has no path. Give it one, or delete the line.")
        if "split" in values:
            values["split"] = stored_split(values["split"])
        try:
            values |= {"metadata": json.loads(values["metadata"])} if "metadata" in values else {}
        except (ValueError, RecursionError) as error:
            raise BadInput(f"The metadata on line {number} of {file} is not JSON ({error}).") from error
        entries.append(Entry((values.pop("path"),), (values.pop("label"),) if "label" in values else (), values))
    return Listing(PLAIN, entries)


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


def _plain(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_table(file: Path, rows: Iterable[list[str]]) -> None:
    """Write rows of the HEADINGS, so that a spreadsheet shows them as text and `read_table` gives them back."""
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(HEADINGS)
        writer.writerows([f"'{cell}" if FORMULA.match(cell) else cell for cell in row] for row in rows)
