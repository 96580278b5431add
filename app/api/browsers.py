"""Routes that do for a browser what it cannot do itself. They store nothing."""

from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Base64Bytes, Field, ValidationError
from starlette.concurrency import run_in_threadpool

from app.api.bodies import Submissions
from app.api.dependencies import Body, TheService, needs
from app.api.samples import IMAGE_HEADERS
from app.api.upload import MOST_VALUES_WITH_IMAGES, check_json_values, count_json_values
from app.errors import BadInput
from app.operations.keys import Scope
from app.operations.sources import Source, read_source
from app.operations.views import picture
from nightschool.importers.options import LabelFrom, Options, Several

PREVIEW_SIZE = 1024  # pixels; the console shows it smaller

router = APIRouter(prefix="/v1/console", dependencies=needs(Scope.PREDICT), include_in_schema=False)


class Listed(Body):
    paths: list[Annotated[str, Field(max_length=1000)]] = Field(fail_fast=True)
    contents: dict[str, Base64Bytes] = Field(default_factory=dict)
    label_from: LabelFrom | None = None
    label_column: str | None = None
    several: Several | None = None
    encoding: Literal["utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "cp932", "gbk", "cp949"] = "utf-8"


@router.post("/preview")
def preview(submissions: Submissions, service: TheService) -> Response:
    """Browsers cannot show HEIC or TIFF."""
    if len(submissions) != 1:
        raise BadInput("Send one image.")
    return Response(
        picture(service, submissions[0].upload, PREVIEW_SIZE), media_type="image/jpeg", headers=IMAGE_HEADERS
    )


@router.post("/source", dependencies=needs(Scope.TEACH))
async def source(request: Request) -> Source:
    return await run_in_threadpool(_source, await request.body())


def _source(body: bytes) -> Source:
    check_json_values(count_json_values(body), MOST_VALUES_WITH_IMAGES)
    try:
        listed = Listed.model_validate_json(body)
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False)[:10]) from error
    return read_source(listed.paths, listed.contents, Options(**listed.model_dump(exclude={"paths", "contents"})))
