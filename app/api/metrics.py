"""Prometheus metrics. Counters are this process's own. Nights and drift are read from the store when asked."""

from collections.abc import Iterator

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client import generate_latest as render
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from app.api.admission import Admission
from app.api.dependencies import unlimited
from app.errors import StoreUnavailable
from app.operations.predict import Predictions
from app.operations.stats import read_drift
from app.service import Service
from app.store.tables import OPEN_STATES, NightState, classifiers, nights, now

SECONDS = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

router = APIRouter(tags=["health"], dependencies=[Depends(unlimited)])


@router.get("/metrics", response_class=Response)
def get_metrics(request: Request) -> Response:
    return Response(render(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class Metrics:
    def __init__(self, service: Service, admission: Admission) -> None:
        self._service, self._admission, self.registry = service, admission, CollectorRegistry()
        self.request_seconds = Histogram(
            "nightschool_request_seconds",
            "Time to answer.",
            ["method", "route", "status"],
            buckets=SECONDS,
            registry=self.registry,
        )
        self._images, self._unknown = (
            Counter(f"nightschool_{name}", meaning, ["classifier"], registry=self.registry)
            for name, meaning in (("predictions", "Images answered."), ("unknown_predictions", "Those answered null."))
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count(self, classifier: str, found: Predictions) -> None:
        self._images.labels(classifier).inc(len(found.predictions))
        self._unknown.labels(classifier).inc(sum(prediction.label is None for prediction in found.predictions))

    def collect(self) -> Iterator[Metric]:
        waiting = GaugeMetricFamily("nightschool_open_requests", "Waiting or being answered.", labels=["kind"])
        refused = CounterMetricFamily("nightschool_refused_requests", "Refused for overload.", labels=["kind"])
        for kind, room in self._admission.rooms.items():
            waiting.add_metric([kind], room.requests.used)
            refused.add_metric([kind], room.refused)
        try:
            stored = self._stored()
        except StoreUnavailable:
            stored = []
        yield from (waiting, refused, *stored)
        yield GaugeMetricFamily("nightschool_database_up", "Whether the database answers.", value=bool(stored))

    def _stored(self) -> list[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"nightschool_{name}", meaning, labels=["classifier", *labels])

        active, serving = gauge("active_version", "In the store."), gauge("serving_version", "In this process.")
        counts = gauge("nights", "Nights so far, by state.", "state")
        outcome = gauge("last_night", "1 for the state in which the last night ended.", "state")
        age = gauge("last_night_age_seconds", "Since the last night ended.")
        waited = gauge("open_night_age_seconds", "Since the queued or running night was asked for.")
        drifting = gauge("drift", "1 while the answers differ from the classifier's past ones.")
        scores = gauge("drift_score", "How far; drift begins at 1.", "sign")
        by_state = sa.select(
            nights.c.classifier_id,
            nights.c.state,
            sa.func.count().label("total"),
            sa.func.max(sa.func.coalesce(nights.c.finished_at, nights.c.created_at)).label("at"),
        ).group_by(nights.c.classifier_id, nights.c.state)
        with self._service.store.read() as connection:
            rows = {row.id: row for row in connection.execute(classifiers.select())}
            states = connection.execute(by_state.order_by("at")).all()
            drifts = {row.name: read_drift(connection, row) for row in rows.values()}
        for name, drift in drifts.items():
            drifting.add_metric([name], drift.detected)
            for sign, score in (drift.scores or {}).items():
                scores.add_metric([name, sign], score)
        for row in rows.values():
            active.add_metric([row.name], row.active_version)
            serving.add_metric([row.name], self._service.registry.serving_version(row))
        last = {}
        for tally in states:
            name = rows[tally.classifier_id].name
            counts.add_metric([name, tally.state], tally.total)
            if tally.state in OPEN_STATES:
                waited.add_metric([name], (now() - tally.at).total_seconds())
            else:
                last[name] = tally
        for name, night in last.items():
            age.add_metric([name], (now() - night.at).total_seconds())
            for state in NightState:
                if state not in OPEN_STATES:
                    outcome.add_metric([name, state], state == night.state)
        return [active, serving, counts, outcome, age, waited, drifting, scores]
