"""Finding images and their labels in files, label folders, zips and tables."""

import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from app.cli.tables import read_table
from app.errors import BadInput
from app.operations.text import normal_label

LITTER = frozenset({"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin"})
EXPORT_TABLE = "nightschool.csv"
LABEL_FILE = ".label"  # holds a folder's label where its name cannot
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
Opener = Callable[[], IO[bytes]]


class LabelFrom(StrEnum):
    TOP = "top"
    PARENT = "parent"


@dataclass(frozen=True)
class Item:
    name: str  # as the user knows the file
    open: Opener
    label: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # external_id, metadata and split


def find_items(
    paths: Sequence[Path], stack: ExitStack, *, encoding: str, with_labels: bool, label_from: LabelFrom | None = None
) -> list[Item]:
    """Zips stay open on the `stack`. Without `with_labels`, any layout of folders will do."""
    items: list[Item] = []
    for path in paths:
        if path.is_dir() or path.suffix.lower() == ".zip":
            files = dict(_walk(path) if path.is_dir() else _unzip(path, stack, encoding))
            found = {inner: Item(str(path / inner), files[inner]) for inner in sorted(files) if not _is_litter(inner)}
            items += _labelled(path, found, files, label_from) if with_labels else found.values()
        elif path.suffix.lower() in TABLE_SUFFIXES:
            items += [
                Item(str(row.path), _opener(row.path), row.label, row.fields) for row in read_table(path, encoding)
            ]
        elif not _is_litter(PurePosixPath(path.name)):
            items.append(Item(str(path), _opener(path)))
    if not items:
        raise BadInput(f"There is no file in {', '.join(map(str, paths))}.")
    return items


def _opener(path: Path) -> Opener:
    return lambda: path.open("rb")


def _is_litter(path: PurePosixPath) -> bool:
    """Hidden files and folders are litter, but a folder such as ".5 mm" is a label."""
    hidden = any(part[:1] == "." and not part[1:2].isdigit() for part in path.parts)
    return hidden or path.name == EXPORT_TABLE or any(part.lower() in LITTER for part in path.parts)


def _walk(root: Path) -> Iterator[tuple[PurePosixPath, Opener]]:
    def fail(error: OSError) -> None:
        if not _is_litter(PurePosixPath(Path(error.filename).name)):
            raise error

    for folder, folders, names in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        folders[:] = [name for name in folders if not here.resolve().is_relative_to((here / name).resolve())]
        for name in names:
            yield PurePosixPath((here / name).relative_to(root).as_posix()), _opener(here / name)


def _unzip(path: Path, stack: ExitStack, encoding: str) -> Iterator[tuple[PurePosixPath, Opener]]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path, metadata_encoding=encoding))
    except zipfile.BadZipFile as error:
        raise BadInput(f"{path} is not a whole zip file. Copy or make it again.") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"The names in {path} are not {encoding}. Give --encoding, such as cp850 or cp932.") from error
    for entry in archive.infolist():
        if not (name := entry.filename.replace("\\", "/")).endswith("/"):
            yield PurePosixPath(name.lstrip("/")), partial(archive.open, entry)


def _labelled(
    root: Path, items: dict[PurePosixPath, Item], files: dict[PurePosixPath, Opener], label_from: LabelFrom | None
) -> Iterator[Item]:
    """Each folder in `root` is a label. A zip may wrap them all in one more folder, as compressing a folder does."""
    nested = [path for path in items if len(path.parts) > 1]
    is_wrapped = root.is_file() and len({p.parts[0] for p in nested}) == 1 and any(len(p.parts) > 2 for p in nested)
    depth = 1 + is_wrapped
    if label_from is None and (deep := next((path for path in nested if len(path.parts) > depth + 1), None)):
        raise BadInput(
            f"{root / deep} could be {deep.parts[depth - 1]!r} or {deep.parent.name!r}. "
            "Say which: --label-from top or --label-from parent."
        )
    for path, item in items.items():
        if len(path.parts) > depth:
            folder = path.parent if label_from == LabelFrom.PARENT else PurePosixPath(*path.parts[:depth])
            label = folder.name
            if opener := files.get(folder / LABEL_FILE):
                with opener() as file:
                    label = file.read(10_000).decode("utf-8-sig", "surrogateescape")
            item = replace(item, label=normal_label(label))
        yield item
