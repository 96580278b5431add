"""Files by key, in S3."""

import asyncio
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from app.errors import NightschoolError, StoreUnavailable

# With none of these, the client would look for a cloud's metadata service by itself.
CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
)
UPLOADS_AT_ONCE = 8  # files: enough to hide the round trips of small images
PARTS_AT_ONCE = 4  # of one large file: more would each get too little of a slow link
PART_BYTES = 5 * 2**20  # the smallest that S3 takes
SILENCE_SECONDS = 30  # without a byte for this long, a transfer is dead; obstore allows as much for a whole one
CHECKS_A_SILENCE = 6  # so a dead upload is noticed at most a sixth later than a dead download
SLOWEST_UPLOAD = 20_000  # bytes a second on one connection: a fifth of a 1 Mbit/s link
NO_LIMIT = timedelta(days=1)  # obstore's limit on a whole transfer cannot be turned off

# What to tell users, by the code in S3's answer. Servers other than Amazon's add codes of their own.
EXPLANATIONS = {
    "NoSuchBucket": "S3 has no such bucket. Create it, or correct NIGHTSCHOOL_STORAGE_URL.",
    "PermanentRedirect|AuthorizationHeaderMalformed|IllegalLocationConstraint.*|InvalidRegion.*": (
        "The S3 bucket is in another region. Set AWS_REGION to the bucket's."
    ),
    "ExpiredToken.*|TokenRefreshRequired": "The server's token for S3 has expired. Renew its AWS_* credentials.",
    ".*Quota.*|.*StorageFull|InsufficientStorage|InsufficientCapacity": (
        "The S3 bucket is full. Free some space or raise its quota, then try again."
    ),
    "RequestTimeTooSkewed": "S3 refused the request, since the server's clock is wrong. Set the clock.",
    "SlowDown.*|TooManyRequests": "S3 asks for fewer requests. Try again later.",
    "AccessDenied": "S3 refused the server's credentials access to the bucket. Check their rights.",
    "InvalidAccessKeyId|SignatureDoesNotMatch|Invalid.*Token|Forbidden|Unauthorized": (
        "S3 refused the server's credentials. Check its AWS_* settings."
    ),
}

log = logging.getLogger(__name__)


def _code_of(error: Exception) -> str | None:
    """Return the code in S3's answer, or else its HTTP status in words. obstore gives both only inside its message."""
    message = str(error)
    if found := re.search(r"<Code>([\w.]+)</Code>", message) or re.search(r"\(code: (\w+)\)", message):
        return found[1]
    if "redirect without LOCATION" in message:
        return "PermanentRedirect"
    if found := re.search(r"status code: \d+ ([\w ]+)", message):
        return found[1].replace(" ", "")
    return None


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError, TimeoutError) as error:
        log.warning("S3: %s", re.split("[<\n]", str(error))[0] or "timed out")  # its XML may repeat the token
        if (code := _code_of(error)) is None:
            raise StoreUnavailable("S3 did not answer. Check it and AWS_ENDPOINT_URL, then try again.") from error
        known = (explanation for codes, explanation in EXPLANATIONS.items() if re.fullmatch(codes, code))
        other = f"S3 answered with the error {code}. Check it and AWS_ENDPOINT_URL, then try again."
        raise StoreUnavailable(next(known, other)) from error


def _client(url: str, *, wait_seconds: float) -> S3Store:
    """`wait_seconds` runs from a request's start until its answer begins, and then from each byte to the next."""
    return S3Store.from_url(
        url,
        client_options={
            "allow_http": True,  # only an endpoint that was given as http:// is plain
            "timeout": NO_LIMIT,
            "read_timeout": timedelta(seconds=wait_seconds),
        },
        retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=SILENCE_SECONDS / 2)},
    )


def _upload_seconds(size: int) -> float:
    return SILENCE_SECONDS + size / SLOWEST_UPLOAD


class Bucket:
    def __init__(self, url: str) -> None:
        if not any(map(os.environ.get, CREDENTIALS)):
            raise NightschoolError(f"S3 needs credentials. Set one of {', '.join(CREDENTIALS)}.")
        with _errors():
            self._store = _client(url, wait_seconds=SILENCE_SECONDS)
            self._uploads = _client(url, wait_seconds=_upload_seconds(PART_BYTES))

    @_errors()
    def put(self, items: Mapping[str, bytes | Path]) -> None:
        with ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
            list(pool.map(lambda key: asyncio.run(self._upload(key, items[key])), items))

    async def _upload(self, key: str, source: bytes | Path) -> None:
        """obstore cannot tell whether an upload moves. So it gets time by its size, while S3 answers other requests."""
        size = len(source) if isinstance(source, bytes) else source.stat().st_size
        async with asyncio.timeout(_upload_seconds(size)):
            upload = self._uploads.put_async(key, source, chunk_size=PART_BYTES, max_concurrency=PARTS_AT_ONCE)
            tasks = [asyncio.ensure_future(upload), asyncio.ensure_future(self._fail_when_silent(key))]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()

    async def _fail_when_silent(self, key: str) -> None:
        while True:
            await asyncio.sleep(SILENCE_SECONDS / CHECKS_A_SILENCE)
            async with asyncio.timeout(SILENCE_SECONDS):
                with suppress(BaseError, FileNotFoundError):  # any answer is a sign of life
                    await self._uploads.head_async(key)

    @_errors()
    def get(self, key: str) -> bytes | None:
        try:
            return bytes(self._store.get(key).bytes())
        except FileNotFoundError as error:  # any 404, also that of a missing bucket or of a proxy
            if _code_of(error) == "NoSuchKey":
                return None
            raise

    @_errors()
    def delete(self, keys: Sequence[str]) -> None:
        files = [key for key in keys if not key.endswith("/")]
        if files := files + [found for key in keys if key.endswith("/") for found, _ in self.list(key)]:
            self._store.delete(files)

    def list(self, prefix: str) -> Iterator[tuple[str, float]]:
        with _errors():
            for page in self._store.list(prefix):
                yield from ((item["path"], item["last_modified"].timestamp()) for item in page)
