"""The strictness that meets a goal, judged by the test samples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from app.errors import BadInput
from app.operations.evaluation import run_tests
from app.service import Service
from app.serving.testing import Outcome
from nightschool.rates import Rate, samples_to_show


@dataclass(frozen=True, kw_only=True)
class Threshold:
    strictness: float | None  # none if the goal cannot be shown to be met
    unknown: float | None  # the share of images that would then go to a person
    reason: str
    overriding_labels: list[str]  # which have a strictness of their own


class Step(NamedTuple):
    """The test samples that get an answer, up to some novelty."""

    most_novelty: float
    answered: int
    faults: int
    wrong: Rate  # the faults among the answers


def threshold_for_wrong(service: Service, name: str, number: int, most_wrong: float) -> Threshold:
    tested = run_tests(service, name, number)
    overriding = [label.name for label in tested.labels.values() if label.strictness is not None]
    unlike_taught = [outcome for outcome in tested.outcomes if not outcome.like_taught]
    return most_wrong_threshold(unlike_taught, most_wrong, overriding)


def threshold_for_catching(service: Service, name: str, number: int, label: str, least_caught: float) -> Threshold:
    tested = run_tests(service, name, number)
    if (label_id := next((row.id for row in tested.labels.values() if row.name == label), None)) is None:
        raise BadInput(f"Classifier {name!r} has no label {label!r}. Send test samples of it.", parameter="label")
    normal = tested.normal_label_id if tested.normal_label_id != label_id else None
    overriding = [label.name for label in tested.labels.values() if label.strictness is not None]
    fair = [outcome for outcome in tested.outcomes if not outcome.like_taught]
    return catching_threshold(fair, label_id, normal, least_caught, overriding)


def most_wrong_threshold(outcomes: Sequence[Outcome], most_wrong: float, overriding: list[str]) -> Threshold:
    """Return the least strictness at which, with 95% certainty, at most this share of the answers given is wrong."""
    if (lack := _lack(outcomes, most_wrong, "test samples")) is not None:
        return Threshold(strictness=None, unknown=None, reason=lack, overriding_labels=overriding)
    steps = list(_steps(outcomes, lambda outcome: not outcome.is_right))
    if (step := next((step for step in reversed(steps) if step.wrong.at_most <= most_wrong), None)) is None:
        best = min(step.wrong.at_most for step in steps)
        reason = (
            f"No strictness is shown to meet that. The best that the test samples show is at most {best:.1%} wrong. "
            "Teach more, or add test samples."
        )
        return Threshold(strictness=None, unknown=None, reason=reason, overriding_labels=overriding)
    found = f"{step.faults} of the {step.answered} answers to test samples are wrong"
    return _at(step, steps, len(outcomes), found, overriding)


def catching_threshold(
    outcomes: Sequence[Outcome], label_id: str, normal_label_id: str | None, least_caught: float, overriding: list[str]
) -> Threshold:
    """An image of the label is missed if it is called good, or where no label is normal, if it gets any other."""
    wanted = [outcome for outcome in outcomes if outcome.label_id == label_id]
    if (lack := _lack(wanted, 1 - least_caught, "test samples of that label")) is not None:
        return Threshold(strictness=None, unknown=None, reason=lack, overriding_labels=overriding)

    def is_missed(outcome: Outcome) -> bool:
        is_astray = outcome.answered_id == normal_label_id if normal_label_id else not outcome.is_right
        return outcome.label_id == label_id and is_astray

    worth, steps = _worth(wanted), list(_steps(outcomes, is_missed))
    met = (step for step in reversed(steps) if Rate(step.faults / len(wanted), worth).at_most <= 1 - least_caught)
    if (step := next(met, None)) is None:
        reason = "Only calling every image unknown would meet that. Teach more images of that label."
        return Threshold(strictness=None, unknown=None, reason=reason, overriding_labels=overriding)
    found = f"{len(wanted) - step.faults} of the label's {len(wanted)} test samples are caught"
    return _at(step, steps, len(outcomes), found, overriding)


def _worth(outcomes: Sequence[Outcome]) -> float:
    return Rate.of([False] * len(outcomes), [outcome.group for outcome in outcomes]).worth


def _lack(outcomes: Sequence[Outcome], share: float, what: str) -> str | None:
    if (worth := int(_worth(outcomes))) >= (needed := samples_to_show(share)):
        return None
    return (
        f"The samples are too few to say. That goal takes at least {needed} {what}, and there are {worth}. "
        "Near-copies of each other count as one, and those of taught samples do not count."
    )


def _steps(outcomes: Sequence[Outcome], is_fault: Callable[[Outcome], bool]) -> Iterator[Step]:
    sizes, count, faults, squared_sizes = Counter[int](), 0, 0, 0
    by_novelty = attrgetter("novelty")
    for novelty, alike in groupby(sorted(outcomes, key=by_novelty), key=by_novelty):
        for outcome in alike:
            count, faults = count + 1, faults + is_fault(outcome)
            squared_sizes += 2 * sizes[outcome.group] + 1
            sizes[outcome.group] += 1
        yield Step(novelty, count, faults, Rate.of_counts(faults, count, squared_sizes))


def _at(step: Step, steps: list[Step], count: int, found: str, overriding: list[str]) -> Threshold:
    """Draw the line half way to the next test sample, or to a novelty of 1."""
    following = next((later.most_novelty for later in steps if later.most_novelty > step.most_novelty), 1.0)
    strictness, unknown = round(1 - (step.most_novelty + following) / 2, 7), 1 - step.answered / count
    reason = f"At a strictness of {strictness:g}, {found}, and {unknown:.1%} of images go to a person."
    return Threshold(strictness=strictness, unknown=round(unknown, 4), reason=reason, overriding_labels=overriding)
