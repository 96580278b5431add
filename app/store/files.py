"""Files by key, in a folder. What a call has written survives a power cut."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from app.errors import StoreUnavailable


class Files(Protocol):
    """A key is a path with slashes. One that ends in a slash stands for everything under it."""

    def put(self, items: Mapping[str, bytes | Path]) -> None: ...

    def get(self, key: str) -> bytes | None: ...

    def delete(self, keys: Sequence[str]) -> None: ...

    def list(self, prefix: str) -> Iterator[tuple[str, float]]:
        """Yield each key under a prefix, with the Unix time when it was written."""


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # whatever stays is swept later


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StoreUnavailable("The server's disk is full. Free some space, then try again.") from error
        raise StoreUnavailable(f"The server's disk failed ({error.strerror}). Check it, then try again.") from error


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    @disk_errors()
    def put(self, items: Mapping[str, bytes | Path]) -> None:
        """A reader finds each file whole or not at all. A path is taken over, and may be the key's own."""
        targets, ready = [self.root / key for key in items], []
        try:
            for target, source in zip(targets, items.values(), strict=True):
                make_folder(target.parent)
                ready.append(source if source == target else target.with_name(f"{target.name}.{secrets.token_hex(4)}"))
                if isinstance(source, bytes):
                    ready[-1].write_bytes(source)
                elif source != target:
                    shutil.move(source, ready[-1])
            for file in ready:
                sync(file)
            for file, target in zip(ready, targets, strict=True):
                file.replace(target)
        except OSError:
            for file in set(ready) - set(targets):
                file.unlink(missing_ok=True)
            raise
        for folder in {target.parent for target in targets}:
            sync(folder)

    @disk_errors()
    def get(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    @disk_errors()
    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            if key.endswith("/"):
                remove_folder(self.root / key)
            else:
                (self.root / key).unlink(missing_ok=True)

    def list(self, prefix: str) -> Iterator[tuple[str, float]]:
        for folder, _, names in os.walk(self.root / prefix):
            for file in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    yield file.relative_to(self.root).as_posix(), file.stat().st_mtime
