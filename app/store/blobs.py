"""Images and version files in the data folder. What a call has written survives a power cut."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path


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


class Blobs:
    def __init__(self, root: Path) -> None:
        self.root = root

    def classifier_folder(self, classifier_id: str) -> Path:
        return self.root / "classifiers" / classifier_id

    def image_folder(self, classifier_id: str) -> Path:
        return self.classifier_folder(classifier_id) / "images"

    def version_folder(self, classifier_id: str, version_id: str) -> Path:
        return self.classifier_folder(classifier_id) / "versions" / version_id

    def key_of(self, folder: Path) -> str:
        return folder.relative_to(self.root).as_posix()

    def write_images(self, classifier_id: str, images: Mapping[str, bytes]) -> None:
        folder = self.image_folder(classifier_id)
        make_folder(folder)
        for sample_id, data in images.items():
            (folder / sample_id).write_bytes(data)
        for sample_id in images:
            sync(folder / sample_id)
        sync(folder)

    def read_image(self, classifier_id: str, sample_id: str) -> bytes | None:
        """Return None for an image that was deleted since its row was read."""
        try:
            return (self.image_folder(classifier_id) / sample_id).read_bytes()
        except FileNotFoundError:
            return None

    def delete_images(self, classifier_id: str, sample_ids: Iterable[str]) -> None:
        folder = self.image_folder(classifier_id)
        for sample_id in sample_ids:
            (folder / sample_id).unlink(missing_ok=True)
