"""The key that the first start makes when none is set."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import typer
from filelock import FileLock

from app.settings import Settings
from app.store.files import make_folder, sync


def key_file(settings: Settings) -> Path:
    return settings.data_dir / "admin.key"


def find_admin_key(settings: Settings) -> str | None:
    if settings.admin_key is not None and (key := settings.admin_key.get_secret_value().strip()):
        return key
    file = key_file(settings)
    return (file.read_text().strip() or None) if file.exists() else None


def _signpost(port: int) -> Path:
    return Path(typer.get_app_dir("nightschool")) / f"port-{port}"


def leave_signpost(settings: Settings, port: int) -> None:
    """Tell this user's client commands which data folder serves on a port, wherever they are run."""
    with suppress(OSError):  # a service account may have no home
        make_folder(_signpost(port).parent)
        _signpost(port).write_bytes(bytes(settings.data_dir.resolve()))


def find_local_key(settings: Settings, port: int) -> str | None:
    if "data_dir" not in settings.model_fields_set and _signpost(port).is_file():
        settings = settings.model_copy(update={"data_dir": Path(os.fsdecode(_signpost(port).read_bytes()))})
    return find_admin_key(settings)


def ensure_admin_key(settings: Settings) -> str:
    make_folder(settings.data_dir.resolve())
    with FileLock(settings.data_dir / "admin.lock"):
        if (key := find_admin_key(settings)) is None:
            key, file = f"ns_{secrets.token_urlsafe(32)}", key_file(settings)
            file.touch(mode=0o600)
            file.write_text(key + "\n")
            sync(file)
    return key
