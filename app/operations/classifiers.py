"""Creating, changing and deleting classifiers."""

import re
from typing import Annotated, Any, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.encoding.bases import ensure_base, holding_base
from app.encoding.decoding.crop import WHOLE, Crop
from app.encoding.reading import Reading
from app.errors import BadInput, Conflict
from app.operations.expectations import expect_count
from app.operations.nights import NightRequest, open_night, queue_night
from app.operations.schedules import write_schedule
from app.operations.text import clean_label
from app.service import Service
from app.settings import Settings
from app.store.blobs import classifier_key
from app.store.database import Store
from app.store.endings import end_nights
from app.store.queries import (
    Page,
    Paging,
    active_version,
    discard,
    find_classifier,
    get_classifier,
    next_change,
    read_page,
    reread_classifier,
    scrub_later,
)
from app.store.tables import (
    NightState,
    Row,
    aliases,
    classifiers,
    keys,
    labels,
    nights,
    now,
    samples,
    versions,
    webhooks,
)

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
Strictness = Annotated[
    float,
    Field(ge=0, le=1, description="An image is unknown if the chance that it shows something taught is below this."),
]


class Choices(BaseModel):
    """What a user can set when creating a classifier, and change later."""

    model_config = ConfigDict(extra="forbid")

    backbone: str | None = Field(
        default=None, min_length=1, max_length=255, description="A hub name, a folder, or `pixels`."
    )
    keep_images: bool = True
    input_size: int | None = Field(
        default=None, ge=16, le=1024, description="In pixels. By default 224, or 32 for `pixels`."
    )
    crop: Crop | None = None
    strictness: Strictness = 0.5
    normal_label: str | None = Field(
        default=None, description="The label of good parts. An image with a patch unlike any of theirs never gets it."
    )
    k: int | None = Field(default=None, ge=1, le=1000, description="Let this many of the nearest samples vote instead.")
    promote: Literal["auto", "manual"] = "auto"
    test_veto: bool = Field(default=False, description="Reject a version that is clearly worse on the test samples.")
    capture_below: float | None = Field(
        default=None, ge=0, le=1, description="Keep for review each image that is unknown, or has less confidence."
    )

    @model_validator(mode="after")
    def _can_capture(self) -> Self:
        if self.capture_below is not None and not self.keep_images:
            raise BadInput("A classifier that keeps no images cannot capture. Set `capture_below` to null.")
        return self

    def stored(self) -> dict[str, Any]:
        return {
            "keep_images": self.keep_images,
            "settings": self.model_dump(include=Choices.model_fields.keys() - {"backbone", "keep_images", "crop"}),
        }

    def with_clean_label(self, settings: Settings) -> Self:
        if self.normal_label is None:
            return self
        return self.model_copy(update={"normal_label": clean_label(self.normal_label, settings.max_label_characters)})


def create_classifier(service: Service, name: str, choices: Choices) -> None:
    if not NAME.fullmatch(name):
        raise BadInput(
            f"{name[:80]!r} cannot name a classifier. Use up to 64 ASCII letters, digits, '.', '_' and '-', "
            "starting with a letter or digit.",
            parameter="name",
        )
    choices = choices.with_clean_label(service.settings)
    store, backbone = service.store, choices.backbone or service.settings.backbone
    with holding_base(store, backbone, choices.input_size) as base, store.write() as connection:
        if find_classifier(connection, name):
            raise Conflict(f"Classifier {name!r} exists already. Choose another name, or delete it first.")
        added = classifiers.insert().values(name=name, **choices.stored()).returning(classifiers.c.id)
        classifier_id = connection.execute(added).scalar_one()
        first = {"classifier_id": classifier_id, "number": 0, "activated_at": now()}
        connection.execute(versions.insert().values(first | base.stored() | Reading(choices.crop).stored()))
        write_schedule(connection, classifier_id)


def _summaries() -> sa.Select[*tuple[object, ...]]:
    def count(what: sa.ColumnElement[Any], *which: sa.ColumnElement[bool]) -> sa.ScalarSelect[int]:
        return (
            sa.select(sa.func.count(what)).where(samples.c.classifier_id == classifiers.c.id, *which).scalar_subquery()
        )

    active = sa.and_(versions.c.classifier_id == classifiers.c.id, versions.c.number == classifiers.c.active_version)
    # A candidate was only compared with the version that its night began from.
    waiting = sa.select(sa.func.max(nights.c.version)).where(
        nights.c.classifier_id == classifiers.c.id,
        nights.c.state == NightState.AWAITING_APPROVAL,
        nights.c.report["from_version"].as_integer() == classifiers.c.active_version,
    )
    return sa.select(
        classifiers,
        waiting.scalar_subquery().label("waiting_version"),
        versions.c.backbone,
        versions.c.crop,
        count(samples.c.id).label("sample_count"),
        count(samples.c.id, samples.c.is_test).label("test_count"),
        count(samples.c.label_id.distinct()).label("label_count"),
        count(samples.c.id, samples.c.has_image).label("images_held"),
    ).join(versions, active)


def summarise(store: Store, name: str) -> Row:
    with store.read() as connection:
        return connection.execute(_summaries().where(classifiers.c.id == get_classifier(connection, name).id)).one()


def list_classifiers(store: Store, names: list[str] | None, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        return read_page(
            connection, _summaries().where(sa.true() if names is None else classifiers.c.name.in_(names)), paging
        )


def change_classifier(service: Service, name: str, changes: Choices) -> None:
    """Apply the fields given. Another backbone or crop queues a rebuild, and the old version serves meanwhile."""
    store, given = service.store, changes.with_clean_label(service.settings).model_dump(exclude_unset=True)
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        active = active_version(connection, classifier)
    backbone = changes.backbone or active.backbone
    if backbone != active.backbone or changes.input_size:  # fail now rather than in the night
        ensure_base(store, backbone, given.get("input_size", classifier.settings["input_size"]))
    with store.write() as connection:
        classifier = reread_classifier(connection, classifier.id)
        merged = Choices.model_validate({"keep_images": classifier.keep_images} | classifier.settings | given)
        tests = sa.exists().where(samples.c.classifier_id == classifier.id, samples.c.is_test)
        if not merged.keep_images and connection.scalar(sa.select(tests)):
            raise Conflict(
                f"The test samples of {name!r} need their images. Delete them, or move them to the split train."
            )
        connection.execute(classifiers.update().where(classifiers.c.id == classifier.id).values(merged.stored()))
        if (merged.k, merged.normal_label) != (classifier.settings["k"], classifier.settings.get("normal_label")):
            next_change(connection, classifier.id)
        _aim_rebuild(connection, reread_classifier(connection, classifier.id), changes)


def _aim_rebuild(connection: sa.Connection, classifier: Row, changes: Choices) -> None:
    """The last word on backbone and crop wins: a rebuild that is on its way to others is cancelled."""
    active, night = active_version(connection, classifier), open_night(connection, classifier.id)
    pending = NightRequest.model_validate(night.request if night else {})
    serving = active.backbone, active.crop or WHOLE
    coming = pending.backbone or serving[0], pending.crop or serving[1]
    wanted = changes.backbone or coming[0], (changes.crop or WHOLE) if "crop" in changes.model_fields_set else coming[1]
    if wanted == coming:
        return
    if night and coming != serving:
        reason = "The backbone or the crop was changed again meanwhile."
        end_nights(connection, nights.c.id == night.id, NightState.CANCELLED, reason)
    if wanted != serving:
        queue_night(connection, classifier, NightRequest(backbone=wanted[0], crop=wanted[1]))


def start_night(store: Store, name: str, request: NightRequest) -> tuple[Row, Row]:
    """Return the queued night and its classifier."""
    with store.read() as connection:
        classifier = get_classifier(connection, name)
    if request.backbone is not None:
        ensure_base(store, request.backbone, classifier.settings["input_size"])
    with store.write() as connection:
        return queue_night(connection, reread_classifier(connection, classifier.id), request), classifier


def delete_classifier(store: Store, name: str, *, expected_count: int | None = None) -> None:
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        counting = sa.select(sa.func.count()).where(samples.c.classifier_id == classifier.id)
        expect_count(expected_count, connection.execute(counting).scalar_one())
        connection.execute(classifiers.delete().where(classifiers.c.id == classifier.id))
        _withdraw_name(connection, name)
        scrub_later(connection, classifiers, labels, samples, aliases, nights, keys, webhooks)
        discard(connection, [f"{classifier_key(classifier.id)}/"])
    store.purge()
    store.trim_cache()


def _withdraw_name(connection: sa.Connection, name: str) -> None:
    """A key's or webhook's right ends with its classifier, or it would reach the next one that is given the name."""
    for table in (keys, webhooks):
        for row in connection.execute(table.select().where(table.c.classifiers.is_not(None))).all():
            if name in row.classifiers:
                others = [other for other in row.classifiers if other != name]
                connection.execute(table.update().where(table.c.id == row.id).values(classifiers=others))
