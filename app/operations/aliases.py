"""Keeping every external id and metadata that an image was sent with, so that a deletion by any of them finds it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from app.store.queries import insert_new
from app.store.tables import aliases, samples

FIELDS = ("external_id", "metadata")


def describe_again(connection: sa.Connection, sample_id: str, sent: Mapping[str, Any], *, replace: bool) -> None:
    """Take the FIELDS that came with a stored image. Where they differ from the sample's own, they become an alias.

    With `replace` it is the other way round: they become the sample's own, and the former ones an alias.
    """
    if not (given := {field: sent[field] for field in FIELDS if sent[field] is not None}):
        return
    this_sample = samples.c.id == sample_id
    stored = connection.execute(sa.select(*(samples.c[field] for field in FIELDS)).where(this_sample)).one()._asdict()
    differing = [field for field, value in given.items() if _as_text(stored[field]) != _as_text(value)]
    clashes = any(stored[field] is not None for field in differing)
    if clashes:
        alias = stored if replace else {field: sent[field] for field in FIELDS}
        digest = hashlib.sha256(_as_text(alias).encode()).hexdigest()
        connection.execute(insert_new(connection, aliases).values(sample_id=sample_id, digest=digest, **alias))
    if differing and (replace or not clashes):
        connection.execute(samples.update().where(this_sample).values(given))


def _as_text(value: object) -> str:
    """Compared as Python values, true would equal 1."""
    return json.dumps(value, sort_keys=True)
