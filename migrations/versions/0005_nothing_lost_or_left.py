"""Columns that keep every sample in use and keys in their bounds, and the mending of what earlier releases left."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

RAW_TEMPLATE_BYTES = 2 * 2 * 16 * 16 * 3  # of unslept `pixels`; those of its VAE are at most 2,048
MOST_METADATA_DEPTH = 64


def upgrade() -> None:
    _change_tables()
    _drop_blank_templates()
    _drop_copies_of_erased_images()
    op.execute("DELETE FROM labels WHERE NOT EXISTS (SELECT 1 FROM samples WHERE samples.label_id = labels.id)")
    _put_label_ids_in_reports()
    _withdraw_deleted_classifiers_from_keys()
    _flatten_deep_metadata()
    if op.get_bind().dialect.name == "sqlite":
        for table in ("classifiers", "labels", "samples", "nights", "keys"):
            op.execute(f"INSERT INTO unscrubbed VALUES ('{table}')")


def _change_tables() -> None:
    def add(table: str, name: str, kind: sa.types.TypeEngine[Any], default: sa.ColumnElement[Any]) -> None:
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))

    add("templates", "chosen", sa.Boolean(), sa.true())  # a night stored no others
    add("templates", "trained", sa.Boolean(), sa.false())
    add("versions", "decoding_rules", sa.Integer(), sa.literal_column("1"))
    add("versions", "copies_images", sa.Boolean(), sa.false())
    add("keys", "neighbor_details", sa.Boolean(), sa.false())
    op.create_table(
        "aliases",
        sa.Column("sample_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("external_id", sa.Text()),
        sa.Column("metadata", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(["sample_id"], ["samples.id"], name="fk_aliases_sample_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sample_id", "digest", name="pk_aliases"),
    )
    op.create_index("ix_aliases_external_id", "aliases", ["external_id"])
    op.create_table(
        "unscrubbed", sa.Column("table_name", sa.Text()), sa.PrimaryKeyConstraint("table_name", name="pk_unscrubbed")
    )


def _drop_blank_templates() -> None:
    """A night stored zeros for an image that it could not find. Without them, teaching it again repairs the sample."""
    connection = op.get_bind()
    first_length = "SELECT length(data) FROM templates WHERE version_id = versions.id LIMIT 1"
    slept = connection.execute(sa.text(f"SELECT id, ({first_length}) FROM versions WHERE night_id IS NOT NULL"))
    for version_id, length in slept.all():
        blank = sa.text("DELETE FROM templates WHERE version_id = :version AND data = :zeros")
        connection.execute(blank, {"version": version_id, "zeros": bytes(length or 0)})


def _drop_copies_of_erased_images() -> None:
    op.execute(
        "UPDATE versions SET copies_images = TRUE WHERE backbone = 'pixels' AND (number = 0 OR "
        f"(SELECT length(data) FROM templates WHERE version_id = versions.id LIMIT 1) = {RAW_TEMPLATE_BYTES})"
    )
    op.execute(
        "DELETE FROM templates WHERE sample_id IN (SELECT id FROM samples WHERE NOT has_image) AND version_id IN "
        "(SELECT versions.id FROM versions JOIN classifiers ON classifiers.id = classifier_id "
        "WHERE copies_images AND number <> active_version)"
    )


def _put_label_ids_in_reports() -> None:
    """A name that no label has any more is dropped, and its figures stay."""
    connection = op.get_bind()
    labels = connection.execute(sa.text("SELECT classifier_id, name, id FROM labels"))
    ids = {(label.classifier_id, label.name): label.id for label in labels}
    nights = sa.table("nights", sa.column("id"), sa.column("classifier_id"), sa.column("report", sa.JSON))
    for night in connection.execute(nights.select().where(nights.c.report.is_not(None))).all():
        if gate := night.report.get("gate"):
            for entry in (*gate.get("labels", []), *gate.get("confusions", [])):
                for field in entry.keys() & {"label", "answered"}:
                    entry[field] = ids.get((night.classifier_id, entry[field]))
            connection.execute(nights.update().where(nights.c.id == night.id).values(report=night.report))


def _withdraw_deleted_classifiers_from_keys() -> None:
    connection = op.get_bind()
    names = set(connection.scalars(sa.text("SELECT name FROM classifiers")))
    keys = sa.table("keys", sa.column("id"), sa.column("classifiers", sa.JSON))
    for key in connection.execute(keys.select().where(keys.c.classifiers.is_not(None))).all():
        existing = [name for name in key.classifiers if name in names]
        connection.execute(keys.update().where(keys.c.id == key.id).values(classifiers=existing))


def _flatten_deep_metadata() -> None:
    """What lies deeper than can be read back is kept, as JSON text."""
    connection = op.get_bind()
    samples = sa.table("samples", sa.column("id"), sa.column("metadata", sa.JSON))
    may_be_deep = sa.func.length(sa.cast(samples.c.metadata, sa.Text)) > 2 * MOST_METADATA_DEPTH
    for sample_id, metadata in connection.execute(samples.select().where(may_be_deep)).all():
        if (flat := _flattened(metadata, MOST_METADATA_DEPTH)) != metadata:
            connection.execute(samples.update().where(samples.c.id == sample_id).values(metadata=flat))


def _flattened(value: Any, levels: int) -> Any:
    if not isinstance(value, dict | list):
        return value
    if not levels:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, list):
        return [_flattened(item, levels - 1) for item in value]
    return {key: _flattened(item, levels - 1) for key, item in value.items()}
