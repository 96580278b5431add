"""Reports are stored with label ids, so that a name is kept in one place, where it can be changed or deleted."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from app.store.tables import Row, labels, nights

DELETED_LABEL = "(deleted)"
MENTION = re.compile(r"<label ([0-9a-f]+)>")


def mention(label_id: str) -> str:
    """Return what stands for a label's name in a stored `reason`."""
    return f"<label {label_id}>"


def label_names(connection: sa.Connection, classifier_id: str) -> Mapping[str, str]:
    """Return today's name for any label id, even a deleted one."""
    query = sa.select(labels.c.id, labels.c.name).where(labels.c.classifier_id == classifier_id)
    return defaultdict(lambda: DELETED_LABEL, {label.id: label.name for label in connection.execute(query)})


def spell_out(reason: str, names: Mapping[str, str]) -> str:
    return MENTION.sub(lambda match: names[match[1]], reason)


def with_label_names(connection: sa.Connection, classifier_id: str, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Return the fields of nights or versions, with today's names in each `report` and `reason`."""
    found = [row._asdict() for row in rows]
    if not any(fields["reason"] for fields in found):  # an open night, which clients poll
        return found
    names = label_names(connection, classifier_id)
    for fields in found:
        fields["reason"] = fields["reason"] and spell_out(fields["reason"], names)
        gate = (fields["report"] or {}).get("gate") or {}
        for entry in (*gate.get("labels", []), *gate.get("confusions", []), *gate.get("mistakes", [])):
            entry |= {field: names[entry[field]] for field in ("label", "answered") if field in entry}
    return found


def drop_mistakes(connection: sa.Connection, classifier_id: str) -> None:
    """They are the only part of a report that names samples."""
    query = sa.select(nights.c.id, nights.c.report).where(nights.c.classifier_id == classifier_id)
    for night in connection.execute(query).all():
        if ((night.report or {}).get("gate") or {}).pop("mistakes", None):
            connection.execute(nights.update().where(nights.c.id == night.id).values(report=night.report))
