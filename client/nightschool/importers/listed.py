"""Matching the entries of lists with the files that are here, and giving each image one label."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from typing import IO

from nightschool.errors import BadInput
from nightschool.images import Item, Opener, require_pillow
from nightschool.importers.files import Files
from nightschool.importers.folders import split_named
from nightschool.importers.options import Box, Entry, Listing, Options, Several
from nightschool.text import normal_label

JOINER = " + "


@dataclass
class Found:
    items: list[Item] = field(default_factory=list)
    formats: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # the names of listed items that have no file
    notes: list[str] = field(default_factory=list)  # what was passed over, and why


def locate(files: Files, list_path: PurePosixPath, listing: Listing) -> list[PurePosixPath | str]:
    """Return each entry's file, or why it has none. No file is guessed for two different names."""

    def file_of(entry: Entry) -> PurePosixPath | str:
        for reference in (written.replace("\\", "/") for written in entry.references):
            if found := files.at(list_path.parent, reference.lstrip("/") if listing.is_remote else reference):
                return found
            alike = files.ending_like(reference, is_remote=listing.is_remote)
            if len(alike) > 1 and (split := split_named(list_path.stem)):  # as `1.jpg` in `train.csv`
                alike = [path for path in alike if split in map(split_named, path.parent.parts)] or alike
            if len(alike) > 1:
                return f"it could be {alike[0]} or {alike[1]}"
            if alike:
                guessed[alike[0]].add(entry.references)
                return alike[0]
        return "no such file is here, and nothing is fetched by URL"

    guessed = defaultdict[PurePosixPath, set[tuple[str, ...]]](set)
    by_name = {references: file_of(entry) for references, entry in {e.references: e for e in listing.entries}.items()}
    claims = defaultdict(list)
    for references, path in by_name.items():
        claims[path].append(references)
    for path, names in guessed.items():
        if len(claims[path]) > 1:
            by_name |= dict.fromkeys(names, f"{path} could be it, or another image of the list")
    return [by_name[entry.references] for entry in listing.entries]


def items_of(files: Files, placed: list[tuple[Entry, PurePosixPath | str]], options: Options, found: Found) -> None:
    """Add an item for each entry. One without a file fails when it is read, like any other bad file."""
    labels = defaultdict[tuple[object, Box | None], set[str]](set)
    for entry, path in placed:
        if not isinstance(path, str):
            labels[path, entry.box] |= {label for label in map(normal_label, entry.labels) if label}
    several = [key for key, names in labels.items() if len(names) > 1] if options.with_labels else []
    if several and options.several is None:
        raise BadInput(
            f"{len(several)} images have several labels, such as {files.root / str(several[0][0])}: "
            f"{', '.join(map(repr, sorted(labels[several[0]])))}. A classifier gives each image one. "
            "Give --several skip to leave them out, or --several join to make each combination a label."
        )
    skipped = set(several) if options.several == Several.SKIP else set()
    if skipped:
        found.notes.append(f"{len(skipped)} images with several labels are left out.")
    openers: dict[PurePosixPath, Opener] = {}
    for entry, path in sorted(placed, key=lambda pair: str(pair[1]) if pair[0].box else ""):
        if isinstance(path, str):
            found.missing.append(name := entry.references[0])
            label = normal_label(entry.labels[0]) if entry.labels else None
            found.items.append(Item(name, partial(_fail, path), label, entry.fields))
        elif (path, entry.box) not in skipped:
            opener, label = openers.setdefault(path, files.opener(path)), JOINER.join(sorted(labels[path, entry.box]))
            item = Item(str(files.root / path), opener, label or None, entry.fields)
            found.items.append(_cut_out(item, entry.box) if entry.box else item)


def _fail(reason: str) -> IO[bytes]:
    raise BadInput(reason)


def _cut_out(item: Item, box: Box) -> Item:
    require_pillow("Cutting out boxes")
    from nightschool.importers.boxes import cut

    name = f"{item.name} at {box.left:g}, {box.top:g}"
    return replace(item, name=name, open=partial(cut, item.open, box), part_of=(item.name, box))
