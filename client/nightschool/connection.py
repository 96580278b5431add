"""Requests to one server: the key, retries, pages, and waiting."""

import os
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import httpx

from nightschool.errors import BadInput, NightschoolError, Refused
from nightschool.local_key import find_local_key

DEFAULT_URL = "http://127.0.0.1:8000"
LOOPBACK = ("127.0.0.1", "localhost", "::1")
PATIENCE_SECONDS = 30  # for which a 503 is tried again
TIMEOUT = httpx.Timeout(600, connect=10)  # loading or exporting a large classifier takes minutes
POLL_SECONDS = 0.3  # often enough for a progress bar to look alive
PAGE_SIZE = 1000  # the most that the API gives
OPEN_STATES = ("queued", "running")

Progress = Callable[[float], None]  # takes 0 to 1


def segment(text: str) -> str:
    """Quote text, so that it stays one part of a path."""
    return quote(text, safe="").replace(".", "%2E")


def path_of(name: str) -> str:
    return f"/classifiers/{segment(name)}"


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


class Connection:
    def __init__(self, url: str | None = None, key: str | None = None, *, patience: float = PATIENCE_SECONDS) -> None:
        address = _address(url or os.environ.get("NIGHTSCHOOL_URL") or DEFAULT_URL)
        key = key or os.environ.get("NIGHTSCHOOL_KEY") or os.environ.get("NIGHTSCHOOL_ADMIN_KEY")
        is_local = address.host in LOOPBACK
        if not key and is_local:  # the key in this machine's data folder is never sent to another machine
            key = find_local_key(address.port or (443 if address.scheme == "https" else 80))
        if not (key := (key or "").strip()) or not (key.isascii() and key.isprintable()):
            raise BadInput(
                "There is no valid key. Set NIGHTSCHOOL_KEY, or NIGHTSCHOOL_DATA_DIR on the server's machine."
            )
        self.url, self._patience = str(address), patience
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx.Client(base_url=address, headers=headers, timeout=TIMEOUT, trust_env=not is_local)
        weakref.finalize(self, self.http.close)  # so that a short program need not close it

    def request(self, method: str, path: str, *, under: str = "/v1", **options: Any) -> httpx.Response:
        """A 503 means that nothing was done, so any request may be sent again after one."""
        waited = 0.0
        while (response := self.request_once(method, under + path, **options)).status_code == 503:
            asked = response.headers.get("retry-after", "")
            pause = max(POLL_SECONDS, int(asked) if asked.isdecimal() else 1)
            if (waited := waited + pause) > self._patience:
                break
            time.sleep(pause)
        if not response.is_success:
            raise Refused(response)
        return response

    def request_once(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return self.http.request(method, path, **options)
        except httpx.TransportError as error:
            raise NightschoolError(
                f"No answer from {self.url} ({error}). Run `nightschool serve`, or set NIGHTSCHOOL_URL."
            ) from error

    def call(self, method: str, path: str, **options: Any) -> Any:
        response = self.request(method, path, **options)
        return response.json() if response.content else None

    def items(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        query["limit"] = PAGE_SIZE
        while True:
            page = self.call("GET", path, params=query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def wait_for(self, path: str, progress: Progress = lambda _: None, **query: Any) -> Any:
        """Ask again while the server answers 202. It holds each request for a few seconds."""
        while (response := self.request("GET", path, params=query)).status_code == httpx.codes.ACCEPTED:
            progress(response.json()["progress"])
        return response.json()

    def wait_for_night(self, night_id: str, progress: Progress = lambda _: None) -> dict[str, Any]:
        while (night := self.call("GET", f"/admin/nights/{segment(night_id)}"))["state"] in OPEN_STATES:
            progress(night["progress"])
            time.sleep(POLL_SECONDS)
        return night


def _address(text: str) -> httpx.URL:
    try:
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    except httpx.InvalidURL:
        pass
    raise BadInput(f"NIGHTSCHOOL_URL, or the URL given, must be a whole address such as {DEFAULT_URL}.")
