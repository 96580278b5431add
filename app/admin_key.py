"""The key that the first start makes when none is set."""

import secrets
from pathlib import Path

from filelock import FileLock

from app.settings import Settings
from app.store.blobs import make_folder, sync


def key_file(settings: Settings) -> Path:
    return settings.data_dir / "admin.key"


def find_admin_key(settings: Settings) -> str | None:
    if settings.admin_key is not None and (key := settings.admin_key.get_secret_value().strip()):
        return key
    file = key_file(settings)
    return (file.read_text().strip() or None) if file.exists() else None


def ensure_admin_key(settings: Settings) -> str:
    make_folder(settings.data_dir.resolve())
    with FileLock(settings.data_dir / "admin.lock"):
        if (key := find_admin_key(settings)) is None:
            key, file = f"ns_{secrets.token_urlsafe(32)}", key_file(settings)
            file.touch(mode=0o600)
            file.write_text(key + "\n")
            sync(file)
    return key
