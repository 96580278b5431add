"""The `nightschool` command. Only `serve` and `worker` import torch, so that `--help` is quick."""

import io
import os
import sys
from typing import Annotated

import typer

from app.admin_key import find_admin_key, key_file
from app.child import lasting_imports
from app.cli import day, night, production, testing
from app.cli.backup import backup, restore
from app.cli.client import DataDir, settings_or_exit
from app.cli.demo import demo
from app.cli.export import export, export_model
from app.cli.keys import keys
from app.cli.webhooks import webhooks
from app.errors import NightschoolError
from app.logs import service_log

cli = typer.Typer(
    help="An image classifier that you teach over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@cli.callback()
def _prepare() -> None:
    # For a Service named `nightschool`, Kubernetes sets this to tcp://ADDRESS:PORT, which is not where to listen.
    if os.environ.get("NIGHTSCHOOL_PORT", "").startswith(("tcp://", "udp://", "sctp://")):
        del os.environ["NIGHTSCHOOL_PORT"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # so that any label can be printed
        sys.stdout.reconfigure(errors="backslashreplace")


@cli.command()
def serve(
    host: Annotated[str, typer.Option(envvar="NIGHTSCHOOL_HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="NIGHTSCHOOL_PORT", min=1, max=65535)] = 8000,
    data_dir: DataDir = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the nights to `nightschool worker`.")] = False,
) -> None:
    """Start the API and its worker."""
    with settings_or_exit(data_dir) as settings, service_log(settings):
        with lasting_imports():
            from app.cli.serve import serve

        serve(settings, host, port, with_worker=not no_worker)


@cli.command()
def worker(data_dir: DataDir = None) -> None:
    """Run the schedules and the nights, apart from the API."""
    with settings_or_exit(data_dir) as settings, service_log(settings):
        from worker.process.clock import work

        work(settings)


@cli.command()
def key(data_dir: DataDir = None) -> None:
    """Print the admin key."""
    with settings_or_exit(data_dir) as settings:
        if (found := find_admin_key(settings)) is None:
            raise NightschoolError(f"{key_file(settings)} does not exist. Run `nightschool serve`, or give --data-dir.")
        typer.echo(found)


for command in (
    demo,
    day.teach,
    day.predict,
    testing.evaluate,
    testing.compare,
    testing.threshold,
    day.insight,
    day.rename,
    day.archive,
    day.classifiers,
    production.configure,
    production.feedback,
    production.stats,
    production.forget,
    night.sleep,
    night.schedule,
    night.versions,
    night.rollback,
    night.delete_version,
    export,
    export_model,
    backup,
    restore,
):
    cli.command()(command)
cli.add_typer(keys, name="keys")
cli.add_typer(webhooks, name="webhooks")
