"""What every request passes before its body is read: the key, and the limit on its size."""

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problems import as_problem
from app.console.pages import ASSETS
from app.errors import TooLarge, Unauthorized
from app.operations.keys import authenticate
from app.service import Service
from app.settings import MEGABYTE

PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
DOCS_ASSETS = "/docs/assets"
PUBLIC_FOLDERS = (f"{DOCS_ASSETS}/", f"{ASSETS}/")
IMAGE_ROUTES = ("/samples", "/predict")
OTHER_BODY_MEGABYTES = 1


class Guard:
    """A route is private unless it is listed here, so that a new one cannot be left open by mistake."""

    def __init__(self, app: ASGIApp, service: Service, admin_key: str) -> None:
        self._app, self._service, self._admin_key = app, service, admin_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC_PATHS or scope["path"].startswith(PUBLIC_FOLDERS):
            return await self._app(scope, receive, send)
        request = Request(scope)
        has_images = request.method == "POST" and scope["path"].endswith(IMAGE_ROUTES)
        megabytes = self._service.settings.max_request_megabytes if has_images else OTHER_BODY_MEGABYTES
        received = 0

        def check(size: int) -> None:
            if size > megabytes * MEGABYTE:
                raise TooLarge(f"The request is past the limit of {megabytes:g} MB. Split it.")

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        key = key.strip() if scheme.lower() == "bearer" else ""
        try:
            request.state.caller = await run_in_threadpool(authenticate, self._service.store, self._admin_key, key)
            check(int(request.headers.get("content-length", 0)))
        except (Unauthorized, TooLarge) as error:
            return await (await as_problem(request, error))(scope, receive, send)
        if not has_images:
            # Every other body is JSON, which `curl -d` calls a form. A browser never adds a bearer key by itself, so
            # being lenient lets no other site forge a request.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        return await self._app(scope, counting, send)
