"""Reading, relabelling and deleting samples."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import batched
from typing import Any

import sqlalchemy as sa

from app.errors import BadInput, Conflict, NotFound
from app.operations.expectations import expect_count
from app.operations.submissions import Split
from app.store.budget import refill
from app.store.database import Store
from app.store.queries import (
    IS_TAUGHT,
    Page,
    Paging,
    active_version,
    discard_images,
    drop_empty_labels,
    ensure_labels,
    get_classifier,
    has_metadata,
    has_template,
    is_searched,
    next_change,
    read_page,
    samples_with_labels,
    scrub_later,
)
from app.store.tables import Row, aliases, labels, samples

IDS_AT_ONCE = 10_000  # SQLite takes 32,766 values in a query


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Matches the samples that meet every condition given."""

    ids: list[str] | None = None
    label: str | None = None
    labelled: bool | None = None
    split: Split | None = None
    external_id: str | None = None
    metadata: dict[str, Any] | None = None
    before: datetime | None = None
    after: datetime | None = None
    expected_count: int | None = None  # a change is refused if another number of samples match

    def conditions(self, connection: sa.Connection, classifier: Row) -> list[sa.ColumnElement[bool]]:
        named = sa.select(labels.c.id).where(labels.c.classifier_id == classifier.id, labels.c.name == self.label)
        conditions = [
            None if self.ids is None else samples.c.id.in_(self.ids),
            None if self.label is None else samples.c.label_id == named.correlate(None).scalar_subquery(),
            None if self.labelled is None else samples.c.label_id.is_not(None) == self.labelled,
            None if self.split is None else samples.c.is_test == (self.split == "test"),
            None if self.before is None else samples.c.created_at < self.before,
            None if self.after is None else samples.c.created_at >= self.after,
        ]
        if described := self._description(connection, samples):
            aliased = sa.select(aliases.c.sample_id).where(*self._description(connection, aliases))
            conditions.append(sa.and_(*described) | samples.c.id.in_(aliased))
        return [condition for condition in conditions if condition is not None]

    def _description(self, connection: sa.Connection, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        """Return the conditions on external id and metadata, which a sample or one of its aliases must meet."""
        entries = [has_metadata(connection, table, key, value) for key, value in (self.metadata or {}).items()]
        return entries if self.external_id is None else [table.c.external_id == self.external_id, *entries]

    def required(self, connection: sa.Connection, classifier: Row) -> sa.ColumnElement[bool]:
        if not (conditions := self.conditions(connection, classifier)):
            raise BadInput("Say which samples, by id, label, labelled, split, external_id, metadata, before or after.")
        if self.expected_count is not None:
            matching = sa.select(sa.func.count()).where(samples.c.classifier_id == classifier.id, *conditions)
            expect_count(self.expected_count, connection.execute(matching).scalar_one())
        return sa.and_(*conditions)


def _with_aliases(connection: sa.Connection, rows: Sequence[Row]) -> list[dict[str, Any]]:
    found = defaultdict(list)
    query = aliases.select().where(aliases.c.sample_id.in_([row.id for row in rows])).order_by(aliases.c.digest)
    for alias in connection.execute(query):
        found[alias.sample_id].append(alias)
    return [
        row._asdict() | {"also_sent_as": found[row.id], "split": "test" if row.is_test else "train"} for row in rows
    ]


def list_samples(store: Store, name: str, which: Filter, paging: Paging) -> Page[dict[str, Any]]:
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        query = samples_with_labels(classifier.id).where(*which.conditions(connection, classifier))
        page = read_page(connection, query, paging)
        return Page(_with_aliases(connection, page.items), page.next)


def sample_row(connection: sa.Connection, classifier: Row, sample_id: str) -> Row:
    if (
        sample := connection.execute(samples_with_labels(classifier.id).where(samples.c.id == sample_id)).first()
    ) is None:
        raise NotFound(f"Classifier {classifier.name!r} has no sample {sample_id!r}. It may have been deleted.")
    return sample


def get_sample(store: Store, name: str, sample_id: str) -> dict[str, Any]:
    with store.read() as connection:
        return _with_aliases(connection, [sample_row(connection, get_classifier(connection, name), sample_id)])[0]


def get_image(store: Store, name: str, sample_id: str) -> tuple[bytes, str]:
    """Return the original bytes and their media type."""
    with store.read() as connection:
        sample = sample_row(connection, get_classifier(connection, name), sample_id)
    if not sample.has_image:
        raise NotFound(f"The image of sample {sample_id} was erased. Set keep_images to keep later ones.")
    if (data := store.blobs.read_image(sample.classifier_id, sample.id)) is None:
        raise NotFound(f"The image file of sample {sample_id} is missing from the storage. Teach the image again.")
    return data, sample.media_type


def relabel(connection: sa.Connection, classifier: Row, which: sa.ColumnElement[bool], label: str | None) -> int:
    """Return how many samples changed."""
    version = active_version(connection, classifier)
    label_id = None if label is None else ensure_labels(connection, classifier.id, [label])[label]
    changing = samples.c.classifier_id == classifier.id, which, samples.c.label_id.is_distinct_from(label_id)
    if label is None and (
        test_id := connection.scalar(sa.select(samples.c.id).where(*changing, samples.c.is_test).limit(1))
    ):
        raise Conflict(f"Sample {test_id} is a test sample, so it needs a label. Move it to the split train first.")
    usable = sa.or_(samples.c.has_image, has_template(version.id))
    if label is not None and (empty := connection.scalar(sa.select(samples.c.id).where(*changing, ~usable).limit(1))):
        raise Conflict(
            f"Sample {empty} has neither image nor template left, so a label would teach nothing. "
            "Teach the image again with its label."
        )
    former_labels = connection.scalars(sa.select(samples.c.label_id).where(*changing)).all()
    # Confirming the label of a sample that the budget has left out is a correction too.
    confirmed = sa.and_(IS_TAUGHT, ~is_searched(version))
    touched = samples.c.classifier_id == classifier.id, which, samples.c.label_id.is_distinct_from(label_id) | confirmed
    if connection.scalar(sa.select(samples.c.id).where(*touched).limit(1)):
        values = {
            "label_id": label_id,
            "change": next_change(connection, classifier.id),
            "corrected": samples.c.corrected | samples.c.captured | samples.c.label_id.is_not(None),
        }
        connection.execute(samples.update().where(*touched).values(values))
        refill(connection, version, Counter(filter(None, former_labels)))
    return len(former_labels)


def refuse_tests_without_images(classifier: Row, *, erased_id: str | None) -> None:
    """Every new version has to look at a test sample's image."""
    if not classifier.keep_images:
        raise Conflict(
            f"Classifier {classifier.name!r} keeps no images, so it cannot hold test samples. "
            "Test it by `nightschool evaluate` on a folder, or set keep_images."
        )
    if erased_id:
        raise Conflict(f"The image of sample {erased_id} was erased, so it cannot be a test sample.")


def _move(connection: sa.Connection, classifier: Row, which: sa.ColumnElement[bool], split: Split) -> None:
    moving = samples.c.classifier_id == classifier.id, which, samples.c.is_test != (split == "test")
    found = connection.execute(sa.select(samples.c.id, samples.c.label_id, samples.c.has_image).where(*moving)).all()
    if not found:
        return
    if split == "test":
        refuse_tests_without_images(classifier, erased_id=next((row.id for row in found if not row.has_image), None))
        if nameless := [row.id for row in found if row.label_id is None]:
            raise Conflict(
                f"Sample {nameless[0]} has no label, so it cannot be a test sample. Send one with the split."
            )
    moved = {"is_test": split == "test", "change": next_change(connection, classifier.id)}
    connection.execute(samples.update().where(*moving).values(moved))
    if split == "test":
        refill(connection, active_version(connection, classifier), Counter(row.label_id for row in found))


def change_matching(store: Store, name: str, which: Filter, changes: Mapping[str, Any]) -> int:
    """Set `label`, `split` or both, and return how many samples changed."""
    with store.write() as connection:
        classifier, count = get_classifier(connection, name), 0
        matching = samples_with_labels(classifier.id).where(which.required(connection, classifier))
        # By id, since the first of the two changes may alter what the filter matches.
        for part in batched(connection.execute(matching).all(), IDS_AT_ONCE, strict=False):
            listed, split = samples.c.id.in_([row.id for row in part]), changes.get("split")
            if split == "train":
                _move(connection, classifier, listed, split)
            if "label" in changes:
                relabel(connection, classifier, listed, changes["label"])
            if split == "test":
                _move(connection, classifier, listed, split)
            count += sum(
                changes.get("label", row.label) != row.label or (split is not None and row.is_test != (split == "test"))
                for row in part
            )
        drop_empty_labels(connection, classifier.id)
    return count


def delete_samples(connection: sa.Connection, classifier: Row, which: sa.ColumnElement[bool]) -> int:
    """Delete rows, templates and emptied labels, discard the images, and return how many samples went."""
    deleting = samples.delete().where(samples.c.classifier_id == classifier.id, which)
    has_text = (samples.c.external_id.is_not(None) | samples.c.metadata.is_not(None)).label("has_text")
    deleted = connection.execute(
        deleting.returning(samples.c.id, samples.c.label_id, samples.c.is_test, has_text)
    ).all()
    if labelled := [sample for sample in deleted if sample.label_id]:
        lost = Counter(sample.label_id for sample in labelled if not sample.is_test)
        next_change(connection, classifier.id, rewrite=True)
        refill(connection, active_version(connection, classifier), lost)
        drop_empty_labels(connection, classifier.id)
    if any(sample.has_text for sample in deleted):  # only such a sample can have aliases
        scrub_later(connection, samples, aliases)
    discard_images(connection, classifier.id, (sample.id for sample in deleted))
    return len(deleted)


def delete_matching(store: Store, name: str, which: Filter) -> int:
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        count = delete_samples(connection, classifier, which.required(connection, classifier))
    store.purge()
    return count
