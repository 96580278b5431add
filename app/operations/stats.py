"""What a classifier has answered, and how it was told that it did."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from app.errors import BadInput
from app.service import Service
from app.store.prediction_log import read_sums
from app.store.queries import Page, Paging, get_classifier, read_page
from app.store.reports import label_names
from app.store.tables import Row, drifts, predictions, time_of
from nightschool.rates import Rate


@dataclass(frozen=True, kw_only=True)
class Figures:
    predictions: int
    unknown: int
    feedback: int
    accuracy: float | None  # of the first candidate, where there is feedback
    interval: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class DayFigures(Figures):
    day: date  # in UTC


@dataclass(frozen=True, kw_only=True)
class VersionFigures(Figures):
    version: int


@dataclass(frozen=True)
class Drift:
    detected: bool
    since: datetime | None
    scores: dict[str, float] | None  # by sign; none until the active version has answered enough


@dataclass(frozen=True, kw_only=True)
class Stats(Figures):
    drift: Drift  # as it is now, whatever time was asked for
    by_day: list[DayFigures]
    by_version: list[VersionFigures]


@dataclass(frozen=True, kw_only=True)
class Logged:
    id: str
    created_at: datetime
    version: int
    label: str | None
    first_candidate: str
    confidence: float
    novelty: float
    sample_id: str | None
    feedback: str | None


def stats(service: Service, name: str, after: datetime | None, before: datetime | None) -> Stats:
    if after and before and before < after:
        raise BadInput("`before` is earlier than `after`, so no time lies between them.")
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
        sums, drift = read_sums(connection, classifier.id, after, before), read_drift(connection, classifier)
    days, versions = defaultdict[date, Counter[str]](Counter), defaultdict[int, Counter[str]](Counter)
    for (hour, version), counts in sums.items():
        days[hour.date()].update(counts)
        versions[version].update(counts)
    return Stats(
        **_figures(sum(versions.values(), Counter[str]())),
        drift=drift,
        by_day=[DayFigures(day=day, **_figures(days[day])) for day in sorted(days)],
        by_version=[VersionFigures(version=number, **_figures(versions[number])) for number in sorted(versions)],
    )


def _figures(counts: Counter[str]) -> dict[str, Any]:
    rate = Rate(counts["right"] / max(1, counts["feedback"]), counts["feedback"])
    counted = {name: counts[name] for name in ("predictions", "unknown", "feedback")}
    return counted | {"accuracy": round(rate.share, 4) if rate.worth else None, "interval": rate.interval()}


def read_drift(connection: sa.Connection, classifier: Row) -> Drift:
    of_active_version = drifts.c.classifier_id == classifier.id, drifts.c.version == classifier.active_version
    if (found := connection.execute(drifts.select().where(*of_active_version)).first()) is None:
        return Drift(False, None, None)
    return Drift(found.since is not None, found.since, found.scores)


def list_predictions(service: Service, name: str, paging: Paging) -> Page[Logged]:
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
        query = predictions.select().where(predictions.c.classifier_id == classifier.id)
        page, names = read_page(connection, query, paging, newest_first=True), label_names(connection, classifier.id)
    return page.map(
        lambda row: Logged(
            id=row.id,
            created_at=time_of(row.id),
            version=row.version,
            label=None if row.is_unknown else names[row.label_id],
            first_candidate=names[row.label_id],
            confidence=round(row.confidence, 6),
            novelty=round(row.novelty, 6),
            sample_id=row.sample_id,
            feedback=row.true_label_id and names[row.true_label_id],
        )
    )
