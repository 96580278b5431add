"""A version as it was compiled on this machine. Compiling takes seconds, and reading this does not."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from app.errors import StoreUnavailable
from app.store.files import Folder

DIGEST_BYTES = 32  # of SHA-256


@dataclass(frozen=True)
class CompiledCopy:
    """It can always be made again, so one that is damaged, outdated or cannot be written is no error."""

    folder: Folder
    key: str

    def read(self, recipe: str) -> bytes | None:
        with suppress(StoreUnavailable):
            data = self.folder.get(self.key) or b""
            if data[:DIGEST_BYTES] == _digest(recipe, model := data[DIGEST_BYTES:]):
                return model
        return None

    def write(self, recipe: str, model: bytes) -> None:
        with suppress(StoreUnavailable):
            self.folder.put({self.key: _digest(recipe, model) + model})


def _digest(recipe: str, model: bytes) -> bytes:
    digest = hashlib.sha256(recipe.encode())
    digest.update(model)
    return digest.digest()
