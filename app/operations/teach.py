"""Adding samples: all of a request, or none."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import sqlalchemy as sa

from app.encoding.decoding.decode import decode
from app.encoding.encoder import Encoded, pack
from app.encoding.patches import packed_summaries, write_patches
from app.errors import BadInput, Conflict, Overloaded, StoreUnavailable
from app.operations.aliases import describe_again
from app.operations.classifiers import Choices, create_classifier
from app.operations.samples import refuse_tests_without_images
from app.operations.submissions import Split, Submission
from app.service import Service
from app.store.blobs import image_key
from app.store.budget import refill
from app.store.queries import (
    active_version,
    add_templates,
    drop_empty_labels,
    ensure_labels,
    find_classifier,
    get_classifier,
    has_template,
    is_searched,
    next_change,
    normal_label_name,
    reread_classifier,
    samples_with_labels,
)
from app.store.tables import Row, labels, new_id, samples, templates

OnConflict = Literal["error", "relabel", "skip"]


@dataclass(frozen=True)
class Taught:
    id: str
    label: str | None
    split: Split
    duplicate: bool
    is_new: bool  # the image was not stored before, even without a label
    label_id: str | None


def teach(
    service: Service,
    name: str,
    submissions: Sequence[Submission],
    *,
    on_conflict: OnConflict,
    may_create: bool,
    label_id: str | None = None,
) -> list[Taught]:
    if label_id is not None:
        if any(submission.label is not None for submission in submissions):
            raise BadInput("Send either `label` or `label_id`.")
        with service.store.read() as connection:
            submissions = _with_label(connection, get_classifier(connection, name).id, label_id, submissions)
    if nameless := [
        submission.upload.name for submission in submissions if submission.split == "test" and submission.label is None
    ]:
        raise BadInput(f"{nameless[0]} is a test sample, so it needs a label.")
    with service.store.read() as connection:
        classifier = find_classifier(connection, name) if may_create else get_classifier(connection, name)
    if classifier is None:
        service.hardware.map(lambda submission: decode(submission.upload, 1), submissions)  # a bad file creates nothing
        with suppress(Conflict):  # another request was first
            create_classifier(service, name, Choices())
        return teach(service, name, submissions, on_conflict=on_conflict, may_create=False)

    served = service.registry.get(classifier)
    sent_labels = {
        submission.label for submission in submissions if submission.label is not None and submission.split != "test"
    }
    with service.store.read() as connection:
        normal = normal_label_name(connection, classifier, sent_labels) if served.encoder.files.is_pretrained else None

    def encode(rows: list[int]) -> Encoded:
        return served.encode([submissions[row].upload for row in rows], with_patches=normal in sent_labels)

    return Intake(service, classifier.id, served.version.id, submissions, normal, label_id).store(on_conflict, encode)


def _with_label(
    connection: sa.Connection, classifier_id: str, label_id: str, submissions: Sequence[Submission]
) -> list[Submission]:
    query = sa.select(labels.c.name).where(labels.c.classifier_id == classifier_id, labels.c.id == label_id)
    if (label := connection.scalar(query)) is None:
        raise Conflict(
            "Nothing was stored: the label has been deleted, or merged into another.", label_id=label_id[:80]
        )
    return [replace(submission, label=label) for submission in submissions]


@dataclass(frozen=True)
class Plan:
    stored: dict[str, Row]  # this and the next four are by content hash
    labels: dict[str, str | None]  # as they will be
    splits: dict[str, Split]
    changes: set[str]  # new, relabelled, moved, repaired, or brought back into the search
    needs_encoding: set[str]  # new, repaired, or changed with no image left to encode later
    duplicates: list[bool]  # in request order


class Intake:
    """One request's samples on their way into the store: blob written and synced, then the row committed."""

    def __init__(
        self,
        service: Service,
        classifier_id: str,
        version_id: str,
        submissions: Sequence[Submission],
        normal_label: str | None = None,
        label_id: str | None = None,  # of every submission, whose name may change before they are stored
    ) -> None:
        self._store, self._hardware = service.store, service.hardware
        self._classifier_id, self._version_id = classifier_id, version_id
        self._submissions, self._normal_label, self._label_id = submissions, normal_label, label_id
        self._first_rows = {submission.content_hash: row for row, submission in reversed(list(enumerate(submissions)))}
        self._new_ids = {submission.content_hash: new_id() for submission in submissions}
        self._templates: dict[str, bytes] = {}
        self._patches: dict[str, bytes] = {}  # of the samples of the normal label
        self._written: set[str] = set()  # hashes whose image lies under its new id
        self._damaged: Set[str] = set()  # hashes of stored samples whose file is missing or differs

    def store(
        self, on_conflict: OnConflict, encode: Callable[[list[int]], Encoded], *, captured: bool = False
    ) -> list[Taught]:
        """`encode` gives the templates of these submissions. It runs outside the lock, and never for a duplicate."""
        spare: Set[str] = self._new_ids.keys()
        try:
            self._damaged = self._find_damaged()
            with self._store.read() as connection:
                plan = self._plan(connection, on_conflict)
            while True:
                self._prepare(plan, encode)
                with self._store.write() as connection:
                    plan = self._plan(connection, on_conflict)
                    if self._is_prepared(plan):
                        spare = plan.stored.keys()
                        return self._commit(connection, plan, captured=captured)
        finally:  # files of a refused request, or of samples that another request stored first
            with suppress(StoreUnavailable):  # they are swept later
                unused = (self._new_ids[key] for key in spare & self._written)
                self._store.blobs.files.delete([image_key(self._classifier_id, id) for id in unused])

    def _image(self, key: str) -> bytes:
        return self._submissions[self._first_rows[key]].upload.data

    def _find_damaged(self) -> set[str]:
        def is_whole(row: Row) -> bool:
            return self._store.blobs.read_image(self._classifier_id, row.id) == self._image(row.content_hash)

        query = sa.select(samples.c.id, samples.c.content_hash).where(
            samples.c.classifier_id == self._classifier_id,
            samples.c.content_hash.in_(self._new_ids),
            samples.c.has_image,
        )
        with self._store.read() as connection:
            held = connection.execute(query).all()
        return {
            row.content_hash for row, whole in zip(held, self._hardware.map(is_whole, held), strict=True) if not whole
        }

    def _is_prepared(self, plan: Plan) -> bool:
        return plan.needs_encoding <= self._templates.keys() and plan.changes - plan.stored.keys() <= self._written

    def _prepare(self, plan: Plan, encode: Callable[[list[int]], Encoded]) -> None:
        """An image that was erased is encoded again, but stays erased."""
        if rows := sorted(self._first_rows[key] for key in plan.needs_encoding - self._templates.keys()):
            keys = [self._submissions[row].content_hash for row in rows]
            encoded = encode(rows)
            self._templates |= zip(keys, map(pack, encoded.templates), strict=True)
            good = [
                index for index, key in enumerate(keys) if self._normal_label and plan.labels[key] == self._normal_label
            ]
            if encoded.patches.numel():
                self._patches |= zip(
                    (keys[index] for index in good), packed_summaries(encoded.patches[good]), strict=True
                )
        new = plan.changes - plan.stored.keys() - self._written
        self._written |= new
        ids = {key: self._new_ids[key] for key in new}
        ids |= {key: row.id for key, row in plan.stored.items() if key in self._damaged and row.has_image}
        if ids:
            self._store.blobs.write_images(self._classifier_id, {id: self._image(key) for key, id in ids.items()})

    def _plan(self, connection: sa.Connection, on_conflict: OnConflict) -> Plan:
        classifier = reread_classifier(connection, self._classifier_id)
        active = active_version(connection, classifier)
        if self._label_id is not None:
            self._submissions = _with_label(connection, classifier.id, self._label_id, self._submissions)
        query = samples_with_labels(self._classifier_id).add_columns(
            is_searched(active).label("is_searched"), (samples.c.has_image | has_template(active.id)).label("has_use")
        )
        rows = connection.execute(query.where(samples.c.content_hash.in_(self._new_ids)))
        stored = {row.content_hash: row for row in rows}
        splits: dict[str, Split] = {key: "test" if row.is_test else "train" for key, row in stored.items()}
        plan = Plan(stored, {key: row.label for key, row in stored.items()}, splits, set(), set(), [])
        conflicts = []
        for index, submission in enumerate(self._submissions):
            key, label, row = submission.content_hash, submission.label, stored.get(submission.content_hash)
            known, before, former_split = key in plan.labels, plan.labels.get(key), splits.get(key, "train")
            split = submission.split or former_split
            differs = label is not None and (label, split) != (before, former_split)
            is_news = not known or (differs and (before is None or on_conflict == "relabel"))
            if is_news:
                plan.labels[key], splits[key] = label, split
                if split == "test":
                    refuse_tests_without_images(classifier, erased_id=row.id if row and not row.has_image else None)
            elif differs and on_conflict == "error":
                found = {"sample_id": row and row.id, "label": before, "split": former_split}
                conflicts.append({"index": index, "file": submission.upload.name} | found)
            repairs = row is not None and (key in self._damaged or (before is not None and not row.has_use))
            confirms = row is not None and label is not None and not (differs or row.is_searched or row.is_test)
            plan.duplicates.append(not is_news and not (repairs and key not in plan.changes))
            if is_news or repairs or confirms:
                plan.changes.add(key)
                if row is None or repairs or not row.has_image:
                    plan.needs_encoding.add(key)
        if conflicts:
            listed = "; ".join(
                f"{clash['file']} has the label {clash['label']!r} in the split {clash['split']}" for clash in conflicts
            )
            raise Conflict(
                f"Nothing was stored: {listed}. Add ?on_conflict=relabel or ?on_conflict=skip.", conflicts=conflicts
            )
        if active.id != self._version_id and any(not stored[key].has_use for key in plan.changes & stored.keys()):
            raise Overloaded("A new version is being loaded, and nothing was done. Try again shortly.", overloaded=True)
        return plan

    def _commit(self, connection: sa.Connection, plan: Plan, *, captured: bool) -> list[Taught]:
        ids = self._new_ids | {key: row.id for key, row in plan.stored.items()}
        if plan.changes:
            self._write_changes(connection, plan, ids, captured=captured)
        stored = sa.select(samples.c.id, samples.c.label_id).where(samples.c.id.in_(ids.values()))
        taught, label_ids = [], {row.id: row.label_id for row in connection.execute(stored)}
        for index, (submission, is_duplicate) in enumerate(zip(self._submissions, plan.duplicates, strict=True)):
            key = submission.content_hash
            if not (is_new := key not in plan.stored and index == self._first_rows[key]):
                sent = {"external_id": submission.external_id, "metadata": submission.metadata}
                describe_again(connection, ids[key], sent, replace=not is_duplicate)
            taught.append(
                Taught(ids[key], plan.labels[key], plan.splits[key], is_duplicate, is_new, label_ids[ids[key]])
            )
        return taught

    def _write_changes(self, connection: sa.Connection, plan: Plan, ids: dict[str, str], *, captured: bool) -> None:
        change = next_change(connection, self._classifier_id)
        names = (label for key, label in plan.labels.items() if label is not None and key in plan.changes)
        label_ids = ensure_labels(connection, self._classifier_id, names)
        added, lost = [], Counter[str]()
        for key in plan.changes:
            submission = self._submissions[self._first_rows[key]]
            values: dict[str, Any] = {"label_id": label_ids.get(plan.labels[key] or ""), "change": change}
            values["is_test"] = plan.splits[key] == "test"
            if row := plan.stored.get(key):
                corrected = values["label_id"] is not None and (row.label is not None or row.captured)
                connection.execute(samples.update().where(samples.c.id == row.id).values(corrected=corrected, **values))
                if row.label_id not in (None, values["label_id"]) or (row.label_id and values["is_test"] > row.is_test):
                    lost[row.label_id] += 1
            else:
                identity = {"id": ids[key], "classifier_id": self._classifier_id, "content_hash": key}
                given = {"external_id": submission.external_id, "metadata": submission.metadata}
                added.append(identity | values | given | {"media_type": submission.media_type, "captured": captured})
        if added:
            connection.execute(samples.insert(), added)
        for key in plan.needs_encoding & plan.stored.keys():  # a night may have carried it over, which is less exact
            former = templates.update().where(
                templates.c.sample_id == ids[key], templates.c.version_id == self._version_id
            )
            connection.execute(former.values(data=self._templates[key]))
        add_templates(connection, self._version_id, {ids[key]: self._templates[key] for key in plan.needs_encoding})
        write_patches(connection, self._version_id, {ids[key]: data for key, data in self._patches.items()})
        if lost:
            refill(connection, active_version(connection, reread_classifier(connection, self._classifier_id)), lost)
            drop_empty_labels(connection, self._classifier_id)
