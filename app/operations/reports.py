"""Reports are stored with label ids, so that a name is kept in one place, where it can be changed or deleted."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.store.tables import Row, labels

DELETED_LABEL = "(deleted)"


def with_label_names(connection: sa.Connection, classifier_id: str, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Return the fields of nights or versions, with today's names in each `report`."""
    gates = [row.report["gate"] for row in rows if row.report and row.report["gate"]]
    if gates:
        query = sa.select(labels.c.id, labels.c.name).where(labels.c.classifier_id == classifier_id)
        names = {label.id: label.name for label in connection.execute(query)}
        for entry in (entry for gate in gates for part in ("labels", "confusions") for entry in gate.get(part, [])):
            entry |= {
                field: names.get(entry[field], DELETED_LABEL) for field in ("label", "answered") if field in entry
            }
    return [row._asdict() for row in rows]
