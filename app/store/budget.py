"""Bringing samples back into the search after the budget of templates has left them out."""

from collections.abc import Mapping

import sqlalchemy as sa

from app.store.queries import has_template, is_searched, next_change
from app.store.tables import Row, labels, samples

REFILLED = 200  # samples for a label that has none in the search: the smallest budget that can be set


def refill(connection: sa.Connection, version: Row, counts: Mapping[str, int]) -> None:
    """Let the newest left-out samples of each label id count, up to its count, by making them the day's."""
    for label_id, count in counts.items():
        is_usable = samples.c.has_image | has_template(version.id)
        spare = sa.select(samples.c.id).where(
            samples.c.label_id == label_id, ~samples.c.is_test, ~is_searched(version), is_usable
        )
        chosen = spare.order_by(samples.c.id.desc()).limit(count).correlate(None)
        if connection.scalar(chosen.limit(1)):
            change = next_change(connection, version.classifier_id)
            connection.execute(samples.update().where(samples.c.id.in_(chosen)).values(change=change))


def refill_unsearched_labels(connection: sa.Connection, version: Row) -> None:
    """The samples that a version chose for a label may all have gone while another version was active."""
    has_searched = sa.exists().where(samples.c.label_id == labels.c.id, ~samples.c.is_test, is_searched(version))
    query = sa.select(labels.c.id).where(labels.c.classifier_id == version.classifier_id, ~has_searched)
    refill(connection, version, dict.fromkeys(connection.scalars(query), REFILLED))
