"""The client's errors. Each message names the cause and the remedy."""

from typing import Any

import httpx

MOST_NAMED = 3  # failures in a message


class NightschoolError(Exception):
    pass


class BadInput(NightschoolError):
    """The client itself refuses, and has sent nothing."""


class Refused(NightschoolError):
    """The server refuses. The message is its own, and `facts` holds the rest of its reply."""

    def __init__(self, response: httpx.Response) -> None:
        is_problem = response.headers.get("content-type") == "application/problem+json"
        self.status = response.status_code
        self.facts: dict[str, Any] = response.json() if is_problem else {}
        super().__init__(self.facts.get("detail", f"{response.url} answered {response.status_code}."))


class SomeFailed(NightschoolError):
    """Some images were bad, and the others were dealt with. `results` has None in the place of each bad one."""

    def __init__(self, results: list[Any], failed: list[dict[str, str]]) -> None:
        self.results, self.failed = results, failed
        named = " ".join(f"{failure['file']}: {failure['error']}" for failure in failed[:MOST_NAMED])
        super().__init__(named if len(results) == 1 else f"{len(failed)} of {len(results)} images failed. {named}")
