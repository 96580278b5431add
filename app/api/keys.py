"""Routes for keys."""

from datetime import datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import AfterValidator, Field

from app.api.dependencies import Body, Reply, TheCaller, ThePaging, TheService, needs, unlimited
from app.operations import keys
from app.operations.classifiers import NAME
from app.operations.keys import Caller, Scope
from app.operations.text import storable
from app.store.queries import Page

router = APIRouter(prefix="/v1/admin/keys", tags=["keys"], dependencies=[*needs(Scope.ADMIN), Depends(unlimited)])
own_router = APIRouter(tags=["keys"])
ClassifierNames = Annotated[
    list[Annotated[str, Field(pattern=f"^{NAME.pattern}$")]] | None, Field(min_length=1, description="By default, all.")
]
KeyName = Annotated[
    Annotated[str, Field(min_length=1, max_length=200), AfterValidator(partial(storable, what="The name"))] | None,
    Field(description="For your own use, such as where the key is kept."),
]
NeighborDetails = Annotated[
    bool, Field(description="Show neighbours' external ids and metadata to a key with the scope predict or teach.")
]


class Rights(Reply):
    scope: Scope
    classifiers: list[str] | None
    neighbor_details: bool


class NewKey(Body):
    scope: Scope
    name: KeyName = None
    classifiers: ClassifierNames = None
    neighbor_details: NeighborDetails = False


class KeyChanges(Body):
    name: KeyName = None
    neighbor_details: NeighborDetails = False


class Key(Rights):
    id: str
    name: str | None
    created_at: datetime
    last_used_at: datetime | None = Field(description="To within a minute.")


class CreatedKey(Key):
    key: str


@own_router.get("/v1/key")
async def get_own_rights(caller: TheCaller) -> Rights:
    return Rights.model_validate(caller)


@router.post("", status_code=201)
def create_key(body: NewKey, service: TheService) -> CreatedKey:
    row, key = keys.create_key(service.store, Caller(body.scope, body.classifiers, body.neighbor_details), body.name)
    return CreatedKey.model_validate(row._asdict() | {"key": key})


@router.get("")
def list_keys(service: TheService, paging: ThePaging) -> Page[Key]:
    return keys.list_keys(service.store, paging).map(Key.model_validate)


@router.patch("/{id}")
def change_key(id: str, body: KeyChanges, service: TheService) -> Key:
    return Key.model_validate(keys.change_key(service.store, id, body.model_dump(exclude_unset=True)))


@router.delete("/{id}", status_code=204)
def revoke_key(id: str, service: TheService) -> None:
    keys.revoke_key(service.store, id)
