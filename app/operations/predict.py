"""Answering images, and keeping them for review when asked."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from app.encoding.decoding.decode import Pixels
from app.encoding.encoder import Encoded
from app.errors import Conflict, Unavailable
from app.learning.matching.support import Answer
from app.operations.samples import delete_samples
from app.operations.submissions import Submission
from app.operations.teach import Intake, Taught
from app.operations.text import clean_label
from app.service import Service
from app.serving.served import Served
from app.store.activation import refuse_loss
from app.store.queries import get_classifier, get_version
from app.store.tables import Row, new_id, samples

NEIGHBOR_COUNT = 5
BRIGHTNESS_STEP = 4  # pixels; a sixteenth of them give the mean as well as all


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
    like_taught: bool
    id: str | None = None  # unless it is not recorded
    sample_id: str | None = None  # if it was captured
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
    version: int | None = None,
    record: bool = True,
) -> Predictions:
    """Without `record`, the predictions are neither logged nor captured by rule."""
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
        asked = None if version is None else get_version(connection, classifier, version)
        if asked and version != classifier.active_version:
            refuse_loss(connection, classifier, asked)
    if capture and not classifier.keep_images:
        raise Conflict(f"Classifier {name!r} keeps no images, so it cannot capture. Leave out `capture`.")
    names = among and [clean_label(label, service.settings.max_label_characters) for label in among]
    served = service.registry.get_version(classifier, asked) if asked else service.registry.get(classifier)
    uploads, brightness = [submission.upload for submission in submissions], dict[int, float]()

    def note_brightness(row: int, pixels: Pixels) -> None:
        brightness[row] = round(float(pixels[::BRIGHTNESS_STEP, ::BRIGHTNESS_STEP].mean()) / 255, 4)

    encoded = served.encode(uploads, with_patches=explain or served.inspects(classifier), look=note_brightness)
    found = served.answer(
        classifier, encoded, among=names or None, top_k=top_k, neighbor_count=NEIGHBOR_COUNT, explain=explain
    )
    details = _details_of_neighbors(service, found.answers) if neighbor_details else {}
    predictions = [as_prediction(classifier, answer, found.labels, details) for answer in found.answers]

    is_trial, captures = version not in (None, classifier.active_version), dict[int, Taught]()
    if capture:
        captures = _capture(service, classifier, served, submissions, encoded, list(range(len(submissions))))
    elif record and not is_trial and (bar := classifier.settings.get("capture_below")) is not None:
        unsure = [row for row, answer in enumerate(predictions) if answer.label is None or answer.confidence < bar]
        with suppress(Unavailable):  # the client did not ask for it, so a full disk must not cost it its answer
            captures = _capture(service, classifier, served, submissions, encoded, unsure) if unsure else {}

    logged = []
    for row, answer in enumerate(found.answers):
        kept = captures.get(row)
        predictions[row] = replace(
            predictions[row], id=new_id() if record else None, sample_id=kept.id if kept else None
        )
        shared = {"version": served.version.number, "is_trial": is_trial, "template_count": found.template_count}
        logged.append(shared | _log_entry(predictions[row], answer, brightness[row]))
    if record:
        service.recorder.note_predictions(classifier.id, logged)
    return Predictions(served.version.number, predictions, served.version.crop)


def _log_entry(prediction: Prediction, answer: Answer, brightness: float) -> dict[str, Any]:
    return {
        "id": prediction.id,
        "label_id": answer.candidates[0][0],
        "is_unknown": prediction.label is None,
        "confidence": prediction.confidence,
        "novelty": prediction.novelty,
        "distance": round(answer.distance, 6),
        "brightness": brightness,
        "sample_id": prediction.sample_id,
    }


def _capture(
    service: Service,
    classifier: Row,
    served: Served,
    submissions: Sequence[Submission],
    encoded: Encoded,
    rows: list[int],
) -> dict[int, Taught]:
    """Keep these rows' images as samples without a label."""
    kept = [replace(submissions[row], label=None, split=None) for row in rows]
    intake = Intake(service, classifier.id, served.version.id, kept)
    stored = intake.store("skip", encoded.rows(rows).rows, captured=True)
    _evict_captures(service, classifier)
    return dict(zip(rows, stored, strict=True))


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
    return Prediction(
        label, candidates[0].confidence, novelty, candidates, neighbors, answer.like_taught, heatmap=heatmap
    )


def _evict_captures(service: Service, classifier: Row) -> None:
    """Delete the oldest captures past the cap. One that was ever labelled stays."""
    waiting = sa.select(samples.c.id).where(
        samples.c.classifier_id == classifier.id, samples.c.captured, ~samples.c.corrected, samples.c.label_id.is_(None)
    )
    excess = waiting.order_by(samples.c.id.desc()).offset(service.settings.max_captures).correlate(None)
    with service.store.write() as connection:
        delete_samples(connection, classifier, samples.c.id.in_(excess))
    service.store.purge()
