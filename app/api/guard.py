"""What every request passes before its body is read: the key, the limit on its size, and room to serve it."""

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.admission import Admission
from app.api.problems import as_problem
from app.console.pages import ASSETS
from app.errors import NightschoolError, TooLarge
from app.operations.keys import Caller, authenticate, is_admin_key
from app.operations.keys import Scope as KeyScope
from app.service import Service
from app.settings import MEGABYTE

PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
DOCS_ASSETS = "/docs/assets"
PUBLIC_FOLDERS = (f"{DOCS_ASSETS}/", f"{ASSETS}/")
IMAGE_ROUTES = {"samples": "teach", "predict": "predict"}  # a path's last part, and its kind for admission
OTHER_BODY_MEGABYTES = 1


class Guard:
    """A route is private unless it is listed here, so that a new one cannot be left open by mistake."""

    def __init__(self, app: ASGIApp, service: Service, admin_key: str, admission: Admission) -> None:
        self._app, self._service, self._admin_key, self._admission = app, service, admin_key, admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC_PATHS or scope["path"].startswith(PUBLIC_FOLDERS):
            return await self._app(scope, receive, send)
        request = Request(scope)
        kind = IMAGE_ROUTES.get(scope["path"].rpartition("/")[2]) if request.method == "POST" else None
        megabytes = self._service.settings.max_request_megabytes if kind else OTHER_BODY_MEGABYTES
        received = 0

        def check(size: int) -> None:
            if size > megabytes * MEGABYTE:
                raise TooLarge(f"The request is past the limit of {megabytes:g} MB. Split it.")
            reserve(size)

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        if not kind:
            # Every other body is JSON, which `curl -d` calls a form. A browser never adds a bearer key by itself, so
            # being lenient lets no other site forge a request.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        try:
            with self._admission.enter(kind or "other") as reserve:
                request.state.caller = await self._caller(request)
                check(int(request.headers.get("content-length", 0)))
                await self._app(scope, counting, send)
        except NightschoolError as error:  # those of the routes are answered further in
            await (await as_problem(request, error))(scope, receive, send)

    async def _caller(self, request: Request) -> Caller:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        if is_admin_key(self._admin_key, key):
            return Caller(KeyScope.ADMIN)
        return await run_in_threadpool(authenticate, self._service.store, key)
