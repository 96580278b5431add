"""Writing, summing and pruning the log of predictions."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from app.store.database import Store
from app.store.queries import insert_new, upsert
from app.store.tables import classifiers, first_id_at, now, predictions, tallies, time_of

HOUR = timedelta(hours=1)
PRUNED_AT_ONCE = 20_000  # a tenth of a second, for which other writers wait
SUMS = {  # the columns of `tallies`, as the log gives them
    "predictions": sa.func.count(),
    "unknown": sa.func.count().filter(predictions.c.is_unknown),
    "feedback": sa.func.count(predictions.c.is_right),
    "right": sa.func.count().filter(predictions.c.is_right),
}
Sums = dict[tuple[datetime, int], Counter[str]]  # by hour and version


def hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def append(connection: sa.Connection, classifier_id: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Rows that are there already are passed over, so a write whose confirmation was lost can be repeated."""
    adding = insert_new(connection, predictions).returning(*predictions.c["id", "version", "is_unknown"])
    sums: Sums = defaultdict(Counter)
    for row in connection.execute(adding, [{"classifier_id": classifier_id, **row} for row in rows]):
        sums[hour_of(time_of(row.id)), row.version].update(predictions=1, unknown=int(row.is_unknown))
    if sums:
        add_to_tallies(connection, classifier_id, sums)


def add_to_tallies(connection: sa.Connection, classifier_id: str, sums: Sums) -> None:
    insert = upsert(connection, tallies)
    added = {name: tallies.c[name] + insert.excluded[name] for name in SUMS}
    rows = [
        {"classifier_id": classifier_id, "hour": hour, "version": version} | {name: counts[name] for name in SUMS}
        for (hour, version), counts in sums.items()
    ]
    connection.execute(insert.on_conflict_do_update(index_elements=list(tallies.primary_key), set_=added), rows)


def read_sums(connection: sa.Connection, classifier_id: str, after: datetime | None, before: datetime | None) -> Sums:
    """Take whole hours from the tallies, and then take off what the log shows to lie outside the first and the last."""
    query = tallies.select().where(tallies.c.classifier_id == classifier_id).order_by(tallies.c.hour, tallies.c.version)
    if after:
        query = query.where(tallies.c.hour >= hour_of(after))
    if before:
        query = query.where(tallies.c.hour < before)
    sums = {
        (row.hour, row.version): Counter({name: row._mapping[name] for name in SUMS})
        for row in connection.execute(query)
    }
    hours, outside = {hour for hour, _ in sums}, []
    if after and hour_of(after) in hours:
        outside.append((hour_of(after), after))
    if before and hour_of(before) in hours:
        outside.append((before, hour_of(before) + HOUR))
    for start, end in outside:
        counted = sa.select(predictions.c.version, *(value.label(name) for name, value in SUMS.items())).where(
            predictions.c.classifier_id == classifier_id,
            predictions.c.id >= first_id_at(start),
            predictions.c.id < first_id_at(end),
        )
        for row in connection.execute(counted.group_by(predictions.c.version)):
            sums[hour_of(start), row.version].subtract({name: row._mapping[name] for name in SUMS})
    return {key: counts for key, counts in sums.items() if counts["predictions"] > 0}


def prune(store: Store, *, age: timedelta, most: int) -> None:
    """Keep of each classifier's predictions the `most` newest that are younger than `age`."""
    with store.read() as connection:
        classifier_ids = connection.scalars(sa.select(classifiers.c.id)).all()
    for classifier_id in classifier_ids:
        of_classifier = predictions.c.classifier_id == classifier_id
        ids = sa.select(predictions.c.id).where(of_classifier).correlate(None)
        with store.read() as connection:
            last_in_excess = connection.scalar(ids.order_by(predictions.c.id.desc()).offset(most).limit(1))
        old = ids.where(predictions.c.id <= max(last_in_excess or "", first_id_at(now() - age))).limit(PRUNED_AT_ONCE)
        count = PRUNED_AT_ONCE
        while count == PRUNED_AT_ONCE:
            with store.write() as connection:
                count = connection.execute(
                    predictions.delete().where(of_classifier, predictions.c.id.in_(old))
                ).rowcount
