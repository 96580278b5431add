"""A classifier's history, and going back or forward in it."""

from typing import Any

import sqlalchemy as sa

from app.encoding.stored import encode_missing, refuse_missing_images
from app.errors import Conflict
from app.service import Service
from app.store.activation import refuse_loss, switch_to
from app.store.database import Store
from app.store.endings import delete_versions, end_nights
from app.store.events import announce_night
from app.store.queries import Page, Paging, get_classifier, get_version, read_page, reread_classifier
from app.store.reports import with_label_names
from app.store.tables import NightState, Row, nights, versions


def _with_reports(classifier: Row) -> sa.Select[*tuple[object, ...]]:
    active = (versions.c.number == classifier.active_version).label("active")
    return (
        sa.select(versions, active, nights.c.report, nights.c.reason)
        .select_from(versions.outerjoin(nights, nights.c.id == versions.c.night_id))
        .where(versions.c.classifier_id == classifier.id, versions.c.number.is_not(None))
    )


def list_versions(store: Store, name: str, paging: Paging) -> Page[dict[str, Any]]:
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        page = read_page(connection, _with_reports(classifier), paging, newest_first=True)
        return Page(with_label_names(connection, classifier.id, page.items), page.next)


def activate(
    service: Service, name: str, number: int, *, expected_active: int | None = None, may_cancel: bool = True
) -> dict[str, Any]:
    """Return once the version serves. It is loaded first, so one that cannot serve never becomes the active one."""
    store, registry = service.store, service.registry
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        version = get_version(connection, classifier, number)
        refuse_loss(connection, classifier, version)
    with registry.swap_lock(classifier.id):
        served = registry.prepare(classifier, version)
        if classifier.active_version != number:
            not_found = encode_missing(store, version, served.encoder, after_change=version.snapshot_change)
            refuse_missing_images(store, not_found)
        with store.write() as connection:
            classifier = reread_classifier(connection, classifier.id)
            if expected_active not in (None, classifier.active_version):
                raise Conflict(f"Nothing was done: version {classifier.active_version} has been put in use meanwhile.")
            running = sa.and_(nights.c.classifier_id == classifier.id, nights.c.state == NightState.RUNNING)
            if not may_cancel and (night_id := connection.scalar(sa.select(nights.c.id).where(running))):
                raise Conflict("Nothing was done: that would cancel the night that is running.", night_id=night_id)
            if classifier.active_version != number:
                switch_to(connection, classifier, get_version(connection, classifier, number))
            end_nights(connection, running, NightState.CANCELLED, f"Version {number} was activated meanwhile.")
            waiting = sa.and_(nights.c.id == version.night_id, nights.c.state == NightState.AWAITING_APPROVAL)
            if connection.execute(nights.update().where(waiting).values(state=NightState.PROMOTED)).rowcount:
                announce_night(connection, version.night_id)
            query = _with_reports(reread_classifier(connection, classifier.id)).where(versions.c.id == version.id)
            [activated] = with_label_names(connection, classifier.id, connection.execute(query).all())
        registry.install(served)
    store.purge()
    store.trim_cache()
    return activated


def delete_version(store: Store, name: str, number: int) -> None:
    with store.write() as connection:
        classifier = get_classifier(connection, name)
        version = get_version(connection, classifier, number)
        if number == classifier.active_version:
            raise Conflict(f"Version {number} of {name!r} is the active one. Activate another first.")
        declined = NightState.REJECTED, "It passed the gate, and was declined."
        delete_versions(connection, classifier.id, versions.c.id == version.id, if_waiting=declined)
    store.purge()
    store.trim_cache()
