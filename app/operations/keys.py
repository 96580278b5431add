"""Keys, and what each may do."""

import hashlib
import secrets
from dataclasses import dataclass
from enum import StrEnum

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

    def has(self, scope: Scope) -> bool:
        order = list(Scope)
        return order.index(self.scope) >= order.index(scope)

    def require(self, scope: Scope, classifier: str | None = None) -> None:
        if not self.has(scope):
            raise Forbidden(f"This key has the scope {self.scope}. Use one with the scope {scope}.")
        if classifier is not None and self.classifiers is not None and classifier not in self.classifiers:
            raise Forbidden(f"This key is limited to other classifiers. Use one that includes {classifier!r}.")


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
    return Caller(Scope(row.scope), row.classifiers)


def create_key(store: Store, scope: Scope, classifiers: list[str] | None) -> tuple[Row, str]:
    key = f"ns_{secrets.token_urlsafe(32)}"
    with store.write() as connection:
        added = keys.insert().values(sha256=_digest(key), scope=scope, classifiers=classifiers).returning(keys)
        return connection.execute(added).one(), key


def list_keys(store: Store, paging: Paging) -> Page[Row]:
    with store.read() as connection:
        return read_page(connection, keys.select(), paging)


def revoke_key(store: Store, key_id: str) -> None:
    with store.write() as connection:
        if not connection.execute(keys.delete().where(keys.c.id == key_id)).rowcount:
            raise NotFound(f"There is no key with the id {key_id!r}. GET /v1/admin/keys lists them.")
