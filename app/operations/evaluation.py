"""How good a version really is: its answers to the test samples, summed up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from app.errors import Conflict
from app.operations.insight import Confusion
from app.operations.predict import most_novelty
from app.service import Service
from app.serving.testing import Outcome, ask_test_samples, read_test_samples
from app.store.activation import refuse_loss
from app.store.queries import get_classifier, get_version, normal_label_id
from app.store.tables import Row, labels
from nightschool.rates import ONE_SIDE_Z, Rate

MOST_LISTED = 1000  # mistakes, confusions, or samples that one version alone gets right
CURVE_POINTS = 100  # one for each hundredth of the threshold


class Working(Exception):
    """The test samples are still being asked."""

    def __init__(self, progress: float) -> None:
        self.progress = progress


@dataclass(frozen=True)
class Accuracy:
    count: int
    accuracy: float | None  # of the first candidate
    interval: tuple[float, float]  # 95%

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Accuracy:
        rate = Rate.of([outcome.is_right for outcome in outcomes], [outcome.group for outcome in outcomes])
        return cls(len(outcomes), round(rate.share, 4) if outcomes else None, rate.interval())


@dataclass(frozen=True)
class LabelResult:
    label: str
    count: int
    recall: float | None
    interval: tuple[float, float]  # of the recall
    precision: float | None
    unknown: int


@dataclass(frozen=True)
class Mistake:
    sample_id: str
    label: str
    answered: str
    confidence: float
    novelty: float


@dataclass(frozen=True)
class CurvePoint:
    strictness: float
    unknown: float  # the share of all images
    wrong: float | None  # the share of the answers given


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    version: int
    count: int
    accuracy: float | None
    interval: tuple[float, float]
    groups: int
    unknown: int
    like_taught: int
    like_taught_ids: list[str]
    without_like_taught: Accuracy
    labels: list[LabelResult]
    confusions: list[Confusion]
    mistakes: list[Mistake]  # the surest first
    curve: list[CurvePoint]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    count: int
    like_taught: int
    own: Accuracy
    other: Accuracy
    only_right: list[str]  # sample ids
    only_other_right: list[str]
    verdict: Literal["better", "worse", "unclear"]


class Tested(NamedTuple):
    classifier: Row
    labels: Mapping[str, Row]  # by id
    normal_label_id: str | None
    outcomes: list[Outcome]


def run_tests(service: Service, name: str, number: int) -> Tested:
    """Raises `Working` if that takes more than a few seconds. It goes on meanwhile."""
    store = service.store
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        version = get_version(connection, classifier, number)
        refuse_loss(connection, classifier, version)
        if not (test_ids := {sample.id for sample in read_test_samples(connection, classifier.id)}):
            raise Conflict(
                f"Classifier {name!r} has no test samples. Send labelled images that were not taught with split=test, "
                "or by `nightschool teach --split test`."
            )
        named = connection.execute(labels.select().where(labels.c.classifier_id == classifier.id))
        by_id, normal = {label.id: label for label in named}, normal_label_id(connection, classifier)

    def ask(progress: Callable[[float], None]) -> list[Outcome]:
        return ask_test_samples(store, service.registry.get_version(classifier, version), classifier, progress)

    if not isinstance(found := service.test_runs.outcomes(version.id, classifier.change, ask), list):
        raise Working(found)
    # Whatever was deleted during the run is left out.
    outcomes = [
        outcome
        for outcome in found
        if outcome.sample_id in test_ids and outcome.label_id in by_id and outcome.answered_id in by_id
    ]
    return Tested(classifier, by_id, normal, outcomes)


def evaluate(service: Service, name: str, number: int) -> Evaluation:
    classifier, by_id, _, outcomes = run_tests(service, name, number)
    overall, unlike = Accuracy.of(outcomes), [outcome for outcome in outcomes if not outcome.like_taught]
    unknown = Counter(
        outcome.label_id
        for outcome in outcomes
        if outcome.novelty > most_novelty(classifier, by_id[outcome.answered_id])
    )
    mistakes = [
        Mistake(
            outcome.sample_id,
            by_id[outcome.label_id].name,
            by_id[outcome.answered_id].name,
            outcome.confidence,
            outcome.novelty,
        )
        for outcome in sorted(outcomes, key=lambda outcome: -outcome.confidence)
        if not outcome.is_right
    ]
    confused = Counter((mistake.label, mistake.answered) for mistake in mistakes)
    return Evaluation(
        version=number,
        count=overall.count,
        accuracy=overall.accuracy,
        interval=overall.interval,
        groups=len({outcome.group for outcome in outcomes}),
        unknown=unknown.total(),
        like_taught=len(outcomes) - len(unlike),
        like_taught_ids=[outcome.sample_id for outcome in outcomes if outcome.like_taught][:MOST_LISTED],
        without_like_taught=Accuracy.of(unlike),
        labels=_label_results(outcomes, by_id, unknown),
        confusions=[Confusion(*pair, count) for pair, count in confused.most_common(MOST_LISTED)],
        mistakes=mistakes[:MOST_LISTED],
        curve=_curve(unlike),
    )


def _label_results(outcomes: Sequence[Outcome], by_id: Mapping[str, Row], unknown: Counter[str]) -> list[LabelResult]:
    by_label, answered = defaultdict(list), Counter(outcome.answered_id for outcome in outcomes)
    for outcome in outcomes:
        by_label[outcome.label_id].append(outcome)
    results = []
    for label_id in by_label.keys() | answered.keys():
        recall, right = Accuracy.of(by_label[label_id]), sum(outcome.is_right for outcome in by_label[label_id])
        precision = round(right / answered[label_id], 4) if answered[label_id] else None
        name = by_id[label_id].name
        results.append(LabelResult(name, recall.count, recall.accuracy, recall.interval, precision, unknown[label_id]))
    return sorted(results, key=lambda result: result.label)


def _curve(outcomes: Sequence[Outcome]) -> list[CurvePoint]:
    points = []
    for step in range(CURVE_POINTS + 1) if outcomes else ():
        given = [outcome.is_right for outcome in outcomes if outcome.novelty <= 1 - step / CURVE_POINTS]
        wrong = round(given.count(False) / len(given), 4) if given else None
        points.append(CurvePoint(step / CURVE_POINTS, round(1 - len(given) / len(outcomes), 4), wrong))
    return points


def compare(outcomes: Sequence[Outcome], other: Sequence[Outcome]) -> Comparison:
    """The verdict is a sign test over the groups. It leaves out near-copies of taught samples."""
    others = {outcome.sample_id: outcome for outcome in other}
    pairs = [(outcome, others[outcome.sample_id]) for outcome in outcomes if outcome.sample_id in others]
    fair, gains = [pair for pair in pairs if not (pair[0].like_taught or pair[1].like_taught)], Counter[int]()
    for first, second in fair:
        gains[second.group] += first.is_right - second.is_right
    wins, losses = sum(gain > 0 for gain in gains.values()), sum(gain < 0 for gain in gains.values())
    is_clear = abs(wins - losses) - 1 > ONE_SIDE_Z * (wins + losses) ** 0.5  # less one, as the counts are whole
    return Comparison(
        count=len(pairs),
        like_taught=len(pairs) - len(fair),
        own=Accuracy.of([first for first, _ in pairs]),
        other=Accuracy.of([second for _, second in pairs]),
        only_right=[first.sample_id for first, second in pairs if first.is_right > second.is_right][:MOST_LISTED],
        only_other_right=[first.sample_id for first, second in pairs if first.is_right < second.is_right][:MOST_LISTED],
        verdict="unclear" if not is_clear else "better" if wins > losses else "worse",
    )


def compare_versions(service: Service, name: str, number: int, other_number: int) -> Comparison:
    results, progress = [], []
    for version_number in (number, other_number):  # both are asked each time, so that each knows that it is awaited
        try:
            results.append(run_tests(service, name, version_number).outcomes)
            progress.append(1.0)
        except Working as working:
            progress.append(working.progress)
    if len(results) < 2:
        raise Working(sum(progress) / 2)
    return compare(*results)
