"""Answering images, and keeping them for review when asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from app.errors import Conflict
from app.learning.matching.support import Answer
from app.operations.samples import delete_samples
from app.operations.submissions import Submission
from app.operations.teach import Intake
from app.operations.text import clean_label
from app.service import Service
from app.store.queries import get_classifier
from app.store.tables import Row, samples

NEIGHBOR_COUNT = 5


@dataclass(frozen=True)
class Candidate:
    label: str
    confidence: float


@dataclass(frozen=True)
class Neighbor:
    sample_id: str
    label: str
    similarity: float
    external_id: str | None = None
    metadata: dict[str, Any] | None = None


@dataclass(frozen=True)
class Prediction:
    label: str | None
    confidence: float
    novelty: float
    candidates: list[Candidate]
    neighbors: list[Neighbor]
    sample_id: str | None
    heatmap: list[list[float]] | None = None  # with `explain`


@dataclass(frozen=True)
class Predictions:
    version: int
    predictions: list[Prediction]
    crop: list[float] | None  # the region of each image that the version looked at, and that a heat map covers


def predict(
    service: Service,
    name: str,
    submissions: Sequence[Submission],
    *,
    top_k: int,
    among: list[str] | None,
    capture: bool,
    neighbor_details: bool,
    explain: bool = False,
) -> Predictions:
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
    if capture and not classifier.keep_images:
        raise Conflict(f"Classifier {name!r} keeps no images, so it cannot capture. Leave out `capture`.")
    names = among and [clean_label(label, service.settings.max_label_characters) for label in among]
    served = service.registry.get(classifier)
    uploads = [submission.upload for submission in submissions]
    encoded = served.encode(uploads, with_patches=explain or served.inspects(classifier))
    found = served.answer(
        classifier, encoded, among=names or None, top_k=top_k, neighbor_count=NEIGHBOR_COUNT, explain=explain
    )

    sample_ids: Sequence[str | None] = [None] * len(submissions)
    if capture:
        intake = Intake(service, classifier.id, served.version.id, [replace(s, label=None) for s in submissions])
        sample_ids = [taught.id for taught in intake.store("skip", encoded.rows, captured=True)]
        _evict_captures(service, classifier)

    details = _details_of_neighbors(service, found.answers) if neighbor_details else {}
    pairs = zip(found.answers, sample_ids, strict=True)
    predictions = [as_prediction(classifier, answer, found.labels, details, sample_id) for answer, sample_id in pairs]
    return Predictions(served.version.number, predictions, served.version.crop)


def _details_of_neighbors(service: Service, answers: Sequence[Answer]) -> dict[str, tuple[Any, Any]]:
    near = {member.sample_id for answer in answers for member, _ in answer.neighbors}
    with service.store.read() as connection:
        query = sa.select(samples.c.id, samples.c.external_id, samples.c.metadata).where(samples.c.id.in_(near))
        return {row.id: (row.external_id, row.metadata) for row in connection.execute(query)}


def most_novelty(classifier: Row, label: Row) -> float:
    """Return the novelty above which an image is not given this label."""
    return 1 - (classifier.settings["strictness"] if label.strictness is None else label.strictness)


def as_prediction(
    classifier: Row,
    answer: Answer,
    labels: Mapping[str, Row],
    details: Mapping[str, tuple[Any, Any]],
    sample_id: str | None,
) -> Prediction:
    """`details` holds the neighbours' external ids and metadata."""
    candidates = [Candidate(labels[id].name, round(share, 6)) for id, share in answer.candidates]
    neighbors = [
        Neighbor(m.sample_id, labels[m.label_id].name, round(value, 6), *details.get(m.sample_id, ()))
        for m, value in answer.neighbors
    ]
    best, novelty = labels[answer.candidates[0][0]], round(answer.novelty, 6)
    label = best.name if novelty <= most_novelty(classifier, best) else None
    heatmap = None
    if answer.heat is not None:
        heatmap = answer.heat.double().round(decimals=4).view(math.isqrt(len(answer.heat)), -1).tolist()
    return Prediction(label, candidates[0].confidence, novelty, candidates, neighbors, sample_id, heatmap)


def _evict_captures(service: Service, classifier: Row) -> None:
    """Delete the oldest captures past the cap. One that was ever labelled stays."""
    waiting = sa.select(samples.c.id).where(
        samples.c.classifier_id == classifier.id, samples.c.captured, ~samples.c.corrected, samples.c.label_id.is_(None)
    )
    excess = waiting.order_by(samples.c.id.desc()).offset(service.settings.max_captures).correlate(None)
    with service.store.write() as connection:
        delete_samples(connection, classifier, samples.c.id.in_(excess))
    service.store.purge()
