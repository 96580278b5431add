"""The route for predictions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from app.api.bodies import OPENAPI_BODY, Submissions
from app.api.dependencies import TheCaller, TheService, needs
from app.operations.keys import Scope
from app.operations.predict import Predictions, predict

router = APIRouter(tags=["predictions"], dependencies=needs(Scope.PREDICT))


@router.post("/v1/classifiers/{name}/predict", openapi_extra=OPENAPI_BODY)
def predict_images(
    request: Request,
    name: str,
    submissions: Submissions,
    service: TheService,
    caller: TheCaller,
    top_k: Annotated[int, Query(ge=1)] = 5,
    labels: Annotated[list[str] | None, Query(description="Choose among these only.")] = None,
    capture: Annotated[bool, Query(description="Keep the images for review.")] = False,
    explain: Annotated[bool, Query(description="Add a `heatmap` to each prediction.")] = False,
    version: Annotated[int | None, Query(ge=0, lt=2**31, description="Any kept version. Nothing is activated.")] = None,
    record: Annotated[bool, Query(description="With false, they are not logged, nor captured by rule.")] = True,
) -> Predictions:
    found = predict(
        service,
        name,
        submissions,
        top_k=top_k,
        among=labels,
        capture=capture,
        neighbor_details=caller.sees_neighbor_details,
        explain=explain,
        version=version,
        record=record,
    )
    request.app.state.metrics.count(name, found)
    return found
