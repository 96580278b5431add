"""Routes that say what to do next: insight and the review queue."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from app.api.dependencies import Body, ThePaging, TheService, needs
from app.api.samples import Count
from app.operations import samples
from app.operations.insight import Insight, insight
from app.operations.keys import Scope
from app.operations.review import Queue, review_queue
from app.operations.text import clean_label

router = APIRouter(prefix="/v1/classifiers/{name}", tags=["insight"], dependencies=needs(Scope.CURATE))


class Decision(Body):
    sample_id: str
    label: str


class Decisions(Body):
    samples: list[Decision] = Field(max_length=1000)


@router.get("/insight")
def get_insight(name: str, service: TheService, suspects: Annotated[int, Query(ge=0, le=10_000)] = 100) -> Insight:
    return insight(service, name, suspect_count=suspects)


@router.get("/review")
def get_review_queue(name: str, service: TheService, paging: ThePaging) -> Queue:
    return review_queue(service, name, paging)


@router.post("/review")
def label_samples(name: str, body: Decisions, service: TheService) -> Count:
    labels = {item.sample_id: clean_label(item.label, service.settings.max_label_characters) for item in body.samples}
    return Count(count=samples.relabel_each(service.store, name, labels))
