"""Test samples, archived labels, forgetting, the log of predictions, drift, webhooks, and keys' names."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table, name in (
        ("labels", "archived"),
        ("labels", "is_expected"),
        ("samples", "is_test"),
        ("versions", "must_forget"),
    ):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("keys", sa.Column("name", sa.Text))
    op.add_column("keys", sa.Column("last_used_at", sa.DateTime))
    _add_log()
    _add_webhooks()


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _belongs(table: str, owner: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([f"{owner}_id"], [f"{owner}s.id"], name=f"fk_{table}_{owner}_id", ondelete="CASCADE")


def _add_log() -> None:
    op.create_table(
        "predictions",
        *_required(sa.Text, "classifier_id", "id", "label_id"),
        *_required(sa.Integer, "version", "template_count"),
        *_required(sa.Boolean, "is_trial", "is_unknown", "gave_label"),
        *_required(sa.REAL, "confidence", "novelty", "distance", "brightness"),
        sa.Column("sample_id", sa.Text),
        sa.Column("true_label_id", sa.Text),
        sa.Column("is_right", sa.Boolean),
        sa.PrimaryKeyConstraint("classifier_id", "id", name="pk_predictions"),
        _belongs("predictions", "classifier"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tallies",
        *_required(sa.Text, "classifier_id"),
        *_required(sa.DateTime, "hour"),
        *_required(sa.Integer, "version"),
        *_required(sa.BigInteger, "predictions", "unknown", "feedback", "right"),
        sa.PrimaryKeyConstraint("classifier_id", "hour", "version", name="pk_tallies"),
        _belongs("tallies", "classifier"),
    )
    op.create_table(
        "drifts",
        *_required(sa.Text, "classifier_id"),
        *_required(sa.Integer, "version"),
        sa.Column("since", sa.DateTime),
        *_required(sa.JSON, "scores"),
        sa.PrimaryKeyConstraint("classifier_id", name="pk_drifts"),
        _belongs("drifts", "classifier"),
    )


def _add_webhooks() -> None:
    op.create_table(
        "webhooks",
        *_required(sa.Text, "id", "url", "secret"),
        sa.Column("events", sa.JSON(none_as_null=True)),
        sa.Column("classifiers", sa.JSON(none_as_null=True)),
        *_required(sa.DateTime, "created_at"),
        sa.PrimaryKeyConstraint("id", name="pk_webhooks"),
    )
    op.create_table(
        "deliveries",
        *_required(sa.Text, "id", "webhook_id", "type"),
        sa.Column("classifier_id", sa.Text),
        *_required(sa.JSON, "data"),
        *_required(sa.BigInteger, "attempts"),
        sa.Column("due_at", sa.DateTime),
        *_required(sa.Boolean, "has_arrived"),
        sa.Column("outcome", sa.Text),
        *_required(sa.DateTime, "created_at"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        _belongs("deliveries", "webhook"),
        _belongs("deliveries", "classifier"),
    )
    op.create_index("ix_deliveries_webhook_id_id", "deliveries", ["webhook_id", "id"])
    op.create_index("ix_deliveries_due_at", "deliveries", ["due_at"])
