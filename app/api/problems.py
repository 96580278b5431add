"""Every error as `application/problem+json` (RFC 9457)."""

import json
import logging
from functools import partial
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.api import custom_vision
from app.errors import NightschoolError, Overloaded, StoreUnavailable

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "5"}}

log = logging.getLogger(__name__)


def _problem(request: Request, status: int, detail: str, /, **facts: object) -> Response:
    if request.scope["path"].startswith(custom_vision.PREFIX):
        facts |= custom_vision.error_fields(status, detail)
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **facts}
    return Response(json.dumps(body), status, HEADERS.get(status), media_type="application/problem+json")


async def as_problem(request: Request, error: Exception) -> Response:
    problem = partial(_problem, request)
    match error:
        case Overloaded():
            response = problem(error.status, str(error), **error.facts)
            response.headers["Retry-After"] = "1"
            return response
        case StoreUnavailable():
            log.error("%s", error)
            return problem(error.status, str(error))
        case NightschoolError():
            return problem(error.status, str(error), **error.facts)
        case RequestValidationError():
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10]]
            return problem(422, "; ".join(faults) + ". See /docs for the form of this request.")
        case HTTPException() if isinstance(error.__cause__, NightschoolError):  # raised while FastAPI read the body
            return await as_problem(request, error.__cause__)
        case HTTPException():
            response = problem(422 if error.status_code == 400 else error.status_code, f"{error.detail}. See /docs.")
            response.headers.update(error.headers or {})
            return response
        case ClientDisconnect():
            return problem(400, "The connection closed before the request was complete.")
    return problem(500, "The server failed. Its log has the cause, under the X-Request-ID of this reply.")


def install(api: FastAPI) -> None:
    for kind in (NightschoolError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        api.add_exception_handler(kind, as_problem)
