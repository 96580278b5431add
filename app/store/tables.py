"""The tables. A change here needs a revision in `migrations/`."""

import secrets
import threading
import time
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

Row = sa.Row[*tuple[Any, ...]]


class NightState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PROMOTED = "promoted"
    REJECTED = "rejected"
    AWAITING_APPROVAL = "awaiting_approval"
    SKIPPED = "skipped"
    FAILED = "failed"
    CANCELLED = "cancelled"


OPEN_STATES = (NightState.QUEUED, NightState.RUNNING)

EPOCH, MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)

_id_lock = threading.Lock()
_last_tick = 0


def new_id() -> str:
    """Return an id that is never reused, and that sorts after every earlier one of this process."""
    global _last_tick
    with _id_lock:
        _last_tick = max(_last_tick + 1, time.time_ns() // 1000)
        return f"{_last_tick:014x}{secrets.token_hex(5)}"


def first_id_at(moment: datetime) -> str:
    """Return text that sorts before every id made from then on, and after every earlier one."""
    return f"{max(0, (moment - EPOCH) // MICROSECOND):014x}"


def time_of(id: str) -> datetime:
    return EPOCH + int(id[:14], 16) * MICROSECOND


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(sa.TypeDecorator[datetime]):
    """SQLite stores no time zone, so times go in as UTC and come out marked as such."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _id() -> sa.Column[str]:
    return sa.Column("id", sa.Text, primary_key=True, default=new_id)


def _owner(table: str, *, primary_key: bool = False) -> sa.Column[str]:
    target = sa.ForeignKey(f"{table}s.id", ondelete="CASCADE")
    return sa.Column(f"{table}_id", sa.Text, target, nullable=False, primary_key=primary_key)


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, default=0)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, default=False)


def _created_at() -> sa.Column[datetime]:
    return sa.Column("created_at", UtcTime, nullable=False, default=now)


classifiers = sa.Table(
    "classifiers",
    metadata,
    _id(),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("keep_images", sa.Boolean, nullable=False),
    sa.Column("settings", sa.JSON, nullable=False),
    _counter("active_version"),
    _counter("last_version"),
    _counter("activation"),  # counts swaps, so that a night can tell that the version it started from was replaced
    _counter("change"),  # counts changes to samples and labels
    _counter("last_rewrite"),  # the last change that no sample's own `change` shows: a deletion, rename or merge
    _created_at(),
)

labels = sa.Table(
    "labels",
    metadata,
    _id(),
    _owner("classifier"),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("strictness", sa.Float),  # none means the classifier's
    _flag("archived"),
    _flag("is_expected"),  # feedback made it, and it has not had a sample yet
    sa.UniqueConstraint("classifier_id", "name"),
)

samples = sa.Table(
    "samples",
    metadata,
    _id(),
    _owner("classifier"),
    sa.Column("label_id", sa.Text, sa.ForeignKey("labels.id", ondelete="CASCADE")),
    sa.Column("content_hash", sa.Text, nullable=False),
    sa.Column("media_type", sa.Text, nullable=False),
    sa.Column("has_image", sa.Boolean, nullable=False, default=True),
    sa.Column("captured", sa.Boolean, nullable=False),
    sa.Column("corrected", sa.Boolean, nullable=False, default=False),
    _flag("is_test"),  # then it has its label and its image, and is only ever asked
    sa.Column("external_id", sa.Text),
    sa.Column("metadata", sa.JSON(none_as_null=True)),
    _counter("change"),  # when it was added, or last changed its label or split
    sa.Column("group_number", sa.BigInteger),  # set with `held_out` by the first night that reads it, for life
    sa.Column("held_out", sa.Boolean),
    _created_at(),
    sa.Column("kept_label_id", sa.Text),  # while it has this label, which a reviewer confirmed, it is no suspect
    sa.UniqueConstraint("classifier_id", "content_hash"),
    sa.Index(None, "classifier_id", "id"),
    sa.Index(None, "classifier_id", "change"),
    sa.Index(None, "classifier_id", "external_id"),
    sa.Index(None, "label_id", "id"),
)

# A sample has one external id and one metadata. When its image is sent again with others, they are kept here.
aliases = sa.Table(
    "aliases",
    metadata,
    _owner("sample", primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),  # of the next two, so that a retry adds nothing
    sa.Column("external_id", sa.Text),
    sa.Column("metadata", sa.JSON(none_as_null=True)),
    sa.Index(None, "external_id"),
)

versions = sa.Table(
    "versions",
    metadata,
    _id(),
    _owner("classifier"),
    sa.Column("number", sa.BigInteger),  # none until its night ends, so an unfinished one can never serve
    sa.Column("backbone", sa.Text, nullable=False),
    sa.Column("folder", sa.Text, nullable=False),
    sa.Column("crop", sa.JSON(none_as_null=True)),  # here and not in the folder, which classifiers may share
    sa.Column(
        "decoding_rules", sa.Integer, nullable=False
    ),  # those of `app.encoding.decoding.decode` that it was made with
    sa.Column("copies_images", sa.Boolean, nullable=False),  # its templates are small pictures: unslept `pixels`
    sa.Column("manifest_sha256", sa.Text, nullable=False),
    # Samples changed after this are the day's, and are all searched. Of the others, the night chose.
    _counter("snapshot_change"),
    sa.Column("night_id", sa.Text),
    _flag("must_forget"),  # it may have learnt from forgotten samples, and only serves until a rebuild replaces it
    _created_at(),
    sa.Column("activated_at", UtcTime),
    sa.UniqueConstraint("classifier_id", "number"),
)

templates = sa.Table(
    "templates",
    metadata,
    _owner("sample", primary_key=True),
    _owner("version", primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),  # little-endian float16 [2, width]
    sa.Column("chosen", sa.Boolean, nullable=False),  # the version's night put it within the label's budget
    sa.Column("trained", sa.Boolean, nullable=False),  # the network learnt from it, even if it is held out now
    sa.Column("patches", sa.LargeBinary),  # only for a sample of the normal label: see `app.encoding.patches`
    sa.Index(None, "version_id"),
)

# What a version's night learnt from unlabelled images. It is a megabyte or two, so it is not a column of `versions`.
variations = sa.Table(
    "variations",
    metadata,
    _owner("version", primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),  # safetensors
)

_is_open = sa.text("state IN ('queued', 'running')")
nights = sa.Table(
    "nights",
    metadata,
    _id(),
    _owner("classifier"),
    sa.Column("state", sa.Text, nullable=False, default=NightState.QUEUED),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("request", sa.JSON, nullable=False),
    sa.Column("due_at", UtcTime),  # none when a user asked for the night
    _counter("attempt"),
    sa.Column("progress", sa.Float, nullable=False, default=0.0),
    sa.Column("snapshot_hash", sa.Text),
    sa.Column("version", sa.BigInteger),
    sa.Column("reason", sa.Text),
    sa.Column("report", sa.JSON(none_as_null=True)),
    _created_at(),
    sa.Column("started_at", UtcTime),
    sa.Column("finished_at", UtcTime),
    sa.UniqueConstraint("classifier_id", "due_at"),
    sa.Index("ix_nights_one_open", "classifier_id", unique=True, sqlite_where=_is_open, postgresql_where=_is_open),
    sa.Index(None, "state"),
)

schedules = sa.Table(
    "schedules",
    metadata,
    _owner("classifier", primary_key=True),
    sa.Column("cron", sa.Text, nullable=False),
    sa.Column("timezone", sa.Text, nullable=False),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("next_run", UtcTime, nullable=False),
)

keys = sa.Table(
    "keys",
    metadata,
    _id(),
    sa.Column("sha256", sa.Text, nullable=False, unique=True),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("classifiers", sa.JSON(none_as_null=True)),  # names; none means all
    sa.Column("neighbor_details", sa.Boolean, nullable=False),  # it sees neighbours' external ids and metadata
    sa.Column("name", sa.Text),
    _created_at(),
    sa.Column("last_used_at", UtcTime),
)

# The log. Labels and samples are named without foreign keys, whose indexes would make it twice as large and slow.
predictions = sa.Table(
    "predictions",
    metadata,
    _owner("classifier", primary_key=True),
    _id(),  # which tells its time
    sa.Column("version", sa.Integer, nullable=False),
    _flag("is_trial"),  # another version than the active one was asked
    sa.Column("label_id", sa.Text, nullable=False),  # of the first candidate
    _flag("is_unknown"),
    sa.Column("confidence", sa.REAL, nullable=False),
    sa.Column("novelty", sa.REAL, nullable=False),
    sa.Column("distance", sa.REAL, nullable=False),  # to the nearest template, over that at which it is unknown
    sa.Column("brightness", sa.REAL, nullable=False),  # the image's mean, from 0 to 1
    sa.Column("template_count", sa.Integer, nullable=False),
    sa.Column("sample_id", sa.Text),  # of its capture, if that had no label
    sa.Column("true_label_id", sa.Text),  # this and the next two come with feedback
    sa.Column("is_right", sa.Boolean),
    _flag("gave_label"),  # to its capture
    sqlite_with_rowid=False,
)

# The log's sums, which outlast it.
tallies = sa.Table(
    "tallies",
    metadata,
    _owner("classifier", primary_key=True),
    sa.Column("hour", UtcTime, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    *(_counter(name) for name in ("predictions", "unknown", "feedback", "right")),
)

# The latest comparison of a classifier's answers with its past ones.
drifts = sa.Table(
    "drifts",
    metadata,
    _owner("classifier", primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("since", UtcTime),  # none while it is steady
    sa.Column("scores", sa.JSON, nullable=False),  # by sign
)

webhooks = sa.Table(
    "webhooks",
    metadata,
    _id(),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("secret", sa.Text, nullable=False),  # as it is, since it signs
    sa.Column("events", sa.JSON(none_as_null=True)),  # none means all
    sa.Column("classifiers", sa.JSON(none_as_null=True)),  # names; none means all
    _created_at(),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    _id(),
    _owner("webhook"),
    sa.Column("classifier_id", sa.Text, sa.ForeignKey("classifiers.id", ondelete="CASCADE")),  # none for a trial
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("data", sa.JSON, nullable=False),  # without the names of its classifier and labels
    _counter("attempts"),
    sa.Column("due_at", UtcTime),  # none once it has arrived, or was given up
    _flag("has_arrived"),
    sa.Column("outcome", sa.Text),  # of the last attempt
    _created_at(),
    sa.Index(None, "webhook_id", "id"),
    sa.Index(None, "due_at"),
)

# One row, which the files repeat.
identity = sa.Table("identity", metadata, sa.Column("id", sa.Text, primary_key=True))

# The tables from which users' text was deleted since SQLite's file was last scrubbed of it.
unscrubbed = sa.Table("unscrubbed", metadata, sa.Column("table_name", sa.Text, primary_key=True))

# Keys of files that no row needs any more. They are listed in the transaction that frees them, and deleted after it.
discarded = sa.Table("discarded", metadata, sa.Column("key", sa.Text, primary_key=True))
