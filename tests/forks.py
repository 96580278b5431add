"""Servers that start in a moment, as forks of a process that has imported the libraries, which takes five seconds.

A fork is a process of its own, with its own children, log and signals. A test of how a server starts uses `running`.
So does one that sets a variable that a library reads when it is imported, such as `HF_ENDPOINT`.
"""

import multiprocessing
import os
from functools import partial

from benchmarks.server import Server, running, wait_for

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["app.cli.main", "app.cli.serve", "openvino", "torch._dynamo", "transformers.models.dinov2.modeling_dinov2"]
)


def _run_command(arguments, environment, log):
    from app.cli.main import cli

    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    cli(arguments)


class Fork(FORKS.Process):
    """Adds the methods of `subprocess.Popen` that tests use."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        if self.exitcode is None:
            raise TimeoutError
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            os.kill(self.pid, number)


class ForkedServer(Server):
    def _launch(self, *arguments):
        arguments = [*arguments, "--data-dir", str(self.data_dir)]
        fork = Fork(target=_run_command, args=(arguments, os.environ | self.environment, self.log), daemon=True)
        fork.start()
        wait_for(lambda: fork.poll() is not None or os.getpgid(fork.pid) == fork.pid)  # so that `kill` finds its group
        return fork


forked = partial(running, kind=ForkedServer)
