"""Metrics, the log, overload, stopping, and requests made up from the OpenAPI document."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.server import running, wait_for
from tests.checks import PIXELS, QUICK, assert_problem
from tests.forks import forked
from tests.pictures import shapes


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    found = [s.value for f in families for s in f.samples if s.name == f"nightschool_{name}" and s.labels == labels]
    return found[0] if found else None


@pytest.mark.any_store
def test_metrics_follow_predictions_and_nights(server, taught):
    own, route = {"classifier": taught.name}, {"method": "POST", "route": "/v1/classifiers/{name}/predict"}
    before = metric(server, "request_seconds_count", **route, status="200") or 0
    taught.predict(shapes(1))
    server.call("PATCH", taught.path, json={"strictness": 1})
    taught.predict(shapes(1, start=50)[:2])
    assert metric(server, "request_seconds_count", **route, status="200") == before + 2
    assert (metric(server, "predictions_total", **own), metric(server, "unknown_predictions_total", **own)) == (5, 2)
    assert (metric(server, "active_version", **own), metric(server, "last_night_age_seconds", **own)) == (0, None)

    server.call("DELETE", f"/admin/nights/{taught.start_night()}")
    taught.night(**QUICK)
    assert [metric(server, f"{which}_version", **own) for which in ("active", "serving")] == [1, 1]
    assert [metric(server, "last_night", **own, state=state) for state in ("promoted", "cancelled")] == [1, 0]
    assert metric(server, "nights", **own, state="cancelled") == 1
    assert metric(server, "last_night_age_seconds", **own) >= 0

    assert_problem(server.http.get("/metrics", headers={"Authorization": ""}), 401, "key")
    limited = server.call("POST", "/admin/keys", json={"scope": "admin", "classifiers": ["other"]})["key"]
    assert_problem(server.http.get("/metrics", headers={"Authorization": f"Bearer {limited}"}), 403, "limited")


def test_the_log_has_a_json_line_with_each_requests_id_and_never_a_key(server, taught):
    key = server.call("POST", "/admin/keys", json={"scope": "predict"})["key"]
    for path in (f"/v1/classifiers/{key}", f"/v1/key?key={key}", f"/{key}", f"/v1/admin/nights/{key}"):
        server.http.get(path, headers={"X-Request-ID": key})
        server.http.get(path, headers={"Authorization": f"Bearer {key}x"})
    assert server.http.get(f"/v1{taught.path}", headers={"X-Request-ID": "mine-1"}).headers["x-request-id"] == "mine-1"
    made = server.http.get("/v1/classifiers/none").headers["x-request-id"]
    wait_for(lambda: made in server.log.read_text())
    log = server.log.read_text()
    lines = {line.get("request_id"): line for line in map(json.loads, log.splitlines())}
    assert (lines["mine-1"]["classifier"], lines[made]["status"]) == (taught.name, 404)
    assert lines[made]["route"] == "/v1/classifiers/{name}"
    assert key not in log
    assert server.environment["NIGHTSCHOOL_ADMIN_KEY"] not in log


def test_overload_is_refused_at_once_by_kind_and_sigterm_drains():
    image = shapes(1)[0].image

    def begin(route, body):
        """Send all of a request but its last byte."""
        client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        head = f"POST /v1{classifier.path}/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        client.sendall(f"{head}Authorization: {server.http.headers['authorization']}\r\n\r\n".encode() + body[:-1])
        return client

    def post(route):
        return server.http.post(f"/v1{classifier.path}/{route}", content=image)

    def is_listening():
        try:
            return server.http.get("/healthz").is_success
        except httpx.TransportError:
            return False

    limits = {"NIGHTSCHOOL_MAX_OPEN_REQUESTS": "3", "NIGHTSCHOOL_MAX_REQUEST_MEGABYTES": "1"}
    with forked("--no-worker", **PIXELS, **limits) as server, ExitStack() as stack:
        classifier = server.create()
        classifier.teach(shapes(1))
        uploads = [begin("samples", bytes(1_000_000)) for _ in range(2)]
        wait_for(lambda: metric(server, "open_requests", kind="teach") == 2)
        wait_for(lambda: post("samples").status_code == 503)  # once their bytes have arrived
        assert_problem(post("samples"), 503, "overloaded")  # for its bytes, where a third request has room
        assert post("predict").status_code == 200
        for upload in uploads:
            upload.close()
        wait_for(lambda: post("samples").status_code == 201)

        waiting = [begin("predict", image) for _ in range(3)]
        wait_for(lambda: metric(server, "open_requests", kind="predict") == 3)
        refused = post("predict")
        assert_problem(refused, 503, "overloaded")
        assert (refused.headers["retry-after"], metric(server, "refused_requests_total", kind="predict")) == ("1", 1)

        server.process.terminate()
        wait_for(lambda: not is_listening())
        for client in waiting:
            client.sendall(image[-1:])
            assert client.recv(12) == b"HTTP/1.1 200"
        assert server.process.wait(timeout=60) == 0


FUZZING = """
[checks]
enabled = false
not_a_server_error = { enabled = true, expected-statuses = ["2xx", "3xx", "4xx", "503"] }

[parameters]
"path.name" = "shapes"

[[operations]]
include-name = "DELETE /v1/classifiers/{name}"
parameters = { "path.name" = "other" }
"""


@pytest.mark.any_store
@pytest.mark.fault
def test_schemathesis_finds_no_500(tmp_path):
    """Made-up backbone names are a 503 here, since the hub's client is kept offline."""
    (tmp_path / "schemathesis.toml").write_text(FUZZING)
    with running("--no-worker", **PIXELS, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)) as server:
        for sample in shapes(4):
            server.call("POST", "/classifiers/shapes/samples", params={"label": sample.label}, content=sample.image)
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.http.base_url}/openapi.json"]
        command += ["-H", f"Authorization: {server.http.headers['authorization']}", "--seed", "0", "-n", "8"]
        done = subprocess.run([*command, "--phases", "coverage,fuzzing"], cwd=tmp_path, capture_output=True, text=True)
        log = server.log.read_text()
    assert "Traceback" not in log, next(line for line in log.splitlines() if "Traceback" in line)
    assert done.returncode == 0, done.stdout + done.stderr
    assert log.count('"classifier": "shapes"') > 100
