"""Refusing at once what the server could not start on soon, so that its queue and its memory stay level."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from app.errors import Overloaded
from app.settings import MEGABYTE, Settings

KINDS = ("predict", "teach", "other")  # each has its own room, so that none can shut out another
REQUESTS_A_THREAD = 32
LARGEST_BODIES = 2


@dataclass
class Room:
    requests: int = 0
    body_bytes: int = 0
    refused: int = 0


class Admission:
    """Only the event loop calls it, so it needs no lock."""

    def __init__(self, settings: Settings) -> None:
        self.most_requests = settings.max_open_requests or REQUESTS_A_THREAD * settings.threads
        self._most_bytes = LARGEST_BODIES * settings.max_request_megabytes * MEGABYTE
        self.rooms = {kind: Room() for kind in KINDS}

    @contextmanager
    def enter(self, kind: str) -> Iterator[Callable[[int], None]]:
        """Hold a place. The function that it gives reserves memory for a body of at least that many bytes."""
        room, reserved = self.rooms[kind], 0

        def require(has_room: bool) -> None:
            if not has_room:
                room.refused += 1
                raise Overloaded("The server is overloaded, and nothing was done. Try again shortly.", overloaded=True)

        def reserve(size: int) -> None:
            nonlocal reserved
            if (more := size - reserved) > 0:
                require(room.body_bytes + more <= self._most_bytes)
                room.body_bytes, reserved = room.body_bytes + more, size

        require(room.requests < self.most_requests)
        room.requests += 1
        try:
            yield reserve
        finally:
            room.requests -= 1
            room.body_bytes -= reserved
