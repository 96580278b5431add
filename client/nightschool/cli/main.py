"""The `nightschool` command."""

import io
import sys
from importlib.metadata import entry_points

import typer

from nightschool.cli import day, night, production, testing
from nightschool.cli.demo import demo
from nightschool.cli.export import export, export_model
from nightschool.cli.keys import keys
from nightschool.cli.teaching import teach
from nightschool.cli.webhooks import webhooks

cli = typer.Typer(
    help="An image classifier that you teach over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@cli.callback()
def _prepare() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # so that any label can be printed
        sys.stdout.reconfigure(errors="backslashreplace")


for command in (
    demo,
    teach,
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
):
    cli.command()(command)
cli.add_typer(keys, name="keys")
cli.add_typer(webhooks, name="webhooks")


def run() -> None:
    """Where the server is installed, its module adds `serve` and the other commands that need it."""
    for module in entry_points(group="nightschool.commands"):
        module.load()
    cli()
