"""What routes ask for: the service, a caller with a scope, and a page."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict

from app.errors import Forbidden
from app.operations.keys import Caller, Scope
from app.service import Service
from app.store.queries import Paging

_bearer = HTTPBearer(auto_error=False)  # only describes the scheme in the OpenAPI document; the guard checks the key


class Reply(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


async def _service(request: Request) -> Service:
    return request.app.state.service


async def _caller(request: Request, _scheme: Annotated[object, Depends(_bearer)]) -> Caller:
    return request.state.caller


async def _paging(cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Paging:
    return Paging(cursor, limit)


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
ExpectedCount = Annotated[
    int | None, Query(ge=0, description="If it would concern another number of samples, do nothing and answer 409.")
]
ThePaging = Annotated[Paging, Depends(_paging)]


def needs(scope: Scope) -> list[Any]:
    """Require a scope, on the classifier that the path names."""

    async def check(request: Request, caller: TheCaller) -> None:
        caller.require(scope, request.path_params.get("name"))

    return [Depends(check)]


async def unlimited(caller: TheCaller) -> None:
    if caller.classifiers is not None:
        raise Forbidden("This key is limited to some classifiers, and the route concerns all. Use one that is not.")
