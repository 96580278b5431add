"""Being told, by a prediction's id, what its image really showed."""

import difflib
import re
import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from app.errors import BadInput, NotFound, Unavailable
from app.operations.samples import relabel
from app.service import Service
from app.serving.recorder import WRITE_SECONDS
from app.store.prediction_log import add_to_tallies, hour_of
from app.store.queries import drop_empty_labels, get_classifier, reread_classifier
from app.store.tables import Row, first_id_at, labels, now, predictions, samples, time_of

ID = re.compile(r"[0-9a-f]{24}")
YOUNG = timedelta(seconds=30)  # another server may not have written so young a prediction yet, or its clock may differ
WAIT_SECONDS = 6 * WRITE_SECONDS  # for another server to log a prediction, even if it is busy and writes late
POLL_SECONDS = 0.05  # a tenth of the time between two writes of the log


@dataclass(frozen=True)
class Feedback:
    id: str
    label: str
    was_right: bool  # the first candidate
    sample_id: str | None  # of the captured image, if that now has this label


def give_feedback(service: Service, name: str, prediction_id: str, label: str, *, create: bool) -> Feedback:
    """Later feedback on the same prediction replaces the earlier."""
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
    _await_logged(service, classifier, prediction_id)
    with service.store.write() as connection:
        classifier = reread_classifier(connection, classifier.id)
        if (prediction := _find(connection, classifier, prediction_id)) is None:
            raise _not_logged(service, classifier, prediction_id)
        label_id = _label_id(connection, classifier, label, create=create)
        is_right, capture = label_id == prediction.label_id, samples.c.id == prediction.sample_id
        # This key may not be allowed to relabel, so it only changes a label that this prediction's feedback gave.
        is_free = samples.c.label_id.is_(None) | sa.and_(
            prediction.gave_label, samples.c.label_id == prediction.true_label_id
        )
        gives_label = bool(connection.scalar(sa.select(samples.c.id).where(capture, is_free, ~samples.c.is_test)))
        if gives_label:
            relabel(connection, classifier, capture, label)
            drop_empty_labels(connection, classifier.id)
        told = {"true_label_id": label_id, "is_right": is_right, "gave_label": gives_label}
        connection.execute(predictions.update().where(*_which(classifier, prediction_id)).values(told))
        change = Counter(feedback=int(prediction.is_right is None), right=is_right - bool(prediction.is_right))
        add_to_tallies(connection, classifier.id, {(hour_of(time_of(prediction_id)), prediction.version): change})
        sample_id = connection.scalar(sa.select(samples.c.id).where(capture, samples.c.label_id == label_id))
    return Feedback(prediction_id, label, is_right, sample_id)


def _which(classifier: Row, prediction_id: str) -> tuple[sa.ColumnElement[bool], ...]:
    return predictions.c.classifier_id == classifier.id, predictions.c.id == prediction_id


def _find(connection: sa.Connection, classifier: Row, prediction_id: str) -> Row | None:
    return connection.execute(predictions.select().where(*_which(classifier, prediction_id))).first()


def _await_logged(service: Service, classifier: Row, prediction_id: str) -> None:
    if not ID.fullmatch(prediction_id):
        raise _not_logged(service, classifier, prediction_id)
    is_young = first_id_at(now() - YOUNG) < prediction_id < first_id_at(now() + YOUNG)
    service.recorder.write()
    deadline = time.monotonic() + WAIT_SECONDS
    while is_young:
        with service.store.read() as connection:
            if _find(connection, classifier, prediction_id):
                return
        if time.monotonic() > deadline:
            raise Unavailable(f"Prediction {prediction_id} is not in the log of {classifier.name!r} yet. Try again.")
        time.sleep(POLL_SECONDS)


def _not_logged(service: Service, classifier: Row, prediction_id: str) -> NotFound:
    settings = service.settings
    return NotFound(
        f"The log of {classifier.name!r} has no prediction {prediction_id[:80]!r}. It keeps "
        f"{settings.log_days:g} days, and {settings.max_logged_predictions:,} predictions at most. "
        "To correct an older one, teach its image."
    )


def _label_id(connection: sa.Connection, classifier: Row, name: str, *, create: bool) -> str:
    of_classifier = labels.c.classifier_id == classifier.id
    if label_id := connection.scalar(sa.select(labels.c.id).where(of_classifier, labels.c.name == name)):
        return label_id
    if create:
        added = labels.insert().values(classifier_id=classifier.id, name=name, is_expected=True)
        return connection.execute(added.returning(labels.c.id)).scalar_one()
    alike = difflib.get_close_matches(
        name, connection.scalars(sa.select(labels.c.name).where(of_classifier)).all(), n=1
    )
    hint = f" Did you mean {alike[0]!r}?" if alike else ""
    raise BadInput(f'There is no label {name!r}, and nothing was done.{hint} To make it, add "create": true.')
