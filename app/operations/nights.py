"""Asking for a night, following it, and cancelling it."""

from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from app.encoding.decoding.crop import Crop
from app.errors import BadInput, Conflict, NotFound
from app.learning.recipes import (
    PAPER_RECIPES,
    PixelsOptions,
    PixelsSwrlOptions,
    PretrainedSwrlOptions,
    SleepOptions,
)
from app.settings import PIXELS_BACKBONE
from app.store.database import Store
from app.store.endings import end_nights
from app.store.jobs import hand_out_nights
from app.store.queries import IS_TAUGHT, Page, Paging, active_version, get_classifier, read_page, reread_classifier
from app.store.reports import with_label_names
from app.store.tables import OPEN_STATES, NightState, Row, nights, samples

Method = Literal["auto", "sleep", "swrl"]
OPTIONS: dict[tuple[bool, str], type[SleepOptions | PixelsOptions]] = {  # by whether it is `pixels`, and the method
    (False, "sleep"): SleepOptions,
    (False, "swrl"): PretrainedSwrlOptions,
    (True, "sleep"): PixelsOptions,
    (True, "swrl"): PixelsSwrlOptions,
}


class NightRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    method: Method = "auto"
    from_scratch: bool = Field(
        default=False, description="Start from the pretrained weights, not from the active version."
    )
    backbone: str | None = Field(default=None, min_length=1, max_length=255, description="Rebuild on another backbone.")
    crop: Crop | None = Field(default=None, description="Rebuild with another crop; [0, 0, 1, 1] for none.")
    time_budget_seconds: float | None = Field(default=None, gt=0, description="The longest that training may take.")
    seed: int = Field(default=0, ge=0, lt=2**63)
    recipe: Literal["default", "paper"] = "default"
    options: dict[str, Any] = Field(default={}, description="Overrides of the recipe.")
    gate: bool = Field(
        default=True, description="With false, nothing new is held out and the new version is not tested."
    )

    @property
    def is_rebuild(self) -> bool:
        return self.from_scratch or self.backbone is not None or self.crop is not None

    def for_version(self, active: Row) -> NightRequest:
        """While the active version has something to forget, every night is a rebuild."""
        return self.model_copy(update={"from_scratch": True}) if active.must_forget else self

    def method_options(self, backbone: str, *, keep_images: bool) -> SleepOptions | PixelsOptions:
        """Return the options, whose type tells the method."""
        is_pixels = backbone == PIXELS_BACKBONE
        method = self.method if self.method != "auto" else "sleep" if keep_images or is_pixels else "swrl"
        kind = OPTIONS[is_pixels, method]
        if self.recipe == "paper" and kind not in PAPER_RECIPES:
            raise BadInput("The sleep paper's recipe trains a convolutional VAE. Use it with the backbone 'pixels'.")
        recipe = PAPER_RECIPES[kind] if self.recipe == "paper" else {}
        try:
            return TypeAdapter(kind).validate_python(recipe | self.options)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInput(
                f"{'.'.join(map(str, ['options', *first['loc']]))}: {first['msg']}. "
                f"This backbone's and method's options are {', '.join(kind.__dataclass_fields__)}."
            ) from error


def open_night(connection: sa.Connection, classifier_id: str) -> Row | None:
    query = nights.select().where(nights.c.classifier_id == classifier_id, nights.c.state.in_(OPEN_STATES))
    return connection.execute(query).first()


def count_erased(connection: sa.Connection, classifier: Row) -> int:
    """Count the labelled samples that have no image."""
    erased = samples.c.classifier_id == classifier.id, IS_TAUGHT, ~samples.c.has_image
    return connection.execute(sa.select(sa.func.count()).where(*erased)).scalar_one()


def refuse_rebuild_without_images(connection: sa.Connection, classifier: Row) -> None:
    if count := count_erased(connection, classifier):
        raise Conflict(
            f"A rebuild would lose {count} samples of {classifier.name!r} whose images were erased. "
            "Delete them first, or teach a new classifier."
        )


def queue_night(connection: sa.Connection, classifier: Row, request: NightRequest) -> Row:
    active = active_version(connection, classifier)
    request = request.for_version(active)
    request.method_options(request.backbone or active.backbone, keep_images=classifier.keep_images)
    if other := open_night(connection, classifier.id):
        raise Conflict(
            f"Night {other.id} of {classifier.name!r} is {other.state}. "
            f"Wait for it, or DELETE /v1/admin/nights/{other.id}.",
            night_id=other.id,
        )
    if request.is_rebuild:
        refuse_rebuild_without_images(connection, classifier)
    added = nights.insert().values(classifier_id=classifier.id, method=request.method, request=request.model_dump())
    night = connection.execute(added.returning(nights)).one()
    hand_out_nights(connection)
    return night


def get_night(store: Store, night_id: str) -> tuple[dict[str, Any], Row]:
    """Return the night and its classifier."""
    with store.read() as connection:
        if (night := connection.execute(nights.select().where(nights.c.id == night_id)).first()) is None:
            raise NotFound(f"There is no night {night_id!r}. GET /v1/admin/classifiers/NAME/nights lists them.")
        [fields] = with_label_names(connection, night.classifier_id, [night])
        return fields, reread_classifier(connection, night.classifier_id)


def list_nights(
    store: Store, name: str, paging: Paging, *, with_skipped: bool = True
) -> tuple[Page[dict[str, Any]], Row]:
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        query = nights.select().where(nights.c.classifier_id == classifier.id)
        if not with_skipped:
            query = query.where(nights.c.state != NightState.SKIPPED)
        page = read_page(connection, query, paging, newest_first=True)
        return Page(with_label_names(connection, classifier.id, page.items), page.next), classifier


def cancel_night(store: Store, night_id: str) -> None:
    with store.write() as connection:
        if not end_nights(connection, nights.c.id == night_id, NightState.CANCELLED, "Cancelled on request."):
            raise Conflict(f"Night {night_id} has already ended. To undo it, activate an earlier version.")
