"""The key that the first start makes when none is set."""

import secrets
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from app.settings import Settings
from app.store.files import make_folder, sync
from nightschool.local_key import KEY_FILE, read_key, signpost


def key_file(settings: Settings) -> Path:
    return settings.data_dir / KEY_FILE


def find_admin_key(settings: Settings) -> str | None:
    if settings.admin_key is not None and (key := settings.admin_key.get_secret_value().strip()):
        return key
    return read_key(settings.data_dir)


def leave_signpost(settings: Settings, port: int) -> None:
    """Tell this user's client commands which data folder serves on a port, wherever they are run."""
    with suppress(OSError):  # a service account may have no home
        make_folder(signpost(port).parent)
        signpost(port).write_bytes(bytes(settings.data_dir.resolve()))


def ensure_admin_key(settings: Settings) -> str:
    make_folder(settings.data_dir.resolve())
    with FileLock(settings.data_dir / "admin.lock"):
        if (key := find_admin_key(settings)) is None:
            key, file = f"ns_{secrets.token_urlsafe(32)}", key_file(settings)
            file.touch(mode=0o600)
            file.write_text(key + "\n")
            sync(file)
    return key
