"""The review queue: samples without a label, most useful first."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
import torch

from app.encoding.encoder import Encoded, unpack
from app.encoding.stored import encode_stored, read_uploads
from app.errors import BadInput
from app.learning.evidence.review import most_useful
from app.operations.predict import Candidate, Prediction, as_prediction
from app.service import Service
from app.serving.served import Served
from app.store.queries import Paging, get_classifier, has_template, template_under
from app.store.tables import Row, samples, templates

MOST_RANKED = 5000  # the newest that wait. Each is answered when the queue is ranked, so this bounds the wait.
MOST_ENCODED = 256  # by one request, after a swap has left the queue without templates
CANDIDATE_COUNT = 3


@dataclass(frozen=True)
class Waiting:
    sample_id: str
    suggested_label: str | None
    novelty: float
    candidates: list[Candidate]
    external_id: str | None
    metadata: dict[str, Any] | None
    created_at: datetime


@dataclass(frozen=True)
class Queue:
    items: list[Waiting]
    next: str | None
    waiting: int
    ranked: int


def review_queue(service: Service, name: str, paging: Paging) -> Queue:
    """The cursor is a position. Labelling changes the order, so a reviewer reads the first page again."""
    cursor = paging.cursor or "0"
    if not (cursor.isdecimal() and len(cursor) < 10):
        raise BadInput("`cursor` is not one that the review queue gave. Leave it out to start again.")
    store, start = service.store, int(cursor)
    with store.read() as connection:
        classifier = get_classifier(connection, name)
    served = service.registry.get(classifier)
    waiting = samples.c.classifier_id == classifier.id, samples.c.label_id.is_(None), samples.c.has_image
    newest = sa.select(samples.c.id).where(*waiting).order_by(samples.c.id.desc()).limit(MOST_RANKED).correlate(None)
    with store.read() as connection:
        lacking = sa.select(samples.c.id).where(samples.c.id.in_(newest), ~has_template(served.version.id))
        missing = connection.scalars(lacking.order_by(samples.c.id.desc()).limit(MOST_ENCODED)).all()
    encode_stored(store, served.version, served.encoder, missing)
    with store.read() as connection:
        count = connection.execute(sa.select(sa.func.count()).where(*waiting)).scalar_one()
        query = sa.select(samples, templates.c.data).join(templates, template_under(served.version.id))
        rows = connection.execute(query.where(samples.c.id.in_(newest)).order_by(samples.c.id)).all()
    if not rows:
        return Queue([], None, count, 0)

    stored, taught = unpack([row.data for row in rows]), served.taught(classifier)
    mu, predictions = stored[:, 0], []
    for part in stored.split(256) if taught.members else ():  # in parts, so that predictions get their turn
        found = served.answer(
            classifier, Encoded(part, torch.empty(0)), among=None, top_k=CANDIDATE_COUNT, neighbor_count=0
        )
        predictions += [as_prediction(classifier, answer, found.labels, {}) for answer in found.answers]
    margins = [
        p.confidence - p.candidates[1].confidence if len(p.candidates) > 1 else 1 - p.novelty for p in predictions
    ]
    end = start + paging.limit
    order = most_useful(taught.adapter.queries(mu).directions, torch.tensor(margins or [0.0] * len(rows)), end)
    inspected, items = _inspect(service, served, classifier, [rows[index].id for index in order[start:]]), []
    for index in order[start:]:
        row = rows[index]
        p = inspected.get(row.id, predictions[index]) if predictions else None
        opinion = (p.label, p.novelty, p.candidates) if p else (None, 1.0, [])
        items.append(Waiting(row.id, *opinion, row.external_id, row.metadata, row.created_at))
    return Queue(items, str(end) if end < len(rows) else None, count, len(rows))


def _inspect(service: Service, served: Served, classifier: Row, sample_ids: list[str]) -> dict[str, Prediction]:
    """A template does not show a small defect, so look at the images again before suggesting that any is good."""
    predictions = {}
    for uploads in read_uploads(service.store, classifier.id, sample_ids if served.inspects(classifier) else []):
        encoded = served.encode(list(uploads.values()), with_patches=True)
        found = served.answer(classifier, encoded, among=None, top_k=CANDIDATE_COUNT, neighbor_count=0)
        for sample_id, answer in zip(uploads, found.answers, strict=True):
            predictions[sample_id] = as_prediction(classifier, answer, found.labels, {})
    return predictions
