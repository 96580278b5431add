"""The commands' way to the server, and their way to the terminal."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import httpx
import typer
from pydantic import ValidationError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from app.admin_key import find_local_key
from app.errors import NightschoolError
from app.settings import Settings

INCOMPLETE, FAILED = 3, 1  # exit codes; 2 is for a wrong command line
OVERLOAD_RETRIES = 30
LOOPBACK = ("127.0.0.1", "localhost", "::1")
Name = Annotated[str, typer.Argument(help="The classifier.")]
DataDir = Annotated[Path | None, typer.Option(help="Where everything is stored.", show_default="./data")]
Version = Annotated[int | None, typer.Option(min=0, help="By default, the active one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# Labels and file names are text, whatever they look like.
out, err = (Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (False, True))


class Refused(NightschoolError):
    def __init__(self, response: httpx.Response) -> None:
        is_problem = response.headers.get("content-type") == "application/problem+json"
        facts = response.json() if is_problem else {"detail": f"{response.url} answered {response.status_code}."}
        super().__init__(**facts)
        self.code = response.status_code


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


class Client:
    def __init__(self, http: httpx.Client, settings: Settings) -> None:
        self._http, self.settings = http, settings

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        for _ in range(OVERLOAD_RETRIES):
            try:
                return self._request(method, path, **options)
            except Refused as refusal:
                if not refusal.facts.get("overloaded"):
                    raise
            time.sleep(1)
        return self._request(method, path, **options)

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, f"/v1{path}", **options)
        except httpx.TransportError as error:
            raise NightschoolError(
                f"No answer from {self._http.base_url} ({error}). Run `nightschool serve`, or set NIGHTSCHOOL_URL."
            ) from error
        if not response.is_success:
            raise Refused(response)
        return response

    def call(self, method: str, path: str, **options: Any) -> Any:
        response = self.request(method, path, **options)
        return response.json() if response.content else None

    def wait_for(self, path: str, **query: Any) -> Any:
        """Ask again while the server answers 202. It holds each request for a few seconds."""
        with progress_bar(counted=False) as bar:
            task = bar.add_task("Testing", total=1)
            while (response := self.request("GET", path, params=query)).status_code == httpx.codes.ACCEPTED:
                bar.update(task, completed=response.json()["progress"])
        return response.json()

    def items(self, path: str) -> Iterator[dict[str, Any]]:
        query: dict[str, Any] = {"limit": 1000}
        while True:
            page = self.call("GET", path, params=query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]


@contextmanager
def connect() -> Iterator[Client]:
    with settings_or_exit() as settings:
        is_local = (settings.url.host or "").strip("[]") in LOOPBACK
        # The key in this machine's data folder is never sent to another machine.
        given = settings.key or settings.admin_key
        key = (
            given.get_secret_value().strip()
            if given
            else find_local_key(settings, settings.url.port or 0)
            if is_local
            else None
        )
        if not key or not (key.isascii() and key.isprintable()):
            raise NightschoolError(
                "There is no valid key. Set NIGHTSCHOOL_KEY, or NIGHTSCHOOL_DATA_DIR on the server's machine."
            )
        headers, timeout = {"Authorization": f"Bearer {key}"}, httpx.Timeout(600, connect=10)
        with httpx.Client(base_url=str(settings.url), headers=headers, timeout=timeout, trust_env=not is_local) as http:
            yield Client(http, settings)


def path_of(name: str) -> str:
    return f"/classifiers/{segment(name)}"


def segment(text: str) -> str:
    """Quote text, so that it stays one part of a path."""
    return quote(text, safe="").replace(".", "%2E")


def span(interval: Sequence[float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def progress_bar(*, counted: bool = True) -> Progress:
    columns = (*Progress.get_default_columns(), *([MofNCompleteColumn()] if counted else []))
    return Progress(*columns, console=err, transient=True, disable=not sys.stderr.isatty())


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
