"""A child process that cannot outlive its parent."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping

from app.settings import Settings


def start_child(module: str, settings: Settings, environment: Mapping[str, str] = {}) -> subprocess.Popen[bytes]:
    """Run a module with the same settings. It must call `exit_with_parent`."""
    shared = settings.model_dump(exclude={"admin_key", "key", "url"})
    env = {**environment, **os.environ, **{f"NIGHTSCHOOL_{name.upper()}": str(value) for name, value in shared.items()}}
    # -P keeps the working directory off the import path, where a user's own `app` or `worker` may lie.
    return subprocess.Popen([sys.executable, "-P", "-m", module], stdin=subprocess.PIPE, env=env)


def exit_with_parent() -> None:
    """The pipe on standard input closes however the parent ends, even by SIGKILL."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()
