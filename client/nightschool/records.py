"""Turning the server's JSON into typed objects."""

from dataclasses import dataclass
from datetime import date, datetime
from types import UnionType
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_origin, get_type_hints


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Each subclass is a frozen dataclass. Fields that a newer server adds are left out."""

    _kinds: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls)
        cls._kinds = {name: kind for name, kind in hints.items() if name != "_kinds"}
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        return cls(**{name: _converted(values[name], kind) for name, kind in cls._kinds.items() if name in values})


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
