"""Refusing at once what the server could not start on soon, so that its queue and its memory stay level."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from app.errors import Overloaded
from app.settings import MEGABYTE, Settings

KINDS = ("predict", "teach", "other")  # each has its own room, so that none can shut out another
REQUESTS_A_THREAD = 32  # a wait of a few seconds on a slow CPU
LARGEST_BODIES = 2  # the commands keep two requests in flight


class Supply:
    """Something of which a key may hold at most half of what the other keys leave, so that none can use it up."""

    def __init__(self, most_for_one_key: int) -> None:
        self.capacity, self.used = 2 * most_for_one_key, 0
        self._held = Counter[str]()

    def has_room(self, key: str, amount: int) -> bool:
        held_by_others = self.used - self._held[key]
        return self._held[key] + amount <= math.ceil((self.capacity - held_by_others) / 2)

    def add(self, key: str, amount: int) -> None:
        self.used += amount
        self._held[key] += amount
        if not self._held[key]:
            del self._held[key]


@dataclass
class Room:
    requests: Supply
    body_bytes: Supply
    refused: int = 0

    def require(self, supply: Supply, key: str, amount: int) -> None:
        if not supply.has_room(key, amount):
            self.refused += 1
            raise Overloaded("The server is overloaded, and nothing was done. Try again shortly.", overloaded=True)


@dataclass
class Place:
    """One request's place in a room. Its body takes up the bytes that have arrived, and not those that it declares."""

    room: Room
    key: str
    body_bytes: int = 0

    def expect(self, size: int) -> None:
        """Refuse a body before it is sent, if it would not fit now."""
        self.room.require(self.room.body_bytes, self.key, size)

    def receive(self, size: int) -> None:
        self.expect(size)
        self.room.body_bytes.add(self.key, size)
        self.body_bytes += size


class Admission:
    """Only the event loop calls it, so it needs no lock."""

    def __init__(self, settings: Settings) -> None:
        requests = settings.max_open_requests or REQUESTS_A_THREAD * settings.threads
        body_bytes = math.ceil(LARGEST_BODIES * settings.max_request_megabytes * MEGABYTE)
        self.rooms = {kind: Room(Supply(requests), Supply(body_bytes)) for kind in KINDS}

    @property
    def most_requests(self) -> int:
        return sum(room.requests.capacity for room in self.rooms.values())

    @contextmanager
    def enter(self, kind: str, key: str) -> Iterator[Place]:
        room = self.rooms[kind]
        room.require(room.requests, key, 1)
        room.requests.add(key, 1)
        place = Place(room, key)
        try:
            yield place
        finally:
            room.requests.add(key, -1)
            room.body_bytes.add(key, -place.body_bytes)
