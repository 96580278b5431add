"""Routes that say what to do next: insight and the review queue."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from app.api.dependencies import Body, ThePaging, TheService, needs
from app.api.samples import Count
from app.operations import decisions
from app.operations.insight import Insight, insight
from app.operations.keys import Scope
from app.operations.review import Queue, review_queue
from app.operations.text import clean_label

router = APIRouter(prefix="/v1/classifiers/{name}", tags=["insight"], dependencies=needs(Scope.CURATE))


class Decision(Body):
    sample_id: str
    label: str | None = Field(description="With null, the label is taken away.")
    expected_label: str | None = Field(None, description="If it is given, the sample must have it. With null, none.")
    keep: bool | None = Field(None, description="With true, it is no suspect while it has this label.")

    def cleaned(self, most_characters: int) -> decisions.Decision:
        given = self.model_dump(exclude_unset=True)
        for name in ("label", "expected_label"):
            if given.get(name) is not None:
                given[name] = clean_label(given[name], most_characters)
        return decisions.Decision(**given)


class Decisions(Body):
    samples: list[Decision] = Field(max_length=1000)
    skip_changed: bool = Field(False, description="Pass over those that were deleted, or lack their expected label.")


class Decided(Count):
    skipped: list[str] = Field(default=[], description="With `skip_changed`, their ids.")


@router.get("/insight")
def get_insight(
    name: str,
    service: TheService,
    suspects: Annotated[int, Query(ge=0, le=10_000)] = 100,
    wait: Annotated[bool, Query(description="Wait until it is up to date, however large the classifier.")] = False,
) -> Insight:
    return insight(service, name, suspect_count=suspects, wait=wait)


@router.get("/review")
def get_review_queue(name: str, service: TheService, paging: ThePaging) -> Queue:
    return review_queue(service, name, paging)


@router.post("/review", response_model_exclude_unset=True)
def label_samples(name: str, body: Decisions, service: TheService) -> Decided:
    cleaned = [decision.cleaned(service.settings.max_label_characters) for decision in body.samples]
    count, skipped = decisions.decide(service.store, name, cleaned, skip_changed=body.skip_changed)
    return Decided(count=count, skipped=skipped) if body.skip_changed else Decided(count=count)
