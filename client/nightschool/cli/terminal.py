"""What the commands share: arguments, errors as exit codes, and printing."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress as ProgressBar
from rich.table import Table

from nightschool.connection import Connection, Progress
from nightschool.errors import NightschoolError
from nightschool.images import Item
from nightschool.sending import Sent, send

INCOMPLETE, FAILED = 3, 1  # exit codes; 2 is for a wrong command line
Name = Annotated[str, typer.Argument(help="The classifier.")]
Version = Annotated[int | None, typer.Option(min=0, help="By default, the active one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# Labels and file names are text, whatever they look like.
out, err = (Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (False, True))


@contextmanager
def connect() -> Iterator[Connection]:
    with errors_as_exit():
        connection = Connection()
        with connection.http:
            yield connection


@contextmanager
def errors_as_exit() -> Iterator[None]:
    """Turn the errors that users can mend into a message and an exit code."""
    try:
        yield
    except (NightschoolError, OSError) as error:
        raise SystemExit(printable(str(error))) from None


def span(interval: Sequence[float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    with ProgressBar(console=err, transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(title, total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


def send_showing(
    connection: Connection, name: str, route: str, items: Sequence[Item], query: dict[str, Any], *, needs_label: bool
) -> Sent:
    """Send with a progress bar, and report each bad file as it is met."""

    def report(item: Item, reason: str) -> None:
        say(f"{item.name}: {reason}", err)

    with progress_bar("Teaching" if route == "samples" else "Predicting") as progress:
        return send(
            connection, name, route, items, query, needs_label=needs_label, progress=progress, on_failure=report
        )


def wait_for_tests(connection: Connection, path: str, **query: Any) -> Any:
    with progress_bar("Testing") as progress:
        return connection.wait_for(path, progress, **query)


def say(text: str, console: Console = out) -> None:
    console.print(printable(text), soft_wrap=True)


def printable(text: str) -> str:
    """A file name may hold terminal escapes, or bytes that are no text."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Floats are shares, and print as per cent. Nothing is cut, and only a terminal wraps."""
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*("-" if v is None else f"{v:.1%}" if isinstance(v, float) else printable(str(v)) for v in row))
    if table.row_count:
        (out if out.is_terminal else Console(markup=False, emoji=False, highlight=False, width=10_000)).print(table)
