"""The three bodies that carry images: multipart, JSON, and the raw bytes of one image."""

import base64
import codecs
import json
import string
from itertools import cycle
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from app.api.dependencies import Body, TheService
from app.api.upload import MOST_VALUES_WITH_IMAGES, check_json_values, count_json_values
from app.encoding.decoding.decode import Upload
from app.errors import BadInput, TooLarge
from app.operations.submissions import MAX_METADATA_BYTES, TOO_DEEP, Split, Submission, check_count, submit
from app.settings import Settings
from app.store.files import disk_errors

FIELDS = ("label", "external_id", "metadata", "split")
LONGEST_METADATA_TEXT = 8 * MAX_METADATA_BYTES  # escapes and indentation do not count towards the limit itself
URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
Part = tuple[Upload, dict[str, Any]]


class JsonImage(Body):
    image: str = Field(description="Base64, or a data URL.")
    label: str | None = None
    external_id: str | None = None
    metadata: dict[str, Any] | None = None
    split: Split | None = None


class JsonImages(Body):
    images: list[JsonImage] = Field(fail_fast=True)


_BINARY = {"type": "string", "format": "binary"}
_FORM = {"image": {"type": "array", "items": _BINARY}} | {
    field: {"type": "array", "items": {"type": "string"}} for field in FIELDS
}
_JSON = {"images": {"type": "array", "items": JsonImage.model_json_schema()}}
OPENAPI_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "properties": _FORM, "required": ["image"]}},
            "application/json": {"schema": {"type": "object", "properties": _JSON, "required": ["images"]}},
            "application/octet-stream": {"schema": _BINARY},
        },
    }
}


async def _read(
    request: Request,
    service: TheService,
    label: Annotated[str | None, Query(description="For every image that has none of its own.")] = None,
    external_id: str | None = None,
    metadata: Annotated[str | None, Query(description="A JSON object.")] = None,
    split: Annotated[Split | None, Query(description="A test sample is only ever asked, and never learnt.")] = None,
) -> list[Submission]:
    settings = service.settings
    try:
        unquote(request.url.query, errors="strict")
    except UnicodeDecodeError as error:
        raise BadInput("The query is not UTF-8. Percent-encode its text as UTF-8.") from error
    defaults = {"label": label, "external_id": external_id, "metadata": _json_value(metadata), "split": split}
    body: bytes | list[Part]
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        limit = settings.max_request_images
        try:
            with disk_errors():  # large parts pass through temporary files
                async with request.form(max_files=limit + 1, max_fields=len(FIELDS) * (limit + 1)) as form:
                    body = await _multipart(form)
        except HTTPException as error:
            if error.detail.startswith("Too many"):
                check_count(settings, limit + 1)
            raise
    else:
        body = await request.body()
    return await run_in_threadpool(_submissions, settings, body, defaults)


Submissions = Annotated[list[Submission], Depends(_read)]


def _submissions(settings: Settings, body: bytes | list[Part], defaults: dict[str, Any]) -> list[Submission]:
    if isinstance(body, bytes):
        # No image format starts with a brace, so the bytes tell JSON from an image whatever the content type says.
        text = body.removeprefix(codecs.BOM_UTF8)
        body = _json(text, settings) if text[:1000].lstrip().startswith(b"{") else [(Upload("The body", body), {})]
    check_count(settings, len(body))
    return [submit(settings, upload, **(defaults | fields)) for upload, fields in body]


def _json_value(text: str | None) -> object:
    if text is not None and len(text) > LONGEST_METADATA_TEXT:
        raise TooLarge(f"`metadata` is past the limit of {MAX_METADATA_BYTES} bytes.")
    try:
        return None if text is None else json.loads(text)
    except RecursionError as error:
        raise BadInput(TOO_DEEP) from error
    except ValueError as error:
        raise BadInput(f'`metadata` is not JSON ({error}). Send an object such as {{"camera": 3}}.') from error


async def _multipart(form: FormData) -> list[Part]:
    if unknown := sorted(form.keys() - {"image", *FIELDS}):
        raise BadInput(f"The form has a part named {unknown[0]!r}. Its parts are image, {', '.join(FIELDS)}.")
    parts: list[Part] = []
    for number, file in enumerate(form.getlist("image"), start=1):
        if isinstance(file, str):
            raise BadInput(f"Image {number} was sent as text. Send it as a file; with curl, -F image=@photo.jpg.")
        parts.append((Upload(f"Image {number} ({file.filename!r})", await file.read()), {}))
    for field in FIELDS:
        values = form.getlist(field)
        if len(values) not in (0, 1, len(parts)):
            raise BadInput(
                f"The form has {len(parts)} images but {len(values)} `{field}` fields. Send one, or one each."
            )
        texts = [value for value in values if isinstance(value, str)]
        if len(texts) < len(values):
            raise BadInput(f"`{field}` was sent as a file. Send it as a text field.")
        if field == "metadata":
            check_json_values(
                sum(count_json_values(text.encode(errors="replace")) for text in texts), MOST_VALUES_WITH_IMAGES
            )
        given = [_json_value(text) if field == "metadata" else text for text in texts]
        for (_, fields), value in zip(parts, cycle(given), strict=False):
            fields[field] = value
    return parts


def _json(text: bytes, settings: Settings) -> list[Part]:
    check_json_values(count_json_values(text), MOST_VALUES_WITH_IMAGES)
    try:
        items = JsonImages.model_validate_json(text).images
    except ValidationError as error:
        faults = error.errors(include_url=False, include_context=False, include_input=False)
        if "recursion limit" in faults[0]["msg"]:
            raise BadInput(TOO_DEEP) from error
        raise RequestValidationError([fault | {"loc": ("body", *fault["loc"])} for fault in faults[:10]]) from error
    check_count(settings, len(items))
    parts = []
    for index, item in enumerate(items):
        name = f"images[{index}]"
        try:
            encoded = item.image.rpartition(";base64,")[2].encode("ascii")
            encoded = encoded.translate(URL_SAFE_TO_STANDARD, delete=string.whitespace.encode()).rstrip(b"=")
            data = base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
        except ValueError as error:
            raise BadInput(f"{name}.image is not base64 or a base64 data URL. Nothing is fetched by URL.") from error
        parts.append(
            (Upload(name, data), {field: value for field in FIELDS if (value := getattr(item, field)) is not None})
        )
    return parts
