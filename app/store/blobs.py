"""Where images and versions lie among the files, and the checksums that guard a version."""

import hashlib
import json
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from app.errors import Damaged
from app.store.compiled import CompiledCopy
from app.store.files import Files, Folder, disk_errors, remove_folder

MANIFEST = "manifest.json"
CLASSIFIERS, BASES, COMPILED = "classifiers/", "bases/", "compiled/"
UNPUBLISHED_SECONDS = 3600  # a younger folder in the cache may be a night's, whose row is still to come


def classifier_key(classifier_id: str) -> str:
    return f"{CLASSIFIERS}{classifier_id}"


def image_key(classifier_id: str, sample_id: str) -> str:
    return f"{classifier_key(classifier_id)}/images/{sample_id}"


def version_key(classifier_id: str, version_id: str) -> str:
    return f"{classifier_key(classifier_id)}/versions/{version_id}"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@disk_errors()
def damaged_files(folder: Path, manifest_sha256: str) -> list[str]:
    """Name the files of a version that are missing or differ from their checksums."""

    def differs(name: str, sha256: str) -> bool:
        return not (folder / name).is_file() or sha256_of(folder / name) != sha256

    if differs(MANIFEST, manifest_sha256):
        return [MANIFEST]
    files = json.loads((folder / MANIFEST).read_bytes())["files"]
    return [name for name, sha256 in files.items() if differs(name, sha256)]


class Blobs:
    """A network is loaded from a folder, so versions in S3 have a copy in this machine's cache."""

    def __init__(self, data_dir: Path, storage_url: str | None = None) -> None:
        self._machine = Folder(data_dir)
        self.files: Files
        if storage_url and storage_url.startswith("s3://"):
            from app.store.bucket import Bucket

            self.files, self._local = Bucket(storage_url), Folder(data_dir / "cache")
        else:
            path = unquote(urlsplit(storage_url).path) if storage_url and storage_url[0] != "/" else storage_url
            self.files = self._local = Folder(Path(path or data_dir))

    def write_images(self, classifier_id: str, images: Mapping[str, bytes]) -> None:
        self.files.put({image_key(classifier_id, sample_id): data for sample_id, data in images.items()})

    def read_image(self, classifier_id: str, sample_id: str) -> bytes | None:
        """Return None for an image that was deleted since its row was read."""
        return self.files.get(image_key(classifier_id, sample_id))

    def image_ids(self, classifier_id: str) -> set[str]:
        """Return the ids of the samples whose image is among the files."""
        prefix = image_key(classifier_id, "")
        return {key.removeprefix(prefix) for key, _ in self.files.list(prefix)}

    def local_folder(self, key: str) -> Path:
        return self._local.root / key

    def compiled(self, key: str, manifest_sha256: str) -> CompiledCopy:
        return CompiledCopy(
            self._machine, COMPILED + (BASES if key.startswith(BASES) else CLASSIFIERS) + manifest_sha256
        )

    def put_version(self, key: str, files: Collection[Path]) -> None:
        """The manifest goes last, so a version that has one is whole."""
        for is_manifest in (False, True):
            self.files.put({f"{key}/{file.name}": file for file in files if (file.name == MANIFEST) == is_manifest})

    def open_version(self, key: str, manifest_sha256: str) -> Path:
        """Return a version's folder, after checking every file against its checksum."""
        folder = self.local_folder(key)
        if (damaged := damaged_files(folder, manifest_sha256)) and self._local is not self.files:
            for name, _ in self.files.list(f"{key}/"):
                if (data := self.files.get(name)) is not None:
                    self._local.put({name: data})
            damaged = damaged_files(folder, manifest_sha256)
        if damaged:
            raise Damaged(
                f"The version file {key}/{damaged[0]} is missing or damaged. "
                "Restore it from a backup, or activate another version.",
                files=damaged,
            )
        return folder

    def trim_cache(self, kind: str, kept: Mapping[str, str]) -> None:
        """Drop this machine's copies of the BASES or CLASSIFIERS' versions not `kept`: manifests' checksums by key."""
        needed = set(kept.values())
        # A copy that is still being written has a suffix.
        self._machine.delete([key for key, _ in self._machine.list(COMPILED + kind) if Path(key).stem not in needed])
        if self._local is not self.files:
            for key, written in list(self._local.list(kind)):
                if (folder := key.rpartition("/")[0]) not in kept and time.time() - written > UNPUBLISHED_SECONDS:
                    remove_folder(self.local_folder(folder))
