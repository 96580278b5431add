"""Deleting samples from the weights too."""

from dataclasses import dataclass

import sqlalchemy as sa

from app.errors import Conflict
from app.operations.nights import NightRequest, count_erased, open_night, queue_night
from app.operations.samples import Filter, delete_samples
from app.service import Service
from app.store.endings import delete_versions, end_nights
from app.store.queries import active_version, get_classifier, scrub_later
from app.store.reports import drop_mistakes
from app.store.tables import NightState, Row, nights, now, predictions, samples, versions


@dataclass(frozen=True)
class Forgetting:
    count: int
    night_id: str | None  # none if no sample matched, and no earlier forgetting is under way


def forget_matching(service: Service, name: str, which: Filter) -> Forgetting:
    """Every version that a night made counts as having learnt from them: an image may have been taught before.

    All but the active one go at once. That one is marked, and goes when any other is activated. Until then every night
    is a rebuild, so a night that fails only delays it.
    """
    service.recorder.write()
    with service.store.write() as connection:
        classifier = get_classifier(connection, name)
        active, matching = active_version(connection, classifier), which.required(connection, classifier)
        forgotten = sa.select(samples.c.id).where(samples.c.classifier_id == classifier.id, matching)
        logged = predictions.c.classifier_id == classifier.id, predictions.c.sample_id.in_(forgotten)
        connection.execute(predictions.delete().where(*logged))
        if not (count := delete_samples(connection, classifier, matching)):
            night = open_night(connection, classifier.id) if active.must_forget else None
            return Forgetting(0, night.id if night else None)
        if active.night_id and (erased := count_erased(connection, classifier)):
            raise Conflict(
                f"Nothing was deleted. Forgetting takes a rebuild, which would lose {erased} other samples of {name!r} "
                "whose images were erased. Delete those too, or teach a new classifier."
            )
        drop_mistakes(connection, classifier.id)
        scrub_later(connection, nights)
        night_id = _replace_versions(connection, classifier, active)
    service.store.purge()
    service.store.trim_cache()
    return Forgetting(count, night_id)


def _replace_versions(connection: sa.Connection, classifier: Row, active: Row) -> str:
    """Return the night at whose end it is done. A change of backbone or crop that was on its way is carried on."""
    night = open_night(connection, classifier.id)
    pending = NightRequest.model_validate(night.request if night else {})
    reason = "Samples that it was learning from are to be forgotten."
    end_nights(connection, nights.c.classifier_id == classifier.id, NightState.CANCELLED, reason)
    delete_versions(connection, classifier.id, sa.and_(versions.c.night_id.is_not(None), versions.c.id != active.id))
    if active.night_id:
        connection.execute(versions.update().where(versions.c.id == active.id).values(must_forget=True))
    request = NightRequest(from_scratch=True, backbone=pending.backbone, crop=pending.crop)
    if active.night_id or pending.is_rebuild:
        return queue_night(connection, classifier, request).id
    ended = {"state": NightState.SKIPPED, "progress": 1.0, "finished_at": now()}
    ended["reason"] = "The samples are forgotten. The active version has learnt from none, so it needs no rebuild."
    added = nights.insert().values(classifier_id=classifier.id, method="auto", request=request.model_dump(), **ended)
    return connection.execute(added.returning(nights.c.id)).scalar_one()
