"""Ending nights and deleting versions, as the server and the worker both do."""

import sqlalchemy as sa

from app.store.blobs import version_key
from app.store.events import announce_night
from app.store.queries import discard
from app.store.tables import OPEN_STATES, NightState, nights, now, versions


def end_nights(connection: sa.Connection, which: sa.ColumnElement[bool], state: NightState, reason: str) -> int:
    """End the nights that match and are still open, and count them."""
    ending = nights.update().where(which, nights.c.state.in_(OPEN_STATES))
    ended = connection.scalars(
        ending.values(state=state, reason=reason, finished_at=now()).returning(nights.c.id)
    ).all()
    for night_id in ended:
        announce_night(connection, night_id)
    return len(ended)


def delete_versions(
    connection: sa.Connection,
    classifier_id: str,
    which: sa.ColumnElement[bool],
    *,
    if_waiting: tuple[NightState, str] = (NightState.CANCELLED, "Its version was deleted before it was approved."),
) -> None:
    """It discards their files, so purge after the commit. A night that awaited approval ends as `if_waiting` says."""
    deleting = versions.delete().where(versions.c.classifier_id == classifier_id, which)
    deleted = connection.execute(deleting.returning(versions.c.id, versions.c.night_id)).all()
    if made := [version for version in deleted if version.night_id]:  # version 0 shares its files
        discard(connection, (f"{version_key(classifier_id, version.id)}/" for version in made))
        waiting = (
            nights.c.id.in_([version.night_id for version in made]),
            nights.c.state == NightState.AWAITING_APPROVAL,
        )
        connection.execute(nights.update().where(*waiting).values(state=if_waiting[0], reason=if_waiting[1]))
