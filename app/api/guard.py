"""What every request passes before its body is read: the key, the limit on its size, and room to serve it."""

from functools import partial

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api import custom_vision, docs
from app.api.admission import Admission
from app.api.problems import as_problem
from app.api.upload import BodyReceiver
from app.console.pages import ASSETS
from app.errors import Forbidden, NightschoolError
from app.operations.keys import Caller, authenticate, is_admin_key
from app.operations.keys import Scope as KeyScope
from app.service import Service

PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
PUBLIC_FOLDERS = (f"{docs.ASSETS}/", f"{ASSETS}/")
IMAGE_ROUTES = {
    "samples": "teach",
    "source": "teach",
    "predict": "predict",
    "preview": "predict",
}  # a path's last part, and its kind for admission
OTHER_BODY_MEGABYTES = 1  # for a request that carries no image: far more than its JSON needs
RECHECK_SECONDS = 0.05  # a quicker body is spared the second look at its key


def _kind(request: Request) -> str | None:
    """Return `teach` or `predict` for a request that carries images."""
    path = request.scope["path"]
    if request.method != "POST":
        return None
    return "predict" if path.startswith(custom_vision.PREFIX) else IMAGE_ROUTES.get(path.rpartition("/")[2])


def _key(request: Request) -> str:
    if request.scope["path"].startswith(custom_vision.PREFIX) and custom_vision.KEY_HEADER in request.headers:
        return request.headers[custom_vision.KEY_HEADER].strip()
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


class Guard:
    """A route is private unless it is listed here, so that a new one cannot be left open by mistake."""

    def __init__(self, app: ASGIApp, service: Service, admin_key: str, admission: Admission) -> None:
        self._app, self._service, self._admin_key, self._admission = app, service, admin_key, admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC_PATHS or scope["path"].startswith(PUBLIC_FOLDERS):
            return await self._app(scope, receive, send)
        request = Request(scope)
        kind, key = _kind(request), _key(request)
        if not kind:
            # Every other body is JSON, which `curl -d` calls a form. A browser never adds a bearer key by itself, so
            # being lenient lets no other site forge a request.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        settings = self._service.settings
        try:
            with self._admission.enter(kind or "other", key) as place:
                request.state.caller = caller = await self._caller(key)
                body = BodyReceiver(
                    receive,
                    place,
                    megabytes=settings.max_request_megabytes if kind else OTHER_BODY_MEGABYTES,
                    timeout_seconds=settings.body_timeout_seconds,
                    is_json=not kind,
                )
                body.expect(int(request.headers.get("content-length", 0)))
                await self._app(scope, partial(self._receive, body, key, caller), send)
        except NightschoolError as error:  # those of the routes are answered further in
            await (await as_problem(request, error))(scope, receive, send)

    async def _receive(self, body: BodyReceiver, key: str, caller: Caller) -> Message:
        """A slow upload must not carry a key's rights past their end."""
        message = await body()
        if body.is_complete and body.waited_seconds > RECHECK_SECONDS and await self._caller(key) != caller:
            raise Forbidden("The key's rights changed while the request was sent. Nothing was done. Send it again.")
        return message

    async def _caller(self, key: str) -> Caller:
        if is_admin_key(self._admin_key, key):
            return Caller(KeyScope.ADMIN)
        return await run_in_threadpool(authenticate, self._service, key)
