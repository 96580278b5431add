"""Adding samples: all of a request, or none."""

from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa
from torch import Tensor

from app.encoding.decode import decode
from app.encoding.encoder import pack
from app.errors import Conflict, StoreUnavailable
from app.operations.classifiers import Choices, create_classifier
from app.operations.submissions import Submission
from app.service import Service
from app.store.blobs import image_key
from app.store.queries import (
    add_templates,
    ensure_labels,
    find_classifier,
    get_classifier,
    next_change,
    reread_classifier,
    samples_with_labels,
)
from app.store.tables import Row, new_id, samples

OnConflict = Literal["error", "relabel", "skip"]


@dataclass(frozen=True)
class Taught:
    id: str
    label: str | None
    duplicate: bool


def teach(
    service: Service, name: str, submissions: Sequence[Submission], *, on_conflict: OnConflict, may_create: bool
) -> list[Taught]:
    with service.store.read() as connection:
        classifier = find_classifier(connection, name) if may_create else get_classifier(connection, name)
    if classifier is None:
        service.hardware.map(lambda submission: decode(submission.upload, 1), submissions)  # a bad file creates nothing
        with suppress(Conflict):  # another request was first
            create_classifier(service, name, Choices())
        return teach(service, name, submissions, on_conflict=on_conflict, may_create=False)

    served = service.registry.get(classifier)
    intake = Intake(service, classifier.id, served.version.id, submissions)
    return intake.store(on_conflict, lambda rows: served.encode([submissions[row].upload for row in rows]))


@dataclass(frozen=True)
class Plan:
    stored: dict[str, Row]  # this and the other fields are by content hash
    labels: dict[str, str | None]  # as they will be
    changes: set[str]  # new or relabelled
    duplicates: list[bool]  # in request order

    @property
    def needs_template(self) -> set[str]:
        return {key for key in self.changes if key not in self.stored or not self.stored[key].has_image}


class Intake:
    """One request's samples on their way into the store: blob written and synced, then the row committed."""

    def __init__(
        self, service: Service, classifier_id: str, version_id: str, submissions: Sequence[Submission]
    ) -> None:
        self._store, self._classifier_id, self._version_id = service.store, classifier_id, version_id
        self._submissions = submissions
        self._first_rows = {submission.content_hash: row for row, submission in reversed(list(enumerate(submissions)))}
        self._ids = {submission.content_hash: new_id() for submission in submissions}
        self._templates: dict[str, bytes] = {}

    def store(
        self, on_conflict: OnConflict, encode: Callable[[list[int]], Tensor], *, captured: bool = False
    ) -> list[Taught]:
        """`encode` gives the templates of these submissions. It runs outside the lock, and never for a duplicate."""
        spare: Set[str] = self._ids.keys()
        try:
            with self._store.read() as connection:
                plan = self._plan(connection, on_conflict)
            while True:
                self._prepare(plan.needs_template - self._templates.keys(), encode)
                with self._store.write() as connection:
                    plan = self._plan(connection, on_conflict)
                    if plan.needs_template <= self._templates.keys():
                        spare = plan.stored.keys()
                        return self._commit(connection, plan, captured=captured)
        finally:  # files of a refused request, or of samples that another request stored first
            with suppress(StoreUnavailable):  # they are swept later
                unused = spare & self._templates.keys()
                self._store.blobs.files.delete([image_key(self._classifier_id, self._ids[key]) for key in unused])

    def _prepare(self, hashes: Set[str], encode: Callable[[list[int]], Tensor]) -> None:
        if rows := sorted(self._first_rows[key] for key in hashes):
            chosen = [self._submissions[row] for row in rows]
            self._templates |= {s.content_hash: pack(t) for s, t in zip(chosen, encode(rows), strict=True)}
            images = {self._ids[submission.content_hash]: submission.upload.data for submission in chosen}
            self._store.blobs.write_images(self._classifier_id, images)

    def _plan(self, connection: sa.Connection, on_conflict: OnConflict) -> Plan:
        reread_classifier(connection, self._classifier_id)
        query = samples_with_labels(self._classifier_id).where(samples.c.content_hash.in_(self._ids))
        stored = {row.content_hash: row for row in connection.execute(query)}
        plan = Plan(stored, {key: row.label for key, row in stored.items()}, set(), [])
        conflicts = []
        for index, submission in enumerate(self._submissions):
            key, label = submission.content_hash, submission.label
            known, before = key in plan.labels, plan.labels.get(key)
            differs = label is not None and label != before
            if not known or (differs and (before is None or on_conflict == "relabel")):
                plan.labels[key] = label
                plan.changes.add(key)
                plan.duplicates.append(False)
                continue
            if differs and on_conflict == "error":
                sample_id = stored[key].id if key in stored else None
                name = submission.upload.name
                conflicts.append({"index": index, "file": name, "sample_id": sample_id, "label": before})
            plan.duplicates.append(True)
        if conflicts:
            listed = "; ".join(f"{conflict['file']} has the label {conflict['label']!r}" for conflict in conflicts)
            raise Conflict(
                f"Nothing was stored: {listed}. Add ?on_conflict=relabel or ?on_conflict=skip.", conflicts=conflicts
            )
        return plan

    def _commit(self, connection: sa.Connection, plan: Plan, *, captured: bool) -> list[Taught]:
        ids = self._ids | {key: row.id for key, row in plan.stored.items()}
        if plan.changes:
            change = next_change(connection, self._classifier_id)
            names = (label for key, label in plan.labels.items() if label is not None and key in plan.changes)
            label_ids = ensure_labels(connection, self._classifier_id, names)
            added = []
            for key in plan.changes:
                submission = self._submissions[self._first_rows[key]]
                values: dict[str, Any] = {"label_id": label_ids.get(plan.labels[key] or ""), "change": change}
                given = {"external_id": submission.external_id, "metadata": submission.metadata}
                if row := plan.stored.get(key):
                    values |= {name: value for name, value in given.items() if value is not None}
                    corrected = row.label is not None or row.captured
                    connection.execute(
                        samples.update().where(samples.c.id == row.id).values(corrected=corrected, **values)
                    )
                else:
                    identity = {"id": ids[key], "classifier_id": self._classifier_id, "content_hash": key}
                    added.append(
                        identity | values | given | {"media_type": submission.media_type, "captured": captured}
                    )
            if added:
                connection.execute(samples.insert(), added)
            add_templates(connection, self._version_id, {ids[key]: self._templates[key] for key in plan.needs_template})
        keys = [submission.content_hash for submission in self._submissions]
        return [Taught(ids[key], plan.labels[key], again) for key, again in zip(keys, plan.duplicates, strict=True)]
