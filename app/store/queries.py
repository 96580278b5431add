"""Queries that several operations share."""

import json
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from app.errors import NotFound
from app.store.blobs import image_key
from app.store.tables import Row, classifiers, discarded, labels, samples, templates, unscrubbed, versions

IS_TAUGHT = sa.and_(samples.c.label_id.is_not(None), ~samples.c.is_test)  # the samples that a classifier learns from


@dataclass(frozen=True)
class Page[Item]:
    items: list[Item]
    next: str | None

    def map[Other](self, convert: Callable[[Item], Other]) -> Page[Other]:
        return Page([convert(item) for item in self.items], self.next)


@dataclass(frozen=True)
class Paging:
    cursor: str | None = None
    limit: int = 100


def read_page(
    connection: sa.Connection, query: sa.Select[*tuple[object, ...]], paging: Paging, *, newest_first: bool = False
) -> Page[Row]:
    """Page through a query by its `id` column, which sorts by age."""
    key = query.selected_columns["id"]
    if paging.cursor is not None:
        query = query.where(key < paging.cursor if newest_first else key > paging.cursor)
    rows = list(connection.execute(query.order_by(key.desc() if newest_first else key).limit(paging.limit + 1)))
    return Page(rows[: paging.limit], rows[paging.limit - 1].id if len(rows) > paging.limit else None)


def find_classifier(connection: sa.Connection, name: str) -> Row | None:
    return connection.execute(classifiers.select().where(classifiers.c.name == name)).first()


def get_classifier(connection: sa.Connection, name: str) -> Row:
    if (classifier := find_classifier(connection, name)) is None:
        raise NotFound(f"There is no classifier {name!r}. Create it by a POST to /v1/classifiers with an admin key.")
    return classifier


def find_classifier_by_id(connection: sa.Connection, classifier_id: str) -> Row | None:
    return connection.execute(classifiers.select().where(classifiers.c.id == classifier_id)).first()


def reread_classifier(connection: sa.Connection, classifier_id: str) -> Row:
    """Read by id: a name may have passed to another classifier meanwhile."""
    if (classifier := find_classifier_by_id(connection, classifier_id)) is None:
        raise NotFound("The classifier was deleted meanwhile.")
    return classifier


def next_change(connection: sa.Connection, classifier_id: str, *, rewrite: bool = False) -> int:
    """Number a change on the classifier row. Writers take turns, so numbers commit in order."""
    change = reread_classifier(connection, classifier_id).change + 1
    values = {"change": change, "last_rewrite": change} if rewrite else {"change": change}
    connection.execute(classifiers.update().where(classifiers.c.id == classifier_id).values(values))
    return change


def get_version(connection: sa.Connection, classifier: Row, number: int) -> Row:
    query = versions.select().where(versions.c.classifier_id == classifier.id, versions.c.number == number)
    if (version := connection.execute(query).first()) is None:
        raise NotFound(
            f"Classifier {classifier.name!r} has no version {number}. "
            f"GET /v1/admin/classifiers/{classifier.name}/versions lists those that are kept."
        )
    return version


def active_version(connection: sa.Connection, classifier: Row) -> Row:
    return get_version(connection, classifier, classifier.active_version)


def ensure_labels(connection: sa.Connection, classifier_id: str, names: Iterable[str]) -> dict[str, str]:
    """Return the id of each label name, and add those that are new. The caller is to give each a sample."""
    wanted = list(dict.fromkeys(names))
    query = labels.select().where(labels.c.classifier_id == classifier_id, labels.c.name.in_(wanted))
    found = connection.execute(query).all()
    if expected := [label.id for label in found if label.is_expected]:
        connection.execute(labels.update().where(labels.c.id.in_(expected)).values(is_expected=False))
    ids = {label.name: label.id for label in found}
    for name in wanted:
        if name not in ids:
            added = labels.insert().values(classifier_id=classifier_id, name=name).returning(labels.c.id)
            ids[name] = connection.execute(added).scalar_one()
    return ids


def normal_label_name(connection: sa.Connection, classifier: Row, coming: Iterable[str] = ()) -> str | None:
    """Return the label of good parts: the one that the user named, or else the only one taught or `coming`."""
    if named := classifier.settings.get("normal_label"):
        return named
    is_taught = sa.exists().where(samples.c.label_id == labels.c.id, ~samples.c.is_test)
    stored = sa.select(labels.c.name).where(labels.c.classifier_id == classifier.id, is_taught)
    names = {*connection.scalars(stored.limit(2)), *coming}
    return names.pop() if len(names) == 1 else None


def normal_label_id(connection: sa.Connection, classifier: Row) -> str | None:
    if (name := normal_label_name(connection, classifier)) is None:
        return None
    return connection.scalar(
        sa.select(labels.c.id).where(labels.c.classifier_id == classifier.id, labels.c.name == name)
    )


def drop_empty_labels(connection: sa.Connection, classifier_id: str) -> None:
    """A label exists while a sample has it. Its name may be as private as the samples were."""
    is_used = sa.exists().where(samples.c.label_id == labels.c.id) | labels.c.is_expected
    if connection.execute(labels.delete().where(labels.c.classifier_id == classifier_id, ~is_used)).rowcount:
        scrub_later(connection, labels)


def samples_with_labels(classifier_id: str) -> sa.Select[*tuple[object, ...]]:
    return (
        sa.select(samples, labels.c.name.label("label"))
        .select_from(samples.outerjoin(labels))
        .where(samples.c.classifier_id == classifier_id)
    )


def has_metadata(
    connection: sa.Connection, table: sa.Table, key: str, value: str | float | bool | None
) -> sa.ColumnElement[bool]:
    if connection.dialect.name == "postgresql":
        stored, wanted = (
            sa.cast(sa.func.replace(text, r"\u0000", r"\ufffd"), postgresql.JSONB)  # which cannot hold a NUL
            for text in (sa.cast(table.c.metadata, sa.Text), json.dumps({key: value}))
        )
        return stored.contains(wanted)
    entries = sa.func.json_each(table.c.metadata).table_valued("key", "type", "atom")
    if value is None or isinstance(value, bool):
        return sa.exists().where(entries.c.key == key, entries.c.type == json.dumps(value))
    return sa.exists().where(
        entries.c.key == key, entries.c.type.in_(["text", "integer", "real"]), entries.c.atom == value
    )


def template_under(version_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(templates.c.sample_id == samples.c.id, templates.c.version_id == version_id)


def has_template(version_id: str) -> sa.Exists:
    return sa.exists().where(template_under(version_id)).correlate(samples)


def lacks_template(version: Row) -> sa.ColumnElement[bool]:
    """Match the classifier's taught samples that have no template under a version."""
    return sa.and_(samples.c.classifier_id == version.classifier_id, IS_TAUGHT, ~has_template(version.id))


def is_searched(version: Row) -> sa.ColumnElement[bool]:
    """Match the samples that count in a version's answers once taught: the day's, and those its night chose."""
    chosen = sa.exists().where(template_under(version.id), templates.c.chosen).correlate(samples)
    return sa.or_(samples.c.change > version.snapshot_change, chosen)


def was_trained(sample: Row, version: Row) -> bool:
    """Tell from a sample's `change` and `held_out`, and its template's `trained`, whether a version learnt from it."""
    return sample.trained or (sample.change <= version.snapshot_change and not sample.held_out)


def add_templates(
    connection: sa.Connection,
    version_id: str,
    data: Mapping[str, bytes],
    *,
    chosen: Container[str] = (),
    trained: Container[str] = (),
) -> None:
    """Store templates by sample id. The first writer wins, and samples or versions deleted meanwhile are left out."""
    given = [sa.bindparam(f"given_{name}", type_=templates.c[name].type) for name in ("data", "chosen", "trained")]
    source = sa.select(samples.c.id, versions.c.id, *given).where(
        samples.c.id == sa.bindparam("sample"),
        versions.c.id == version_id,
        versions.c.classifier_id == samples.c.classifier_id,
    )
    rows = [
        {"sample": id, "given_data": blob, "given_chosen": id in chosen, "given_trained": id in trained}
        for id, blob in data.items()
    ]
    if rows:
        columns = ["sample_id", "version_id", "data", "chosen", "trained"]
        connection.execute(insert_new(connection, templates).from_select(columns, source), rows)


def scrub_later(connection: sa.Connection, *tables: sa.Table) -> None:
    """Say that users' text was deleted from these tables, for `app.store.scrubbing`."""
    if connection.dialect.name == "sqlite":
        connection.execute(insert_new(connection, unscrubbed), [{"table_name": table.name} for table in tables])


def discard(connection: sa.Connection, keys: Iterable[str]) -> None:
    """Mark files for `Store.purge`, which the caller runs after the commit."""
    if rows := [{"key": key} for key in keys]:
        connection.execute(insert_new(connection, discarded), rows)


def discard_images(connection: sa.Connection, classifier_id: str, sample_ids: Iterable[str]) -> None:
    discard(connection, (image_key(classifier_id, sample_id) for sample_id in sample_ids))


def upsert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Return an insert that can be told what to do on a conflict."""
    return postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)


def insert_new(connection: sa.Connection, table: sa.Table) -> sa.Insert:
    """Return an insert that passes over rows which exist already."""
    return upsert(connection, table).on_conflict_do_nothing()
