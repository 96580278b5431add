"""Routes for classifiers."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import Field

from app.api.dependencies import ExpectedCount, Reply, TheCaller, ThePaging, TheService, needs
from app.operations import classifiers
from app.operations.classifiers import Choices
from app.operations.keys import Scope
from app.service import Service
from app.store.queries import Page
from app.store.tables import Row

router = APIRouter(prefix="/v1/classifiers", tags=["classifiers"])


class NewClassifier(Choices):
    name: str


class Classifier(Reply):
    name: str
    backbone: str
    version: int
    last_version: int = Field(description="The newest that a night has made, whatever became of it.")
    waiting_version: int | None = Field(description="The newest that beat the active one, and awaits approval.")
    sample_count: int
    test_count: int
    label_count: int
    images_held: int
    keep_images: bool
    input_size: int | None
    crop: list[float] | None
    strictness: float
    normal_label: str | None = None
    k: int | None
    promote: str
    test_veto: bool = False
    capture_below: float | None = None
    created_at: datetime


def _reply(service: Service, row: Row) -> Classifier:
    return Classifier.model_validate(row._asdict() | row.settings | {"version": service.registry.serving_version(row)})


@router.post("", status_code=201, dependencies=needs(Scope.ADMIN))
def create_classifier(body: NewClassifier, service: TheService, caller: TheCaller) -> Classifier:
    caller.require(Scope.ADMIN, body.name)
    classifiers.create_classifier(service, body.name, body)
    return get_classifier(body.name, service)


@router.get("", dependencies=needs(Scope.CURATE))
def list_classifiers(service: TheService, caller: TheCaller, paging: ThePaging) -> Page[Classifier]:
    return classifiers.list_classifiers(service.store, caller.classifiers, paging).map(lambda row: _reply(service, row))


@router.get("/{name}", dependencies=needs(Scope.CURATE))
def get_classifier(name: str, service: TheService) -> Classifier:
    return _reply(service, classifiers.summarise(service.store, name))


@router.patch("/{name}", dependencies=needs(Scope.ADMIN))
def change_classifier(name: str, body: Choices, service: TheService) -> Classifier:
    classifiers.change_classifier(service, name, body)
    return get_classifier(name, service)


@router.delete("/{name}", status_code=204, dependencies=needs(Scope.ADMIN))
def delete_classifier(name: str, service: TheService, expected_count: ExpectedCount = None) -> None:
    classifiers.delete_classifier(service.store, name, expected_count=expected_count)
