"""The commands that need the server's package, added to the client's. Each imports torch only if it runs."""

from typing import Annotated, Literal

import typer
from typer import BadParameter

from app.admin_key import find_admin_key, key_file
from app.child import lasting_imports
from app.cli.backup import backup, restore
from app.cli.settings import DataDir, settings_or_exit
from app.errors import NightschoolError
from app.logs import service_log
from nightschool.cli.main import cli as cli

PANEL = "On the server's machine"
DEFAULT_PORT = 8000


def _port(text: str) -> int:
    # For a Service named `nightschool`, Kubernetes sets NIGHTSCHOOL_PORT to tcp://ADDRESS:PORT, not where to listen.
    if str(text).startswith(("tcp://", "udp://", "sctp://")):
        return DEFAULT_PORT
    if not 0 < (port := int(text)) < 2**16:
        raise BadParameter("It must be from 1 to 65535.")
    return port


@cli.command(rich_help_panel=PANEL)
def serve(
    host: Annotated[str, typer.Option(envvar="NIGHTSCHOOL_HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="NIGHTSCHOOL_PORT", parser=_port, metavar="NUMBER")] = DEFAULT_PORT,
    data_dir: DataDir = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the nights to `nightschool worker`.")] = False,
) -> None:
    """Start the API and its worker."""
    with settings_or_exit(data_dir) as settings, service_log(settings):
        with lasting_imports():
            from app.cli.serve import serve

        serve(settings, host, port, with_worker=not no_worker)


@cli.command(rich_help_panel=PANEL)
def worker(data_dir: DataDir = None) -> None:
    """Run the schedules and the nights, apart from the API."""
    with settings_or_exit(data_dir) as settings, service_log(settings):
        from worker.process.clock import work

        work(settings)


@cli.command(rich_help_panel=PANEL)
def check_gpu(
    device: Annotated[Literal["cuda", "cpu"], typer.Option(help="With cpu, the same steps need no GPU.")] = "cuda",
) -> None:
    """Teach, sleep and serve drawn shapes on the GPU, and compare with the CPU. It leaves your data alone."""
    with settings_or_exit() as settings:
        from app.cli.check_gpu import check_device

        if not check_device(settings, device):
            raise typer.Exit(1)


@cli.command(rich_help_panel=PANEL)
def key(data_dir: DataDir = None) -> None:
    """Print the admin key."""
    with settings_or_exit(data_dir) as settings:
        if (found := find_admin_key(settings)) is None:
            raise NightschoolError(f"{key_file(settings)} does not exist. Run `nightschool serve`, or give --data-dir.")
        typer.echo(found)


for command in (backup, restore):
    cli.command(rich_help_panel=PANEL)(command)
