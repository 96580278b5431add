"""Files by key, in S3."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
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
UPLOADS_AT_ONCE = 8

log = logging.getLogger(__name__)


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        log.warning("S3: %s", str(error).partition("\n")[0])
        if isinstance(error, PermissionDeniedError | UnauthenticatedError):
            raise StoreUnavailable("S3 refused the server's credentials. Check its AWS_* settings.") from error
        raise StoreUnavailable("S3 did not answer, or lacks the bucket. Check it, then try again.") from error


class Bucket:
    def __init__(self, url: str) -> None:
        if not any(map(os.environ.get, CREDENTIALS)):
            raise NightschoolError(f"S3 needs credentials. Set one of {', '.join(CREDENTIALS)}.")
        with _errors():
            self._store = S3Store.from_url(
                url,
                client_options={"allow_http": True},  # only an endpoint that was given as http:// is plain
                retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=15)},
            )

    @_errors()
    def put(self, items: Mapping[str, bytes | Path]) -> None:
        with ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
            list(pool.map(self._store.put, items.keys(), items.values()))

    @_errors()
    def get(self, key: str) -> bytes | None:
        try:
            return bytes(self._store.get(key).bytes())
        except FileNotFoundError:
            return None

    @_errors()
    def delete(self, keys: Sequence[str]) -> None:
        files = [key for key in keys if not key.endswith("/")]
        if files := files + [found for key in keys if key.endswith("/") for found, _ in self.list(key)]:
            self._store.delete(files)

    def list(self, prefix: str) -> Iterator[tuple[str, float]]:
        with _errors():
            for page in self._store.list(prefix):
                yield from ((item["path"], item["last_modified"].timestamp()) for item in page)
