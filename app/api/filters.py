"""The query that picks samples to list, relabel or delete."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Query
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from app.api.dependencies import TheService
from app.errors import BadInput
from app.operations.samples import Filter
from app.operations.submissions import Split
from app.operations.text import clean_label

Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Moment = Annotated[datetime | None, Query(description="ISO 8601, in UTC unless it has an offset.")]
_METADATA: TypeAdapter[dict[str, str | bool | int | float | None]] = TypeAdapter(
    Annotated[dict[str, str | bool | Whole | FiniteFloat | None], Field(max_length=20)]
)


async def _filter(
    service: TheService,
    ids: Annotated[list[str] | None, Query(alias="id", max_length=1000)] = None,
    label: str | None = None,
    labelled: bool | None = None,
    split: Split | None = None,
    external_id: str | None = None,
    metadata: Annotated[str | None, Query(description="A JSON object whose entries must all be equal.")] = None,
    before: Moment = None,
    after: Moment = None,
) -> Filter:
    try:
        entries = None if metadata is None else _METADATA.validate_json(metadata)
    except ValidationError as error:
        raise BadInput('`metadata` must be a JSON object of up to 20 plain values, such as {"camera": 3}.') from error
    return Filter(
        ids=ids,
        label=None if label is None else clean_label(label, service.settings.max_label_characters),
        labelled=labelled,
        split=split,
        external_id=external_id,
        metadata=entries,
        before=in_utc(before),
        after=in_utc(after),
    )


def in_utc(moment: datetime | None) -> datetime | None:
    try:
        return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except OverflowError as error:
        raise BadInput(f"The time {moment} is out of range.") from error


TheFilter = Annotated[Filter, Depends(_filter)]
