"""Working out what each path that a user names is, and which images it holds."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from nightschool.errors import BadInput
from nightschool.images import Item, Opener, opener_of
from nightschool.importers.files import LIST_SUFFIXES, Files, is_litter
from nightschool.importers.folders import SPLIT_WORDS, Folders, split_named, stored_split
from nightschool.importers.json_files import HUGGING_FACE, read_json
from nightschool.importers.listed import Found as Found
from nightschool.importers.listed import items_of, locate
from nightschool.importers.options import Entry, Listing, Options
from nightschool.importers.tables import PLAIN, NotATable, read_table
from nightschool.text import normal_label

ZIP_SUFFIXES = (".zip", ".tm")
CLASS_SEPARATOR = "-!-"  # Teachable Machine names each sample CLASS-!-NUMBER.jpg
Listings = dict[PurePosixPath, Listing]


def find_items(paths: Sequence[Path], stack: ExitStack, options: Options) -> Found:
    """Zips stay open on the `stack`."""
    found = Found()
    for path in paths:
        if path.is_dir() or path.suffix.lower() in ZIP_SUFFIXES:
            _read_folder(Files.open(path, stack, options.encoding), options, found)
        elif path.suffix.lower() in (*LIST_SUFFIXES, ".txt"):
            _read_named_list(Files(path.parent), PurePosixPath(path.name), options, found)
        elif not is_litter(PurePosixPath(path.name)):
            found.formats.append("files")
            found.items.append(Item(str(path), opener_of(path)))
    return _finished(found, options, ", ".join(map(str, paths)))


def find_among(files: dict[PurePosixPath, Opener], options: Options) -> Found:
    """Read files that lie elsewhere, as if they were a zip. Only lists and labels' files are opened."""
    _read_folder(Files(Path(), files), options, found := Found())
    return _finished(found, options, "these files")


def _finished(found: Found, options: Options, where: str) -> Found:
    nameless = {id(item) for item in found.items if item.label is None and item.fields.get("split") == "test"}
    if nameless and options.with_labels:
        found.notes.append(f"{len(nameless)} test images have no label, and are left out.")
        found.items = [item for item in found.items if id(item) not in nameless]
    if not found.items:
        raise BadInput(" ".join([f"There is no image in {where}.", *found.notes]))
    found.formats = list(dict.fromkeys(found.formats))
    return found


def _read_list(files: Files, path: PurePosixPath, options: Options) -> Listing:
    file, text = files.root / path, files.text(path, options.encoding)
    if path.suffix.lower() in (".json", ".jsonl"):
        return read_json(file, text, options.label_column)
    listing = read_table(
        file, text, options.label_column, lambda cell: bool(files.at(path.parent, cell.replace("\\", "/")))
    )
    return (
        listing._replace(format=HUGGING_FACE)
        if path.name.lower() == "metadata.csv" and listing.format == PLAIN
        else listing
    )


def _read_named_list(files: Files, path: PurePosixPath, options: Options, found: Found) -> None:
    """A tool's list in a folder called `test` is of that split. A user's own table says so itself, or not at all."""
    listing, folder = _read_list(files, path, options), files.root.resolve().name
    split = stored_split(folder) if listing.format != PLAIN and folder.casefold() in SPLIT_WORDS else None
    found.formats.append(listing.format)
    entries = [_with_split(entry, split) for entry in listing.entries]
    items_of(files, list(zip(entries, locate(files, path, listing), strict=True)), options, found)


def _with_split(entry: Entry, split: str | None) -> Entry:
    return replace(entry, fields={"split": split} | entry.fields) if split else entry


def _read_folder(files: Files, options: Options, found: Found) -> None:
    """A tool's export comes first, then label folders, and then any table, since one may just lie there."""
    folders = Folders(files, options.label_from)
    if not options.with_labels:
        return _add_files(files, folders, dict.fromkeys(files.images), "files", found)
    if labels := _teachable_machine(files, options):
        return _add_files(files, None, labels, "Teachable Machine's project", found)
    listings, passed_over = _find_lists(files, options)
    tools = {path: listing for path, listing in listings.items() if listing.format != PLAIN}
    if tools or (listings and (options.label_column or not _has_label_folders(folders))):
        return _add_listed(files, folders, tools or listings, options, found)

    labels = folders.labels()
    if len(set(labels.values()) - {None}) < 2:
        found.notes += passed_over
    found.notes += [f"The labels are those of the folders. To use {files.root / path}, name it." for path in listings]
    if folders.has_splits and not any(labels.values()):
        found.notes.append(
            "The folders are splits, and hold no label folders. If they are labels, give --label-from top."
        )
    if outside := len(files.images) - len(labels):
        found.notes.append(f"{outside} files lie outside the folders of the splits, and are left out.")
    return _add_files(files, folders, labels, "split folders" if folders.has_splits else "label folders", found)


def _has_label_folders(folders: Folders) -> bool:
    with suppress(BadInput):
        return len(set(folders.labels().values()) - {None}) > 1
    return False


def _find_lists(files: Files, options: Options) -> tuple[Listings, list[str]]:
    """Return those that list images with labels, and what is to be said of the others."""
    listings, passed_over = {}, []
    for path in files.lists:
        try:
            if "submission" not in path.name.casefold():  # Kaggle's example of an answer, with made-up labels
                listings[path] = _read_list(files, path, options)
        except NotATable as error:
            passed_over.append(str(error))
    return listings, passed_over[:1]


def _add_files(
    files: Files, folders: Folders | None, labels: dict[PurePosixPath, str | None], format: str, found: Found
) -> None:
    found.formats.append(format)
    for path, label in labels.items():
        split = folders and folders.split_of(path)
        found.items.append(Item(str(files.root / path), files.opener(path), label, {"split": split} if split else {}))


def _add_listed(files: Files, folders: Folders, listings: Listings, options: Options, found: Found) -> None:
    """An entry's split is its own, or else that of its image's folder, or else that in its list's name."""
    placed = []
    for list_path, listing in listings.items():
        found.formats.append(listing.format)
        named = stored_split(list_path.stem) if len(listings) > 1 and split_named(list_path.stem) else None
        for entry, path in zip(listing.entries, locate(files, list_path, listing), strict=True):
            split = folders.split_of(list_path if isinstance(path, str) else path)
            placed.append((_with_split(entry, split or named), path))
    if unlisted := len(set(files.images) - {path for _, path in placed}):
        found.notes.append(f"{unlisted} files are not in {files.root / next(iter(listings))}, and are left out.")
    items_of(files, placed, options, found)


def _teachable_machine(files: Files, options: Options) -> dict[PurePosixPath, str | None]:
    """A class may have a slash in its name, so all of the path from the manifest's folder is read."""
    for manifest in (path for path in files.lists if path.name == "manifest.json"):
        samples = [
            path for path in files.images if CLASS_SEPARATOR in path.name and path.is_relative_to(manifest.parent)
        ]
        if samples:
            with suppress(ValueError, AttributeError):
                if (kind := json.loads(files.text(manifest, options.encoding)).get("type", "image")) != "image":
                    raise BadInput(
                        f"{files.root} is a project of the type {kind!r}. Only image projects can be taught."
                    )
            names = (str(path.relative_to(manifest.parent)).rpartition(CLASS_SEPARATOR)[0] for path in samples)
            return dict(zip(samples, map(normal_label, names), strict=True))
    return {}
