"""Turning the server's JSON into typed objects."""

from dataclasses import dataclass, fields
from datetime import date, datetime
from functools import cache
from types import UnionType
from typing import Any, Self, dataclass_transform, get_args, get_origin, get_type_hints


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Each subclass is a frozen dataclass. Fields that a newer server adds are left out."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        return cls(**{name: _converted(values[name], kind) for name, kind in _kinds(cls).items() if name in values})


@cache
def _kinds(record: Any) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {own.name: hints[own.name] for own in fields(record)}


def _converted(value: Any, kind: Any) -> Any:
    origin = get_origin(kind)
    if value is None:
        return None
    if origin is UnionType:  # always with None
        return _converted(value, get_args(kind)[0])
    if origin in (list, tuple):
        return origin(_converted(item, get_args(kind)[0]) for item in value)
    if kind in (datetime, date):
        return kind.fromisoformat(value)
    return kind.of(value) if isinstance(kind, type) and issubclass(kind, Record) else value
