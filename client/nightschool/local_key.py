"""Finding the admin key of a server that this user runs on this machine."""

import os
from pathlib import Path

import typer

KEY_FILE = "admin.key"  # in the data folder


def signpost(port: int) -> Path:
    """The file in which a server leaves the path of its data folder."""
    return Path(typer.get_app_dir("nightschool")) / f"port-{port}"


def read_key(data_dir: Path) -> str | None:
    file = data_dir / KEY_FILE
    return (file.read_text().strip() or None) if file.exists() else None


def find_local_key(port: int) -> str | None:
    if named := os.environ.get("NIGHTSCHOOL_DATA_DIR"):
        return read_key(Path(named))
    return read_key(Path(os.fsdecode(signpost(port).read_bytes()) if signpost(port).is_file() else "data"))
