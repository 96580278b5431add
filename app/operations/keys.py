"""Keys, and what each may do."""

import hashlib
import secrets
from dataclasses import asdict, dataclass
from enum import StrEnum

import sqlalchemy as sa

from app.errors import Forbidden, NotFound, Unauthorized
from app.store.database import Store
from app.store.queries import Page, Paging, read_page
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


def authenticate(store: Store, key: str) -> Caller:
    with store.read() as connection:
        row = connection.execute(keys.select().where(keys.c.sha256 == _digest(key))).first()
    if row is None:
        raise Unauthorized(
            "The key is missing, wrong or revoked. Send `Authorization: Bearer KEY`; `nightschool key` prints the "
            "admin key."
        )
    return Caller(Scope(row.scope), row.classifiers, row.neighbor_details)


def create_key(store: Store, rights: Caller) -> tuple[Row, str]:
    key = f"ns_{secrets.token_urlsafe(32)}"
    with store.write() as connection:
        return connection.execute(
            keys.insert().values(sha256=_digest(key), **asdict(rights)).returning(keys)
        ).one(), key


def show_neighbor_details(store: Store, key_id: str, *, shown: bool) -> Row:
    with store.write() as connection:
        change = keys.update().where(keys.c.id == key_id).values(neighbor_details=shown)
        if (row := connection.execute(change.returning(keys)).first()) is None:
            raise _no_such_key(key_id)
        return row


def withdraw_from_keys(connection: sa.Connection, classifier_name: str) -> None:
    """A key's right ends with its classifier, or it would open the next one that is given the same name."""
    for key in connection.execute(keys.select().where(keys.c.classifiers.is_not(None))).all():
        if classifier_name in key.classifiers:
            others = [name for name in key.classifiers if name != classifier_name]
            connection.execute(keys.update().where(keys.c.id == key.id).values(classifiers=others))


def list_keys(store: Store, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        return read_page(connection, keys.select(), paging)


def revoke_key(store: Store, key_id: str) -> None:
    with store.write() as connection:
        if not connection.execute(keys.delete().where(keys.c.id == key_id)).rowcount:
            raise _no_such_key(key_id)


def _no_such_key(key_id: str) -> NotFound:
    return NotFound(f"There is no key with the id {key_id!r}. GET /v1/admin/keys lists them.")
