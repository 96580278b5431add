"""Receiving a request's body within its limits of size, pace and memory."""

import asyncio
import time

from starlette.types import Message, Receive

from app.api.admission import Place
from app.errors import TooLarge, TooSlow
from app.settings import MEGABYTE

SLOWEST_BYTES_A_SECOND = 2000  # a tenth of a poor mobile connection
# Parsing and checking takes up to 500 bytes for a JSON value that was sent in 2, so the values have a limit too.
MOST_VALUES_WITH_IMAGES = 100_000  # 400 for each image of a full request
MOST_VALUES_WITHOUT_IMAGES = 20_000  # the longest such body, 1,000 review decisions, has 3,000


def count_json_values(text: bytes) -> int:
    """Return an upper bound without parsing: every value follows a comma or opens its array or object."""
    return sum(map(text.count, (b",", b"[", b"{")))


def check_json_values(count: int, most: int) -> None:
    if count > most:
        raise TooLarge(f"The request is past the limit of {most:,} JSON values. Split it.")


class BodyReceiver:
    """Stands in for ASGI's `receive`.

    The server's patience starts at `timeout_seconds`, and runs down while it waits. Bytes that arrive restore it at
    the slowest pace allowed, so a large upload may take any time, while one that stalls or trickles is ended.
    """

    def __init__(
        self, receive: Receive, place: Place, *, megabytes: float, timeout_seconds: float, is_json: bool
    ) -> None:
        self._receive, self._place, self._megabytes, self._is_json = receive, place, megabytes, is_json
        self._timeout_seconds = self._patience = timeout_seconds
        self._json_values = 0
        self.is_complete = False
        self.waited_seconds = 0.0

    def expect(self, declared_bytes: int) -> None:
        self._check_size(declared_bytes)
        self._place.expect(declared_bytes)

    async def __call__(self) -> Message:
        if self.is_complete:  # only the news of a disconnection is still to come
            return await self._receive()
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                message = await self._receive()
        except TimeoutError:
            raise TooSlow(
                f"The request's body stalled for {self._timeout_seconds:g} seconds, or came at less than "
                f"{SLOWEST_BYTES_A_SECOND} bytes a second. Nothing was done. Send it again."
            ) from None
        chunk, waited = message.get("body", b""), time.monotonic() - started
        self.waited_seconds += waited
        self._patience = min(self._timeout_seconds, self._patience - waited + len(chunk) / SLOWEST_BYTES_A_SECOND)
        self.is_complete = not message.get("more_body", False)
        self._check_size(self._place.body_bytes + len(chunk))
        self._place.receive(len(chunk))
        if self._is_json:
            self._json_values += count_json_values(chunk)
            check_json_values(self._json_values, MOST_VALUES_WITHOUT_IMAGES)
        return message

    def _check_size(self, size: int) -> None:
        if size > self._megabytes * MEGABYTE:
            raise TooLarge(f"The request is past the limit of {self._megabytes:g} MB. Split it.")
