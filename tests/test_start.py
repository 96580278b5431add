"""Starting the server as a user does."""

import json
import os
import signal
import socket
import time
from contextlib import closing, nullcontext
from http.client import HTTPConnection

import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from app.cli.serve import KEEP_ALIVE_SECONDS
from benchmarks.processes import descendants, is_alive
from benchmarks.server import running
from tests.checks import assert_problem, nightschool, wait_for
from tests.pictures import shapes


def test_a_first_start_without_key_or_hub_says_what_to_do_and_stops_cleanly(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        no_hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        with running(NIGHTSCHOOL_ADMIN_KEY="", **no_hub) as server:
            key = nightschool("key", "--data-dir", server.data_dir).stdout.strip()
            assert (server.data_dir / "admin.key").stat().st_mode & 0o777 == 0o600
            server.http.headers["Authorization"] = f"Bearer {key}"
            assert_problem(server.http.post("/v1/classifiers", json={"name": "a"}), 503, "Connect to huggingface.co")
            classifier = server.create(backbone="pixels")
            classifier.teach(shapes(1))
            assert classifier.predict(shapes(1))[0]["label"] == "ring"

            [worker] = descendants(server.process.pid)
            os.kill(worker, signal.SIGKILL)
            [worker] = wait_for(lambda: [pid for pid in descendants(server.process.pid) if pid != worker])
            server.process.terminate()
            server.process.wait(timeout=60)
            wait_for(lambda: not is_alive(worker))
            log = server.log.read_text()
    assert "could not be fetched" in log
    assert "nightschool key" in log
    assert key not in log
    assert "Traceback" not in log


@pytest.mark.parametrize(
    ("name", "value"),
    [("THREADS", "many"), ("DATABASE_URL", "postgresql://me:se@cret@localhost/db"), ("STORAGE_URL", "bucket/prefix")],
)
def test_a_bad_setting_is_named_and_not_repeated(tmp_path, name, value):
    result = nightschool("serve", "--data-dir", tmp_path, **{f"NIGHTSCHOOL_{name}": value})
    assert (result.returncode, result.stderr.split(":")[0]) == (1, f"NIGHTSCHOOL_{name}")
    assert value not in result.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_fails_loudly(tmp_path):
    result = nightschool("serve", "--data-dir", tmp_path, NIGHTSCHOOL_DEVICE="cuda")
    assert result.returncode == 1
    assert "finds no GPU" in json.loads(result.stderr)["message"]


def test_the_variables_of_a_kubernetes_service_are_not_taken_for_settings(tmp_path, monkeypatch):
    ports = []
    monkeypatch.setattr("app.cli.main.service_log", nullcontext)
    monkeypatch.setattr("app.cli.main.lasting_imports", nullcontext)
    monkeypatch.setattr("app.cli.serve.serve", lambda _settings, host, port, **_: ports.append((host, port)))
    service = {"NIGHTSCHOOL_SERVICE_HOST": "127.0.0.2", "NIGHTSCHOOL_PORT_80_TCP": "tcp://127.0.0.2:80"}
    for port in ("tcp://127.0.0.2:80", "udp://[::1]:80", "9000", "many"):
        CliRunner().invoke(cli, ["serve", "--data-dir", str(tmp_path)], env=service | {"NIGHTSCHOOL_PORT": port})
    assert ports == [("127.0.0.1", 8000), ("127.0.0.1", 8000), ("127.0.0.1", 9000)]


def test_an_idle_connection_stays_open_for_a_load_balancer(server):
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        for idle_seconds in (0, 6):  # uvicorn by itself closes it after 5
            time.sleep(idle_seconds)
            connection.request("GET", "/healthz")
            assert connection.getresponse().read()
    assert KEEP_ALIVE_SECONDS > 600
