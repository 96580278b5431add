"""One classifier: teaching it, asking it, and looking after its samples and versions."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from nightschool import replies
from nightschool.connection import Connection, given, path_of, segment
from nightschool.errors import BadInput, Refused, SomeFailed
from nightschool.images import Image, Item, as_item, is_one_image
from nightschool.importers.finding import find_items
from nightschool.importers.options import Options
from nightschool.records import Record
from nightschool.sending import send
from nightschool.text import normal_label

Split = Literal["train", "test"]


class Filters(TypedDict, total=False):
    """They match the samples that meet every one given."""

    id: str | list[str]
    label: str
    labelled: bool
    split: Split
    external_id: str
    metadata: dict[str, Any]
    before: datetime | str
    after: datetime | str


class Asking(TypedDict, total=False):
    top_k: int
    labels: list[str]  # to choose among
    capture: bool
    explain: bool
    version: int
    record: bool


class Classifier:
    def __init__(self, connection: Connection, name: str) -> None:
        self.name, self._connection = name, connection
        self._path, self._admin_path = path_of(name), f"/admin{path_of(name)}"

    def __repr__(self) -> str:
        return f"Classifier({self.name!r})"

    # Teaching and asking

    def teach(
        self,
        images: Image | Iterable[Image],
        label: str | Sequence[str | None] | None = None,
        *,
        split: Split | None = None,
        external_id: str | Sequence[str | None] | None = None,
        metadata: dict[str, Any] | Sequence[dict[str, Any] | None] | None = None,
        relabel: bool = False,
    ) -> list[replies.Taught]:
        """`label`, `external_id` and `metadata` are each one for all images, or a list of one for each.

        No image is stored twice, so after an interruption the same call goes on where it was.
        """
        items = _items(images)
        columns = zip(items, *(_each(value, len(items)) for value in (label, external_id, metadata)), strict=True)
        described = [
            replace(item, label=own_label, fields=given(external_id=own_id, metadata=own_metadata, split=split))
            for item, own_label, own_id, own_metadata in columns
        ]
        return self._send(replies.Taught, "samples", described, given(on_conflict="relabel" if relabel else None))

    def teach_from(self, *paths: str | os.PathLike[str], relabel: bool = False, **options: Any) -> list[replies.Taught]:
        """Teach folders, zips, tables or other tools' exports, with the options of `nightschool teach`."""
        with ExitStack() as stack:
            found = find_items([Path(path) for path in paths], stack, Options(**options))
            query = given(on_conflict="relabel" if relabel else None)
            return self._send(replies.Taught, "samples", found.items, query, needs_label=True)

    @overload
    def predict(self, images: list[Any] | tuple[Any, ...], **asking: Unpack[Asking]) -> list[replies.Prediction]: ...
    @overload
    def predict(self, images: Image, **asking: Unpack[Asking]) -> replies.Prediction: ...
    def predict(self, images: Any, **asking: Unpack[Asking]) -> replies.Prediction | list[replies.Prediction]:
        """One image gives one answer, and a list gives a list."""
        answers = self._send(replies.Prediction, "predict", _items(images), _query(asking))
        return answers[0] if is_one_image(images) else answers

    def _send[Reply: Record](
        self, kind: type[Reply], route: str, items: list[Item], query: dict[str, Any], *, needs_label: bool = False
    ) -> list[Reply]:
        sent = send(self._connection, self.name, route, items, query, needs_label=needs_label)
        results = {id(item): kind.of(reply) for item, reply in sent.done}
        if sent.failed:
            raise SomeFailed([results.get(id(item)) for item in items], sent.failed)
        return list(results.values())

    def feedback(self, prediction_id: str, label: str, *, create: bool = False) -> replies.Feedback:
        path = f"{self._path}/predictions/{segment(prediction_id)}/feedback"
        return replies.Feedback.of(self._connection.call("POST", path, json={"label": label, "create": create}))

    def predictions(self) -> Iterator[replies.Logged]:
        """Go through the log, newest first."""
        return map(replies.Logged.of, self._connection.items(f"{self._path}/predictions"))

    def stats(self, *, after: datetime | str | None = None, before: datetime | str | None = None) -> replies.Stats:
        return replies.Stats.of(self._get(f"{self._path}/stats", after=after, before=before))

    # Settings

    def summary(self) -> replies.Summary:
        return replies.Summary.of(self._get(self._path))

    def configure(self, **settings: Any) -> replies.Summary:
        return replies.Summary.of(self._connection.call("PATCH", self._path, json=settings))

    def delete(self) -> None:
        """Delete the classifier, with all its samples and versions."""
        self._connection.call("DELETE", self._path)

    # Samples and labels

    def samples(self, **filters: Unpack[Filters]) -> Iterator[replies.Sample]:
        return map(replies.Sample.of, self._connection.items(f"{self._path}/samples", **_query(filters)))

    def sample(self, sample_id: str) -> replies.Sample:
        return replies.Sample.of(self._get(self._sample_path(sample_id)))

    def image(self, sample_id: str) -> bytes:
        return self._connection.request("GET", f"{self._sample_path(sample_id)}/image").content

    def thumbnail(self, sample_id: str) -> bytes:
        return self._connection.request("GET", f"{self._sample_path(sample_id)}/thumbnail").content

    def change_sample(self, sample_id: str, **changes: Any) -> replies.Sample:
        """Set `label`, `split` or both."""
        return replies.Sample.of(self._connection.call("PATCH", self._sample_path(sample_id), json=changes))

    def change_samples(self, where: Filters, **changes: Any) -> int:
        """Set `label`, `split` or both, and return how many samples changed."""
        return self._connection.call("PATCH", f"{self._path}/samples", params=_query(where), json=changes)["count"]

    def delete_sample(self, sample_id: str) -> None:
        self._connection.call("DELETE", self._sample_path(sample_id))

    def delete_samples(self, *, forget: bool = False, **filters: Unpack[Filters]) -> replies.Deleted:
        """With `forget`, they also leave the network, once the night that the reply names has ended."""
        query = _query(filters) | {"forget": forget}
        return replies.Deleted.of(self._connection.call("DELETE", f"{self._path}/samples", params=query))

    def labels(self) -> list[replies.Label]:
        return list(map(replies.Label.of, self._connection.items(f"{self._path}/labels")))

    def change_label(self, label: str, /, **changes: Any) -> replies.Label:
        """Set `name`, `strictness` or `archived`. The name of another label merges this one into it."""
        return replies.Label.of(
            self._connection.call("PATCH", label_path(self._connection, self.name, label), json=changes)
        )

    def delete_label(self, label: str) -> None:
        """Delete a label with its samples."""
        self._connection.call("DELETE", label_path(self._connection, self.name, label))

    def insight(self, *, suspects: int | None = None, wait: bool = True) -> replies.Insight:
        """Without `wait`, a large classifier answers at once with what it has, and `up_to_date` says so."""
        return replies.Insight.of(self._get(f"{self._path}/insight", suspects=suspects, wait=wait))

    def review(self, count: int = 100) -> list[replies.Waiting]:
        """Return the samples without a label that are most useful to label."""
        return list(map(replies.Waiting.of, self._get(f"{self._path}/review", limit=count)["items"]))

    def label_samples(self, labels: Mapping[str, str]) -> int:
        """Give each sample id its label: all of them, or none."""
        decisions = [{"sample_id": sample_id, "label": label} for sample_id, label in labels.items()]
        return self._connection.call("POST", f"{self._path}/review", json={"samples": decisions})["count"]

    # Nights and versions

    def sleep(self, *, wait: bool = True, **request: Any) -> replies.Night:
        """Start a night, and by default return once it has ended. Its `state` says how."""
        night = self._connection.call("POST", f"{self._admin_path}/nights", json=request)
        return replies.Night.of(self._connection.wait_for_night(night["id"]) if wait else night)

    def readiness(self) -> replies.Readiness:
        """Tell whether a night would train now, and if not, what to add."""
        return replies.Readiness.of(self._get(f"{self._admin_path}/readiness"))

    def nights(self) -> Iterator[replies.Night]:
        return map(replies.Night.of, self._connection.items(f"{self._admin_path}/nights"))

    def schedule(self) -> replies.Schedule | None:
        found = find_schedule(self._connection, self.name)
        return None if found is None else replies.Schedule.of(found)

    def set_schedule(self, cron: str, *, timezone: str | None = None, method: str = "auto") -> replies.Schedule:
        wanted = {"cron": cron, "timezone": timezone, "method": method}
        return replies.Schedule.of(self._connection.call("PUT", f"{self._admin_path}/schedule", json=wanted))

    def delete_schedule(self) -> None:
        self._connection.call("DELETE", f"{self._admin_path}/schedule")

    def versions(self) -> list[replies.Version]:
        return list(map(replies.Version.of, self._connection.items(f"{self._admin_path}/versions")))

    def activate(self, version: int) -> replies.Version:
        return replies.Version.of(self._connection.call("POST", f"{self._version_path(version)}/activate"))

    def delete_version(self, version: int) -> None:
        self._connection.call("DELETE", f"{self._admin_path}/versions/{version:d}")

    # Each of these takes the active version, unless it is given another.

    def evaluate(self, version: int | None = None) -> replies.Evaluation:
        """Ask it about the test samples."""
        return replies.Evaluation.of(self._connection.wait_for(f"{self._version_path(version)}/evaluation"))

    def compare(self, version: int, other: int | None = None) -> replies.Comparison:
        other = self.summary().version if other is None else other
        return replies.Comparison.of(
            self._connection.wait_for(f"{self._version_path(version)}/comparison", other=other)
        )

    def threshold(
        self,
        *,
        most_wrong: float | None = None,
        least_caught: float | None = None,
        label: str | None = None,
        version: int | None = None,
    ) -> replies.Threshold:
        """Find the strictness that meets a goal: `most_wrong`, or `least_caught` of a `label`."""
        goal = given(most_wrong=most_wrong, least_caught=least_caught, label=label)
        return replies.Threshold.of(self._connection.wait_for(f"{self._version_path(version)}/threshold", **goal))

    def sample_map(self, version: int | None = None) -> list[replies.Point]:
        return list(map(replies.Point.of, self._get(f"{self._version_path(version)}/map")["items"]))

    def dreams(self, version: int | None = None) -> list[replies.Dream]:
        return list(map(replies.Dream.of, self._get(f"{self._version_path(version)}/dreams")["items"]))

    def export_model(self, version: int | None = None, *, bits: Literal[8, 32] = 32) -> bytes:
        """Return one ONNX file."""
        return self._connection.request("GET", f"{self._version_path(version)}/onnx", params={"bits": bits}).content

    def _get(self, path: str, **query: Any) -> Any:
        return self._connection.call("GET", path, params=_query(given(**query)))

    def _sample_path(self, sample_id: str) -> str:
        return f"{self._path}/samples/{segment(sample_id)}"

    def _version_path(self, version: int | None) -> str:
        return version_path(self._connection, self.name, version)


def version_path(connection: Connection, name: str, version: int | None) -> str:
    number = connection.call("GET", path_of(name))["version"] if version is None else version
    return f"/admin{path_of(name)}/versions/{number:d}"


def label_path(connection: Connection, name: str, label: str) -> str:
    path, label = f"{path_of(name)}/labels", normal_label(label)
    if (found := next((listed for listed in connection.items(path) if listed["name"] == label), None)) is None:
        raise BadInput(f"Classifier {name!r} has no label {label!r}. `nightschool insight` lists them.")
    return f"{path}/{found['id']}"


def find_schedule(connection: Connection, name: str) -> dict[str, Any] | None:
    try:
        return connection.call("GET", f"/admin{path_of(name)}/schedule")
    except Refused as refusal:
        if refusal.status != 404:
            raise
    connection.call("GET", path_of(name))  # raises if it is the classifier that is missing
    return None


def _items(images: Any) -> list[Item]:
    return [
        as_item(image, number) for number, image in enumerate([images] if is_one_image(images) else images, start=1)
    ]


def _each(value: Any, count: int) -> list[Any]:
    if isinstance(value, str | dict) or not isinstance(value, Iterable):
        return [value] * count
    if len(values := list(value)) != count:
        raise BadInput(f"There are {count} images, but a list of {len(values)} to go with them. Give one, or one each.")
    return values


def _query(values: Mapping[str, Any]) -> dict[str, Any]:
    """An empty list or a None would be left out of the query, which would then match more than was meant."""
    query = {}
    for name, value in values.items():
        if value is None or value == []:
            raise BadInput(f"`{name}` is empty. Give it a value, or leave it out.")
        is_time = isinstance(value, datetime)
        query[name] = (
            json.dumps(value) if isinstance(value, dict) else value.astimezone().isoformat() if is_time else value
        )
    return query
