"""A real server on loopback, and a client for it. The tests use these too."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from app.settings import Settings
from app.store.database import Store
from benchmarks.image_sets import Sample

IMAGES_A_REQUEST = 64
START_SECONDS = 300
REFIT_SECONDS = 3

log = logging.getLogger(__name__)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for[Found](condition: Callable[[], Found], seconds: float = 120) -> Found:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
    return result


class Server:
    time_budget_seconds: float | None = None  # of the nights that its classifiers start

    def __init__(self, folder: Path, **environment: str) -> None:
        self.port, self.command = free_port(), [sys.executable, "-X", "faulthandler", "-m", "app"]
        self.workers: list[subprocess.Popen[bytes]] = []
        self.data_dir, self.log = folder / "data", folder / f"{self.port}.log"
        self.environment = {
            "NIGHTSCHOOL_ADMIN_KEY": secrets.token_urlsafe(),
            "XDG_CONFIG_HOME": str(folder),
        } | environment
        headers = {"Authorization": f"Bearer {self.environment['NIGHTSCHOOL_ADMIN_KEY']}".strip()}
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", headers=headers, timeout=600, trust_env=False
        )

    @property
    def settings(self) -> Settings:
        """Those that name its store."""
        given = {name: self.environment.get(f"NIGHTSCHOOL_{name.upper()}") for name in ("database_url", "storage_url")}
        urls: dict[str, Any] = {name: url or None for name, url in given.items() if url is not None}
        return Settings(data_dir=self.data_dir, **urls)

    def open_store(self) -> Store:
        return Store(self.settings)

    def _launch(self, *arguments: str) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as output:
            return subprocess.Popen(
                [*self.command, *arguments, "--data-dir", str(self.data_dir)],
                env=os.environ | self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def start_worker(self) -> subprocess.Popen[bytes]:
        self.workers.append(self._launch("worker"))
        return self.workers[-1]

    def start(self, *options: str) -> None:
        self.process = self._launch("serve", "--port", str(self.port), *options)
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.http.get("/readyz").is_success:
                    return
            time.sleep(0.1)
        self.process.send_signal(signal.SIGABRT)  # writes where it is stuck to the log
        self.process.wait()
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()}")

    def kill(self, process: subprocess.Popen[bytes] | None = None) -> None:
        """Kill the API, or one of `workers`, with its children."""
        if (process := process or self.process).poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def call(self, method: str, path: str, **options: Any) -> Any:
        response = self.http.request(method, f"/v1{path}", **options)
        if not response.is_success:
            raise RuntimeError(f"{method} {path}: {response.status_code} {response.text}")
        return response.json() if response.content else None

    def command_line(self, *arguments: str) -> None:
        client = {"NIGHTSCHOOL_URL": str(self.http.base_url)}
        subprocess.run(
            [*self.command, *arguments], env=os.environ | self.environment | client, check=True, capture_output=True
        )

    def items(self, path: str) -> list[dict[str, Any]]:
        pages = [self.call("GET", path, params={"limit": 1000})]
        while cursor := pages[-1]["next"]:
            pages.append(self.call("GET", path, params={"limit": 1000, "cursor": cursor}))
        return [item for page in pages for item in page["items"]]

    def create(self, **settings: object) -> Classifier:
        """Make a classifier that sleeps only when asked."""
        name = secrets.token_hex(6)
        self.call("POST", "/classifiers", json={"name": name, **settings})
        self.call("DELETE", f"/admin/classifiers/{name}/schedule")
        return Classifier(self, name)


@contextmanager
def running(
    *options: str, folder: Path | None = None, kind: type[Server] = Server, **environment: str
) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        server = kind(folder or Path(scratch), **environment)
        with server.http:
            server.start(*options)
            try:
                yield server
            finally:
                for process in (server.process, *server.workers):
                    server.kill(process)


class Classifier:
    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name, self.path = server, name, f"/classifiers/{name}"

    def _send(self, route: str, images: Sequence[bytes], labels: Sequence[str], /, **query: Any) -> Iterator[Any]:
        for start in range(0, len(images), IMAGES_A_REQUEST):
            part = slice(start, start + IMAGES_A_REQUEST)
            files = [("image", ("image", image)) for image in images[part]]
            data = {"label": labels[part]} if labels else None
            yield self.server.call("POST", f"{self.path}/{route}", files=files, data=data, params=query)

    def teach(self, samples: Sequence[Sample], *, labelled: bool = True, **query: Any) -> list[str]:
        labels = [sample.label for sample in samples] if labelled else []
        replies = self._send("samples", [sample.image for sample in samples], labels, **query)
        return [sample["id"] for reply in replies for sample in reply["samples"]]

    def predict(self, samples: Sequence[Sample], **query: Any) -> list[dict[str, Any]]:
        replies = self._send("predict", [sample.image for sample in samples], [], **query)
        return [answer | {"version": reply["version"]} for reply in replies for answer in reply["predictions"]]

    def settled(self, samples: Sequence[Sample], **query: Any) -> list[dict[str, Any]]:
        """Predict once the day's refit is over."""
        self.server.call("GET", f"{self.path}/insight?wait=true")  # returns once the adapter is fitted
        return self.predict(samples, **query)

    def guesses(self, samples: Sequence[Sample]) -> list[str]:
        return [answer["candidates"][0]["label"] for answer in self.settled(samples)]

    def accuracy(self, samples: Sequence[Sample]) -> float:
        return percent_right(self.guesses(samples), samples)

    def judged(self, number: int, route: str = "evaluation", **query: Any) -> dict[str, Any]:
        """Wait for a version's `evaluation`, `comparison` or `threshold`."""
        while "progress" in (
            found := self.server.call("GET", f"/admin{self.path}/versions/{number}/{route}", params=query)
        ):
            pass  # the server holds each request for a few seconds
        return found

    def start_night(self, **request: object) -> str:
        request = {"time_budget_seconds": self.server.time_budget_seconds} | request
        return self.server.call("POST", f"/admin{self.path}/nights", json=request)["id"]

    def finish_night(self, night_id: str, *, timeout_seconds: float = 7200) -> dict[str, Any]:
        started = time.monotonic()
        while (night := self.server.call("GET", f"/admin/nights/{night_id}"))["state"] in ("queued", "running"):
            if (waited := time.monotonic() - started) > timeout_seconds:
                raise TimeoutError(f"The night did not end: {night}")
            time.sleep(0.1 + min(1, waited / 100))  # ever less often, since asking takes the cores from the night
        return night

    def night(self, **request: object) -> dict[str, Any]:
        night = self.finish_night(self.start_night(**request))
        report = night["report"] or {}
        gate = {name: value for name, value in (report.get("gate") or {}).items() if name != "labels"}
        log.info("%s %s in %s s. %s", self.name, night["state"], report.get("seconds"), night["reason"])
        log.debug("%s px, %s, %s", report.get("input_size"), report.get("training"), gate)
        if night["state"] == "failed":
            raise RuntimeError(f"The night failed: {night['reason']}\n{self.server.log.read_text()[-3000:]}")
        return night

    def activate(self, number: int) -> None:
        self.server.call("POST", f"/admin{self.path}/versions/{number}/activate")


def percent_right(guesses: Sequence[str], samples: Sequence[Sample]) -> float:
    return 100 * sum(guess == sample.label for guess, sample in zip(guesses, samples, strict=True)) / len(samples)
