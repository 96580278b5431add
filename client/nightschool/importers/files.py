"""The files of a folder or a zip, and finding one by the name that a list gives it."""

import os
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Self

from nightschool.errors import BadInput
from nightschool.images import Opener, opener_of

LITTER = frozenset({"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin"})
EXPORT_TABLE = "nightschool.csv"  # it repeats what the folders beside it say, and a user may have changed those
LIST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
TEXT_SUFFIXES = (*LIST_SUFFIXES, ".txt", ".md", ".yaml", ".yml", ".xml", ".cache")  # which are never images


def is_litter(path: PurePosixPath) -> bool:
    """Hidden files and folders are litter, but a folder such as ".5 mm" is a label."""
    hidden = any(part[:1] == "." and not part[1:2].isdigit() for part in path.parts)
    return hidden or path.name == EXPORT_TABLE or any(part.lower() in LITTER for part in path.parts)


def _same_form(text: str) -> str:
    """A Mac writes é as two characters in a file's name, and most programs as one."""
    return unicodedata.normalize("NFC", text)


def _plain_name(name: str) -> str:
    """Labelling tools store an upload with `_` for each space, and without other signs."""
    return re.sub(r"[^-\w.]", "", _same_form(name).replace(" ", "_"))


class Files:
    """A folder is walked only when that is needed. With `zipped`, those are all the files, and no disk is read."""

    def __init__(self, root: Path, zipped: dict[PurePosixPath, Opener] | None = None) -> None:
        self.root, self.is_zip, self._zipped = root, zipped is not None, zipped or {}

    @classmethod
    def open(cls, root: Path, stack: ExitStack, encoding: str) -> Self:
        """A zip stays open on the `stack`."""
        return cls(root, None if root.is_dir() else dict(_unzip(root, stack, encoding)))

    @cached_property
    def openers(self) -> dict[PurePosixPath, Opener]:
        """Of every file, the litter too."""
        return self._zipped if self.is_zip else {path: self.opener(path) for path in _walk(self.root)}

    @cached_property
    def images(self) -> list[PurePosixPath]:
        """The files that may be images. The server tells, by their content."""
        return sorted(path for path in self.openers if not is_litter(path) and path.suffix.lower() not in TEXT_SUFFIXES)

    @property
    def lists(self) -> list[PurePosixPath]:
        return sorted(path for path in self.openers if not is_litter(path) and path.suffix.lower() in LIST_SUFFIXES)

    def opener(self, path: PurePosixPath) -> Opener:
        return self._zipped[path] if self.is_zip else opener_of(self.root / path)

    def text(self, path: PurePosixPath, encoding: str) -> str:
        try:
            with self.opener(path)() as file:
                return file.read().decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise BadInput(
                f"{self.root / path} is not {encoding}. Save it as UTF-8, or give --encoding, such as cp1252 or utf-16."
            ) from error
        except zipfile.BadZipFile as error:
            raise BadInput(f"{self.root / path} is damaged. Copy or make the zip again.") from error

    def at(self, folder: PurePosixPath, reference: str) -> PurePosixPath | None:
        """Return the file that a path names from a folder, in either Unicode form."""
        for text in (reference, _same_form(reference), unicodedata.normalize("NFD", reference)):
            path = PurePosixPath(os.path.normpath(folder / text).replace(os.sep, "/"))
            if path in self._zipped if self.is_zip else os.path.isfile(self.root / path):  # noqa: PTH113  never raises
                return path
        return None

    def ending_like(self, reference: str, *, is_remote: bool) -> list[PurePosixPath]:
        """Return the images whose paths end most like the reference.

        A local reference must match whole. One without a suffix is an id, and matches a file's stem.
        """
        *folders, name = PurePosixPath(_same_form(reference)).parts or [""]
        if is_remote and (name,) not in self._by_ending:
            name = _plain_name(name)
        endings = ((*folders[start:], name) for start in range(len(folders) + 1 if is_remote else 1))
        return next((self._by_ending[ending] for ending in endings if ending in self._by_ending), [])

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[PurePosixPath]]:
        found = defaultdict(list)
        for path in self.images:
            folders = [_same_form(folder) for folder in path.parts[:-1]]
            for name in {_same_form(path.name), _same_form(path.stem), _plain_name(path.name)}:
                for start in range(len(folders) + 1):
                    found[*folders[start:], name].append(path)
        return found


def _walk(root: Path) -> Iterator[PurePosixPath]:
    def fail(error: OSError) -> None:
        if not is_litter(PurePosixPath(Path(error.filename).name)):
            raise error

    for folder, folders, names in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        folders[:] = [
            name
            for name in folders
            if not is_litter(PurePosixPath(name)) and not here.resolve().is_relative_to((here / name).resolve())
        ]
        inner = PurePosixPath(here.relative_to(root).as_posix())
        yield from (inner / name for name in names)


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
