"""A request's id, its line in the log, and its place in the metrics."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.metrics import Metrics
from app.logs import REQUESTS, log_context

REQUEST_ID = "X-Request-ID"
ACCEPTED_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")  # without an underscore, so never one of our keys
PROBES = ("/healthz", "/readyz", "/metrics")

log = logging.getLogger(REQUESTS)


class Observer:
    """It records the route's pattern, never the path or the query, into which a client may have put a key."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get(REQUEST_ID, "")
        request_id = given if ACCEPTED_ID.fullmatch(given) else secrets.token_hex(8)
        log_context.set({"request_id": request_id})  # it lasts for the request's task, and so for uvicorn's errors
        started, status = time.perf_counter(), 500

        async def marking(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)[REQUEST_ID] = request_id
            await send(message)

        try:
            await self._app(scope, receive, marking)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._metrics.request_seconds.labels(method, route, status).observe(seconds)
        if status >= 400 or route not in PROBES:
            fields = {"method": method, "route": route, "status": status, "milliseconds": round(1000 * seconds, 1)}
            if status < 400 and (name := scope.get("path_params", {}).get("name")):
                fields["classifier"] = name
            log.info("%s %s %d", method, route, status, extra={"fields": fields})
