"""The `nightschool` command. Each subcommand imports what it needs, so that `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from app.admin_key import find_admin_key, key_file
from app.errors import NightschoolError
from app.logs import configure_logging
from app.settings import Settings

cli = typer.Typer(
    help="An image classifier that you teach over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
DataDir = Annotated[Path | None, typer.Option(help="Where everything is stored.", show_default="./data")]


@contextmanager
def _settings(data_dir: Path | None) -> Iterator[Settings]:
    """Read the settings, and turn the errors that users can mend into a message and an exit code."""
    configure_logging()
    given: dict[str, Any] = {"data_dir": data_dir} if data_dir else {}
    try:
        yield Settings(**given)
    except ValidationError as error:
        faults = (f"NIGHTSCHOOL_{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
        raise SystemExit(" ".join(faults)) from None
    except (NightschoolError, OSError) as error:
        raise SystemExit(str(error)) from None


@cli.command()
def serve(
    host: Annotated[str, typer.Option(envvar="NIGHTSCHOOL_HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="NIGHTSCHOOL_PORT", min=1, max=65535)] = 8000,
    data_dir: DataDir = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the nights to `nightschool worker`.")] = False,
) -> None:
    """Start the API and its worker."""
    with _settings(data_dir) as settings:
        from app.cli.serve import serve

        serve(settings, host, port, with_worker=not no_worker)


@cli.command()
def worker(data_dir: DataDir = None) -> None:
    """Run the schedules and the nights, apart from the API."""
    with _settings(data_dir) as settings:
        from worker.main import work

        work(settings)


@cli.command()
def key(data_dir: DataDir = None) -> None:
    """Print the admin key."""
    with _settings(data_dir) as settings:
        if (found := find_admin_key(settings)) is None:
            raise NightschoolError(f"{key_file(settings)} does not exist. Run `nightschool serve`, or give --data-dir.")
        typer.echo(found)
