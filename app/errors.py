"""The one tree of errors that users see. Each message names the cause and the remedy."""

from typing import Any, ClassVar


class NightschoolError(Exception):
    status: ClassVar[int] = 500

    def __init__(self, detail: str, **facts: Any) -> None:
        super().__init__(detail)
        self.facts = facts


class Unauthorized(NightschoolError):
    status = 401


class Forbidden(NightschoolError):
    status = 403


class NotFound(NightschoolError):
    status = 404


class TooSlow(NightschoolError):
    status = 408


class Conflict(NightschoolError):
    status = 409


class TooLarge(NightschoolError):
    status = 413


class NotAnImage(NightschoolError):
    status = 415


class BadInput(NightschoolError):
    status = 422


class Unavailable(NightschoolError):
    status = 503


class StoreUnavailable(Unavailable):
    """The database or the disk fails for now. Whatever was being done may be tried again."""


class Damaged(Unavailable):
    """A version's files differ from their checksums."""


class Overloaded(Unavailable):
    pass
