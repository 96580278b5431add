"""Commands that take things out: the samples, and a version."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import typer

from nightschool.classifier import Classifier
from nightschool.cli.terminal import (
    INCOMPLETE,
    AsJson,
    Name,
    Version,
    connect,
    print_json,
    progress_bar,
    say,
)
from nightschool.connection import path_of
from nightschool.errors import BadInput, Refused
from nightschool.importers.files import EXPORT_TABLE, LITTER
from nightschool.importers.folders import LABEL_FILE, could_be_structure
from nightschool.importers.tables import write_table

UNSAFE = re.compile(r'[<>:"/\\|?*]|^\.|[. ]$')
RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
MOST_NAME_BYTES = 150  # file systems allow 255, which must also hold a number and a suffix
SUFFIXES = {"jpeg": "jpg", "heif": "heic"}
IN_FLIGHT = 4  # downloads; enough to hide each one's round trip


def safe_names(texts: Iterable[str]) -> list[str]:
    """Give each text a file name that every system accepts, and that no other has in any case."""
    names, taken, counts = [], {EXPORT_TABLE, *LITTER}, Counter[str]()
    for text in texts:
        stem = UNSAFE.sub("_", text.encode(errors="replace")[:MOST_NAME_BYTES].decode(errors="ignore"))
        name = stem = f"_{stem}" if RESERVED.fullmatch(stem) else stem
        while name.casefold() in taken:
            counts[stem] += 1
            name = f"{stem} ({counts[stem] + 1})"
        names.append(name)
        taken.add(name.casefold())
    return names


def folder_names(labels: Iterable[str]) -> dict[str, str]:
    return dict(zip(ordered := sorted(labels), safe_names(ordered), strict=True))


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise BadInput(f"{folder} is not empty. Choose a new folder, so that nothing is overwritten or mixed in.")


def row_of(path: Path, label: str | None, split: str, sent: dict[str, Any]) -> list[str]:
    metadata = "" if sent["metadata"] is None else json.dumps(sent["metadata"], ensure_ascii=False)
    return [path.as_posix(), label or "", sent["external_id"] or "", metadata, split]


def export(
    name: Name, folder: Annotated[Path, typer.Argument(help="A new or empty folder.")], as_json: AsJson = False
) -> None:
    """Write every sample's image into label folders, with a CSV that `teach` reads back."""
    with connect() as client:
        require_empty(folder)
        samples = list(client.items(f"{path_of(name)}/samples"))
        held = [sample for sample in samples if sample["has_image"]]
        folders = folder_names({sample["label"] for sample in held} - {None})
        has_tests = any(sample["split"] == "test" for sample in held)
        (folder / ("train" if has_tests else "")).mkdir(parents=True, exist_ok=True)

        def folder_of(split: str, label: str | None) -> Path:
            return Path(split if has_tests else "", folders[label] if label else "")

        for split, label in {(sample["split"], sample["label"]) for sample in held if sample["label"]}:
            (label_folder := folder / folder_of(split, label)).mkdir(parents=True)
            if label_folder.name != label or could_be_structure(label):
                (label_folder / LABEL_FILE).write_text(label, encoding="utf-8")

        def save(sample: dict[str, Any]) -> list[list[str]]:
            """Return the sample's rows of the table: one for each external id and metadata that it was sent with."""
            try:
                image = client.request("GET", f"{path_of(name)}/samples/{sample['id']}/image").content
            except Refused as refusal:
                if refusal.status == 404:  # deleted or erased meanwhile
                    return []
                raise
            kind = sample["media_type"].partition("/")[2]
            path = folder_of(sample["split"], sample["label"]) / f"{sample['id']}.{SUFFIXES.get(kind, kind)}"
            (folder / path).write_bytes(image)
            return [row_of(path, sample["label"], sample["split"], sent) for sent in (sample, *sample["also_sent_as"])]

        with progress_bar("Exporting") as progress, ThreadPoolExecutor(IN_FLIGHT) as pool:
            saved = []
            for count, rows in enumerate(pool.map(save, held), start=1):
                saved += [rows] if rows else []
                progress(count / len(held))
        write_table(folder / EXPORT_TABLE, (row for rows in saved for row in rows))
    erased = len(samples) - len(saved)
    if as_json:
        print_json({"exported": len(saved), "without_image": erased})
    else:
        say(f"Exported {len(saved)} images to {folder}." + (f" {erased} samples have no image left." if erased else ""))
    raise typer.Exit(INCOMPLETE if erased else 0)


def export_model(
    name: Name,
    file: Annotated[Path, typer.Argument(help="A new file, such as model.onnx.")],
    version: Version = None,
    small: Annotated[bool, typer.Option("--8-bit", help="Write 8-bit weights, at a quarter of the size.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a version, with its samples' templates and labels, as one ONNX file."""
    with connect() as client:
        if file.exists():
            raise BadInput(f"{file} exists. Choose another name, or delete it first.")
        number = client.call("GET", path_of(name))["version"] if version is None else version
        size = file.write_bytes(Classifier(client, name).export_model(number, bits=8 if small else 32))
    print_json({"version": number, "bytes": size}) if as_json else say(f"Wrote version {number} to {file}.")
