"""Every line of a JSON log is JSON, whoever writes it."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.server import running
from tests.loopback import answering
from tests.test_hub import working_hub

# It starts itself as a child, and that as a grandchild, as the API starts the worker and that a night's process.
NOISY_PROGRAM = """
import ctypes, logging, os, sys, threading, warnings
from app.child import start_child
from app.logs import configure_logging
from app.settings import Settings

configure_logging(settings := Settings())
depth = int(os.environ["DEPTH"])
if depth < 2:
    os.environ["DEPTH"] = str(depth + 1)
    start_child("noisy", settings).wait()
print(f"print {depth}")
os.write(1, b"native output %d \\xff\\n" % depth)
warnings.warn(f"warning {depth}")
(library := logging.getLogger("library")).addHandler(logging.StreamHandler())
library.propagate = False
library.warning(f"own handler {depth}")
(thread := threading.Thread(target=lambda: {}[f"thread {depth}"])).start()
thread.join()
holding_the_gil = ctypes.PyDLL(None)
holding_the_gil.write(2, b"." * 200_000, 200_000)
holding_the_gil.write(2, b"\\rlast words %d" % depth, 13)
if depth == 2:
    os.kill(os.getpid(), 9)
raise RuntimeError(f"crash {depth}")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a large pipe")
def test_whatever_three_processes_write_becomes_json_and_none_is_lost(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_PROGRAM)
    environment = os.environ | {"DEPTH": "0", "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run([sys.executable, "-m", "noisy"], env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    entries = [json.loads(line) for line in done.stderr.splitlines()]
    for depth in range(3):
        for words in ("print", "native output", "warning", "own handler", "last words"):
            assert sum(f"{words} {depth}" in entry["message"] for entry in entries) == 1, (words, depth)
    errors = [entry["exception"].splitlines()[-1] for entry in entries if "exception" in entry]
    assert sorted(errors) == [
        *(f"KeyError: 'thread {n}'" for n in range(3)),
        *(f"RuntimeError: crash {n}" for n in range(2)),
    ]


def test_a_download_into_an_empty_cache_leaves_no_progress_bar(tmp_path):
    with answering(working_hub) as url:
        hub = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        with running("--no-worker", NIGHTSCHOOL_BACKBONE="some/model", **hub) as server:
            entries = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert list(tmp_path.glob("models--some--model/snapshots/*/model.safetensors"))
    assert [entry for entry in entries if entry["logger"] == "output"] == []
