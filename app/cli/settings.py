"""Reading the server's settings for a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from app.errors import NightschoolError
from app.settings import Settings

DataDir = Annotated[Path | None, typer.Option(help="Where everything is stored.", show_default="./data")]


@contextmanager
def settings_or_exit(data_dir: Path | None = None) -> Iterator[Settings]:
    """Read the settings, and turn the errors that users can mend into a message and an exit code."""
    given: dict[str, Any] = {"data_dir": data_dir} if data_dir else {}
    try:
        yield Settings(**given)
    except ValidationError as error:
        faults = (
            f"NIGHTSCHOOL_{str(fault['loc'][0]).upper()}: {fault['msg'].removeprefix('Value error, ')}."
            for fault in error.errors()
        )
        raise SystemExit(" ".join(faults)) from None
    except (NightschoolError, OSError) as error:
        raise SystemExit(str(error)) from None
