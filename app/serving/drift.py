"""Checking a classifier's latest logged answers for drift, and announcing when it begins."""

import logging

import numpy as np
import sqlalchemy as sa

from app.learning.evidence.drift import MOST_PAST, RECENT, Answered, drift_scores
from app.store.database import Store
from app.store.events import Event, announce
from app.store.queries import find_classifier_by_id
from app.store.tables import drifts, now, predictions

BEGINS_AT, ENDS_AT = 1.0, 0.5  # scores; apart, so that one that hovers near the first raises one alarm

log = logging.getLogger(__name__)


def check_drift(store: Store, classifier_id: str) -> None:
    """Only the latest version's answers are compared, since each version has its own idea of novelty."""
    columns = predictions.c["novelty", "confidence", "distance", "brightness", "label_id", "template_count", "version"]
    query = sa.select(*columns).where(predictions.c.classifier_id == classifier_id, ~predictions.c.is_trial)
    with store.read() as connection:
        newest = connection.execute(query.order_by(predictions.c.id.desc()).limit(RECENT + MOST_PAST)).all()
    if not newest:
        return
    version = newest[0].version
    *values, label_ids, template_counts, versions = map(np.array, zip(*reversed(newest), strict=True))
    novelty, confidence, distance, brightness = (column[versions == version] for column in values)
    labels = np.unique(label_ids[versions == version], return_inverse=True)[1]
    was_taught = bool(np.ptp(template_counts[versions == version]))
    answers = Answered(novelty, confidence, distance, brightness, labels)
    if (scores := drift_scores(answers, was_taught=was_taught)) is None:
        return
    with store.write() as connection:
        if (classifier := find_classifier_by_id(connection, classifier_id)) is None:
            return
        former = connection.execute(drifts.delete().where(drifts.c.classifier_id == classifier_id).returning(drifts))
        since = next((row.since for row in former.all() if row.version == version), None)
        if since is None and max(scores.values()) >= BEGINS_AT:
            since = now()
            announce(connection, classifier_id, Event.DRIFT_DETECTED, {"version": version, "scores": scores})
            log.warning("The answers of classifier %r have drifted: %s", classifier.name, scores)
        elif max(scores.values()) < ENDS_AT:
            since = None
        state = {"classifier_id": classifier_id, "version": version, "since": since, "scores": scores}
        connection.execute(drifts.insert().values(state))
