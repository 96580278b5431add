"""The commands that copy a whole store. They open it themselves, and need no server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.settings import DataDir, settings_or_exit
from nightschool.cli.terminal import INCOMPLETE, err, say

if TYPE_CHECKING:
    from app.operations.backup import Copied


def backup(folder: Annotated[Path, typer.Argument(help="A new folder.")], data_dir: DataDir = None) -> None:
    """Copy everything into a folder. The server may go on running."""
    from app.operations.backup import back_up

    with settings_or_exit(data_dir) as settings:
        _report("Backed up", back_up(settings, folder))


def restore(folder: Annotated[Path, typer.Argument(help="A backup.")], data_dir: DataDir = None) -> None:
    """Copy a backup into a new data folder, or a new database and its storage."""
    from app.operations.backup import restore

    with settings_or_exit(data_dir) as settings:
        _report("Restored", restore(settings, folder))


def _report(done: str, copied: Copied) -> None:
    say(f"{done} {copied.classifiers} classifiers with {copied.samples} samples.")
    for key in copied.damaged:
        say(f"{key} is missing or damaged.", err)
    if copied.damaged:
        raise typer.Exit(INCOMPLETE)
