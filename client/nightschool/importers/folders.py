"""Reading labels and splits from the names of folders."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from nightschool.errors import BadInput
from nightschool.importers.files import Files
from nightschool.importers.options import LabelFrom
from nightschool.text import normal_label

LABEL_FILE = ".label"  # holds a folder's label where its name cannot
# A night holds out its own samples, so a validation set is simply more to learn from.
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev"), "validation"
)
IMAGE_FOLDERS = ("images", "imgs", "img")


def split_named(name: str) -> str | None:
    """Tell which split a name such as `val`, `seg_test` or `train2017` stands for."""
    found = {SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.casefold()) if word in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def stored_split(name: str) -> str:
    return "test" if split_named(name) == "test" else "train"


def could_be_structure(label: str) -> bool:
    """Tell whether a folder of this name might be taken for something else than a label."""
    return split_named(label) is not None or label.casefold() in IMAGE_FOLDERS


class Folders:
    """A folder is a split if a folder beside it is another split, or if it has a split's very name and stands alone.

    So `train` beside `bus` is a label.
    """

    def __init__(self, files: Files, label_from: LabelFrom | None) -> None:
        self._files, self._label_from = files, label_from
        children = defaultdict(set)
        for folder in {path.parent for path in files.images}:
            for place in (folder, *folder.parents)[:-1]:
                children[place.parent].add(place)
        self._splits: dict[PurePosixPath, str] = {}
        for parent, siblings in sorted(children.items()):  # so each comes after those that hold it
            named = {
                sibling: split
                for sibling in siblings
                if (split := split_named(sibling.name)) and not self._is_marked(sibling)
            }
            is_inside_split = any(above in self._splits for above in (parent, *parent.parents))
            is_alone = len(siblings) == 1 and all(
                sibling.name == parent.name or (sibling.name.casefold() in SPLIT_WORDS and not is_inside_split)
                for sibling in named
            )
            if len(set(named.values())) > 1 or is_alone:
                self._splits |= named
        if label_from and all(len(place.parts) == 1 and place not in children for place in self._splits):
            self._splits = {}  # they hold no folder, and the user says that some folder is the label
        self._holding_splits = {split.parent for split in self._splits}

    def _is_marked(self, folder: PurePosixPath) -> bool:
        return folder / LABEL_FILE in self._files.openers

    @property
    def has_splits(self) -> bool:
        return bool(self._splits)

    def split_of(self, path: PurePosixPath) -> str | None:
        found = {self._splits[folder] for folder in path.parents if folder in self._splits}
        return ("test" if "test" in found else "train") if found else None

    def labels(self) -> dict[PurePosixPath, str | None]:
        """Each folder is a label, once splits are set aside, and a folder that wraps everything else.

        Where there are splits, images outside them are left out.
        """
        root, images = (
            self._files.root,
            [path for path in self._files.images if not self._splits or self.split_of(path)],
        )
        chains = {
            folder: [place for place in (folder, *folder.parents)[-2::-1] if place not in self._splits]
            for folder in {path.parent for path in images}
        }
        nested = [chain for chain in chains.values() if chain]
        may_wrap = self._files.is_zip or self.has_splits  # as compressing a folder does
        holds_more = any(len(chain) > 1 or chain[0] in self._holding_splits for chain in nested)
        if may_wrap and holds_more and len({chain[0].name for chain in nested}) == 1:
            chains = {folder: chain[1:] for folder, chain in chains.items()}
        if self._label_from is None:
            self._refuse_boxes()
            if deep := next((path for path in images if len(chains[path.parent]) > 1), None):
                top, *_, parent = chains[deep.parent]
                raise BadInput(
                    f"{root / deep} could be {top.name!r} or {parent.name!r}. "
                    "Say which: --label-from top or --label-from parent."
                )
        chosen = -1 if self._label_from == LabelFrom.PARENT else 0
        names = {folder: self._label(chain[chosen]) if chain else None for folder, chain in chains.items()}
        return {path: names[path.parent] for path in images}

    def _label(self, folder: PurePosixPath) -> str | None:
        if self._is_marked(folder):
            with self._files.opener(folder / LABEL_FILE)() as file:
                return normal_label(file.read(10_000).decode("utf-8-sig", "surrogateescape"))
        is_structure = self.has_splits and self._label_from is None and folder.name.casefold() in IMAGE_FOLDERS
        return None if is_structure else normal_label(folder.name)

    def _refuse_boxes(self) -> None:
        parts = {part for path in self._files.openers if path.suffix == ".txt" for part in path.parent.parts}
        if "labels" in parts and any("images" in path.parent.parts for path in self._files.images):
            raise BadInput(
                "The folders 'images' and 'labels' look like YOLO's boxes. Export them as COCO JSON. "
                "If 'images' is a label, give --label-from top."
            )
