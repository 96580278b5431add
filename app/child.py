"""Starting the service's processes: quickly, and so that a child cannot outlive its parent."""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from pydantic import SecretStr

from app.settings import Settings
from app.stray_output import LOG_VARIABLE


def start_child(
    module: str, settings: Settings, environment: Mapping[str, str] = {}, *, stdout: int | None = None
) -> subprocess.Popen[bytes]:
    """Run a module with the same settings. It must call `exit_with_parent`."""
    env = {**environment, **os.environ}
    for name, value in settings.model_dump(exclude={"admin_key"}, exclude_none=True).items():
        env[f"NIGHTSCHOOL_{name.upper()}"] = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
    log_descriptors = [int(env[LOG_VARIABLE])] if LOG_VARIABLE in env else []
    # -P keeps the working directory off the import path, where a user's own `app` or `worker` may lie.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module], stdin=subprocess.PIPE, stdout=stdout, env=env, pass_fds=log_descriptors
    )


def exit_with_parent(on_line: Callable[[bytes], None] = lambda _: None) -> None:
    """The pipe on standard input closes however the parent ends, even by SIGKILL."""

    def wait() -> None:
        for line in os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False):
            on_line(line)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector off what is imported here, which stays anyway. That saves a quarter of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
