"""Refusing a query that would otherwise be partly ignored."""

from collections import Counter
from functools import cache
from typing import Any

from fastapi import FastAPI, Request

from app.errors import BadInput


async def refuse_unknown_parameters(request: Request) -> None:
    """A misspelt or repeated parameter would give other answers, or change other samples, than were meant."""
    query = request.query_params
    if not query:
        return
    may_repeat = _parameters(request.app, request.scope["route"].path, request.method)
    for name, count in Counter(name for name, _ in query.multi_items()).items():
        if name not in may_repeat:
            known = f"Its parameters are {', '.join(may_repeat)}." if may_repeat else "It takes none."
            raise BadInput(f"This route has no parameter {name[:80]!r}. Nothing was done. {known}", parameter=name[:80])
        if count > 1 and not may_repeat[name]:
            raise BadInput(f"`{name}` is given twice. Nothing was done. Send one request for each.", parameter=name)


@cache
def _parameters(api: FastAPI, path: str, method: str) -> dict[str, bool]:
    """Return a route's query parameters as its OpenAPI document gives them, each with whether it is a list."""
    described = api.openapi()["paths"][path][method.lower()].get("parameters", [])
    return {parameter["name"]: _is_list(parameter["schema"]) for parameter in described if parameter["in"] == "query"}


def _is_list(schema: dict[str, Any]) -> bool:
    return any(choice.get("type") == "array" for choice in schema.get("anyOf", [schema]))
