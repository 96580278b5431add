"""Routes that judge versions by the test samples. Each answers 202 while those are being asked."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import JSONResponse

from app.api.dependencies import Reply, TheService, needs
from app.api.versions import Number
from app.errors import BadInput
from app.operations.evaluation import Comparison, Evaluation, Working, compare_versions, evaluate
from app.operations.keys import Scope
from app.operations.text import clean_label
from app.operations.thresholds import Threshold, threshold_for_catching, threshold_for_wrong

FINEST_GOAL = 1e-6  # showing it would take millions of test samples


class Progress(Reply):
    progress: float


router = APIRouter(
    prefix="/v1/admin/classifiers/{name}/versions/{number}",
    tags=["versions"],
    dependencies=needs(Scope.ADMIN),
    responses={202: {"model": Progress, "description": "It is being worked out. Ask again."}},
)
Share = Annotated[float | None, Query(ge=FINEST_GOAL, le=1 - FINEST_GOAL, description="A share, such as 0.01 or 0.95.")]


async def as_progress(_: Request, working: Exception) -> JSONResponse:
    assert isinstance(working, Working)
    return JSONResponse({"progress": round(working.progress, 3)}, 202, {"Retry-After": "1"})


@router.get("/evaluation")
def get_evaluation(name: str, number: Number, service: TheService) -> Evaluation:
    return evaluate(service, name, number)


@router.get("/comparison")
def get_comparison(
    name: str, number: Number, service: TheService, other: Annotated[int, Query(ge=0, lt=2**31)]
) -> Comparison:
    return compare_versions(service, name, number, other)


@router.get("/threshold")
def get_threshold(
    name: str,
    number: Number,
    service: TheService,
    most_wrong: Share = None,
    least_caught: Share = None,
    label: str | None = None,
) -> Threshold:
    if most_wrong and least_caught is None and label is None:
        return threshold_for_wrong(service, name, number, most_wrong)
    if most_wrong is None and least_caught and label is not None:
        label = clean_label(label, service.settings.max_label_characters)
        return threshold_for_catching(service, name, number, label, least_caught)
    raise BadInput("Give one goal: either `most_wrong`, or `label` with `least_caught`.")
