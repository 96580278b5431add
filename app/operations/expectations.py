"""Refusing a change that was chosen when things looked different."""

from app.errors import Conflict


def expect_count(expected: int | None, found: int) -> None:
    """Call it in the transaction that makes the change."""
    if expected is not None and found != expected:
        raise Conflict(
            f"Nothing was done: the samples have changed meanwhile, and this now concerns {found}, not {expected}. "
            "Look again first.",
            count=found,
        )
