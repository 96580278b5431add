"""Azure Custom Vision's prediction call, so that apps which were written for it can be pointed here."""

import math
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, create_form_parser
from starlette.concurrency import run_in_threadpool

from app.api.dependencies import TheService, needs
from app.encoding.decoding.decode import Upload
from app.errors import BadInput
from app.operations.keys import Scope
from app.operations.predict import predict
from app.operations.submissions import submit

PREFIX, KEY_HEADER = "/customvision/", "prediction-key"
EVERY_LABEL = 2**31  # as `top_k`
# Its SDKs raise an error with one of these codes, where the reply has one.
ERROR_CODES = {
    401: "Forbidden",
    403: "Forbidden",
    404: "NotFound",
    409: "Conflict",
    413: "BadRequestImageSizeBytes",
} | {
    415: "BadRequestImageFormat",
    422: "BadRequest",
}
ID_SPACE = uuid.UUID("6f1d5a0e-3c1b-4f57-9a52-7b0c8e2d4a19")  # any constant; its clients take every id for a UUID

router = APIRouter(dependencies=needs(Scope.PREDICT), include_in_schema=False)


def install(api: FastAPI) -> None:
    for word in ("prediction", "Prediction"):  # as its SDKs and its portal spell it
        api.include_router(router, prefix=f"{PREFIX}v3.{{minor:int}}/{word}/{{project}}")


def error_fields(status: int, message: str) -> dict[str, str]:
    return {"code": ERROR_CODES.get(status, "ErrorUnknown"), "message": message}


async def _image(request: Request) -> bytes:
    kind, body = request.headers.get("content-type", ""), await request.body()
    return await run_in_threadpool(_only_part, kind, body) if kind.lower().startswith("multipart/") else body


def _only_part(content_type: str, body: bytes) -> bytes:
    """Its Python SDK sends bytes without a file name, which Starlette's forms would decode as text."""
    parts: list[bytes] = []

    def keep(part: Any) -> None:
        if parts:
            raise BadInput("The form has several parts. Send one image, as `imageData`.")
        if isinstance(part, File):
            part.file_object.seek(0)
        parts.append(part.value or b"" if isinstance(part, Field) else part.file_object.read())

    try:
        headers = {"Content-Type": content_type.encode("latin-1")}
        parser = create_form_parser(headers, keep, keep, config={"MAX_MEMORY_FILE_SIZE": math.inf})
        parser.write(body)
        parser.finalize()
    except FormParserError as error:
        raise BadInput(f"The body is not a whole form ({error}). Send the image as `imageData`.") from error
    if not parts:
        raise BadInput("The form has no part. Send the image as `imageData`.")
    return parts[0]


@router.post("/classify/iterations/{name}/image")
@router.post("/classify/iterations/{name}/image/nostore")
def classify(
    request: Request, project: str, name: str, image: Annotated[bytes, Depends(_image)], service: TheService
) -> dict[str, Any]:
    """The published name is the classifier's, and any project is accepted."""
    found = predict(
        service,
        name,
        [submit(service.settings, Upload("The image", image), None, None, None)],
        top_k=EVERY_LABEL,
        among=None,
        capture=False,
        neighbor_details=False,
        record=not request.url.path.endswith("/nostore"),
    )
    request.app.state.metrics.count(name, found)
    (answer,) = found.predictions
    return {
        "id": str(uuid.UUID(answer.id.rjust(32, "0")) if answer.id else uuid.uuid4()),
        "project": project,
        "iteration": _id_of(f"{name}/versions/{found.version}"),
        "created": datetime.now(UTC),
        "predictions": [
            {
                "probability": candidate.confidence,
                "tagId": _id_of(f"{name}/labels/{candidate.label}"),
                "tagName": candidate.label,
            }
            for candidate in answer.candidates
        ],
    }


def _id_of(text: str) -> str:
    return str(uuid.uuid5(ID_SPACE, text))


@router.post("/classify/iterations/{name}/url")
@router.post("/classify/iterations/{name}/url/nostore")
def refuse_url() -> None:
    raise BadInput("Nightschool fetches nothing by URL. Send the image itself, to .../image, as `classify_image` does.")


@router.post("/detect/{rest:path}")
def refuse_detection() -> None:
    raise BadInput("Nightschool gives each image a label, and does not detect objects. Call .../classify/... instead.")
