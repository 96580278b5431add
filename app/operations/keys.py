"""Keys, and what each may do."""

import hashlib
import secrets
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from app.errors import Forbidden, NotFound, Unauthorized
from app.service import Service
from app.store.database import Store
from app.store.queries import Page, Paging, read_page, scrub_later
from app.store.tables import Row, keys


class Scope(StrEnum):
    """Each scope includes those before it."""

    PREDICT = "predict"
    TEACH = "teach"
    CURATE = "curate"
    ADMIN = "admin"


@dataclass(frozen=True)
class Caller:
    scope: Scope
    classifiers: list[str] | None = None  # none means all
    neighbor_details: bool = False

    @property
    def sees_neighbor_details(self) -> bool:
        """A neighbour's external id and metadata are part of a sample, which takes the scope curate to read."""
        return self.neighbor_details or self.has(Scope.CURATE)

    def has(self, scope: Scope) -> bool:
        order = list(Scope)
        return order.index(self.scope) >= order.index(scope)

    def require(self, scope: Scope, classifier: str | None = None) -> None:
        if not self.has(scope):
            raise Forbidden(f"This key has the scope {self.scope}. Use one with the scope {scope}.")
        if classifier is not None and self.classifiers is not None and classifier not in self.classifiers:
            # The name is left out, since it may have been looked up and not given by the caller.
            raise Forbidden("This key is limited to other classifiers. Use one that includes this one.")


def _digest(key: str) -> str:
    """A key is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(key.encode()).hexdigest()


def is_admin_key(admin_key: str, key: str) -> bool:
    return secrets.compare_digest(_digest(key), _digest(admin_key))


def authenticate(service: Service, key: str) -> Caller:
    with service.store.read() as connection:
        row = connection.execute(keys.select().where(keys.c.sha256 == _digest(key))).first()
    if row is None:
        raise Unauthorized(
            "The key is missing, wrong or revoked. Send `Authorization: Bearer KEY`; `nightschool key` prints the "
            "admin key."
        )
    service.recorder.note_key(row.id)
    return Caller(Scope(row.scope), row.classifiers, row.neighbor_details)


def create_key(store: Store, rights: Caller, name: str | None) -> tuple[Row, str]:
    key = f"ns_{secrets.token_urlsafe(32)}"
    with store.write() as connection:
        return connection.execute(
            keys.insert().values(sha256=_digest(key), name=name, **asdict(rights)).returning(keys)
        ).one(), key


def change_key(store: Store, key_id: str, changes: dict[str, Any]) -> Row:
    """Set `name` or `neighbor_details`."""
    with store.write() as connection:
        scrub_later(connection, keys)
        change = keys.update().where(keys.c.id == key_id).values(changes or {"id": key_id})
        if (row := connection.execute(change.returning(keys)).first()) is None:
            raise _no_such_key(key_id)
        return row


def list_keys(store: Store, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        return read_page(connection, keys.select(), paging)


def revoke_key(store: Store, key_id: str) -> None:
    with store.write() as connection:
        if not connection.execute(keys.delete().where(keys.c.id == key_id)).rowcount:
            raise _no_such_key(key_id)
        scrub_later(connection, keys)


def _no_such_key(key_id: str) -> NotFound:
    return NotFound(f"There is no key with the id {key_id!r}. GET /v1/admin/keys lists them.")
