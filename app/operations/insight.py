"""How well a classifier does and what would help it, estimated from its own samples."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, islice

import sqlalchemy as sa

from app.operations.labels import counted
from app.service import Service
from app.serving.examiner import Trial
from app.store.database import Store
from app.store.queries import IS_TAUGHT, get_classifier
from app.store.tables import Row, samples
from app.store.tables import labels as label_rows
from nightschool.rates import Rate

MOST_AWAITED_SAMPLES = 4000  # which take some seconds to examine. With more, a request does not wait unless it asks to.
PATIENCE_SECONDS = 0.5  # for new findings, after which the answer comes without them
CHECKED_AT_ONCE = 500  # suspects in one query
MOST_CONFUSIONS = 20  # the commonest pairs, as many as a person would read
FEWEST_GROUPS = 5  # of a label; with fewer, one mistake moves its accuracy by a quarter or more
GOOD_ACCURACY = 0.8  # a label that is wrong more than once in five needs more samples
WIDEST_INTERVAL = 0.1  # beyond 10 points, the estimate is too vague to act on
# Where more of the samples than this repeat another, they were taken on few occasions. Then even those that are left
# out resemble the rest more than later images will: on grocery, by 5 points where 5% repeat, and by 12 where 20% do.
MOST_REPEATS = 0.02
ASK_FOR_TESTS = "To know, send test samples from another occasion, and evaluate the version on them."
STILL_EXAMINING = "The latest samples are still being examined. Ask again in a minute."


@dataclass(frozen=True)
class LabelInsight:
    id: str
    name: str
    sample_count: int  # without its test samples
    groups: int  # among those examined; near-copies count as one
    tested: int
    accuracy: float | None
    interval: tuple[float, float]
    needs_samples: bool


@dataclass(frozen=True)
class Confusion:
    label: str
    answered: str
    count: int


@dataclass(frozen=True)
class Suspect:
    sample_id: str
    label: str
    suggested_label: str
    confidence: float


@dataclass(frozen=True)
class Twin:
    """Labels that differ only by case. To merge them, rename the smaller one."""

    label_id: str
    label: str
    merge_into: str


@dataclass(frozen=True)
class Insight:
    version: int
    accuracy: float | None
    interval: tuple[float, float]
    doubt: str | None  # why the accuracy on later images cannot be known from the taught samples
    examined: int
    labels: list[LabelInsight]
    confusions: list[Confusion]
    suspects: list[Suspect]
    twins: list[Twin]
    up_to_date: bool


def insight(service: Service, name: str, *, suspect_count: int, wait: bool = False) -> Insight:
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
        labels = connection.execute(counted(classifier).where(~label_rows.c.archived).order_by("name")).all()
    served, names = service.registry.get(classifier), {label.id: label.name for label in labels}
    wait = wait or sum(label.sample_count - label.test_count for label in labels) <= MOST_AWAITED_SAMPLES
    findings = service.examiner.findings(served, classifier, patience_seconds=None if wait else PATIENCE_SECONDS)
    is_up_to_date = findings.change >= classifier.change
    trials = [trial for trial in findings.trials if trial.label_id in names and trial.answered_id in names]

    fair_trials = defaultdict(list)
    for trial in trials:
        if trial.is_fair:
            fair_trials[trial.label_id].append(trial)
    rates = {
        label_id: Rate.of([trial.is_right for trial in fair], [trial.group for trial in fair])
        for label_id, fair in fair_trials.items()
    }
    reports = []
    for label in labels:
        groups = findings.group_counts[label.id]
        report = _label_insight(label, groups, len(fair_trials[label.id]), rates.get(label.id, Rate(0, 0)))
        if not (groups or is_up_to_date):  # nothing is known of it yet but its size
            report = replace(report, needs_samples=report.sample_count < FEWEST_GROUPS)
        reports.append(report)
    overall = Rate.mean(list(rates.values()))
    confused = Counter(
        (names[trial.label_id], names[trial.answered_id]) for trial in trials if trial.is_fair and not trial.is_right
    )
    return Insight(
        version=served.version.number,
        accuracy=round(overall.share, 4) if overall.worth else None,
        interval=overall.interval(),
        doubt=_doubt(overall, reports, findings.sample_count) if is_up_to_date else STILL_EXAMINING,
        examined=len(trials),
        labels=reports,
        confusions=[Confusion(*pair, count) for pair, count in confused.most_common(MOST_CONFUSIONS)],
        suspects=list(islice(_suspects(service.store, trials, names), suspect_count)),
        twins=_twins(labels),
        up_to_date=is_up_to_date,
    )


def _suspects(store: Store, trials: Sequence[Trial], names: Mapping[str, str]) -> Iterator[Suspect]:
    """Yield the clearest first, without those that a user has kept, relabelled or deleted."""
    doubtful = sorted((trial for trial in trials if trial.lead > 0), key=lambda trial: -trial.lead)
    is_undecided = samples.c.kept_label_id.is_distinct_from(samples.c.label_id)
    for part in batched(doubtful, CHECKED_AT_ONCE, strict=False):
        wanted = samples.c.id.in_([trial.sample_id for trial in part])
        with store.read() as connection:
            query = sa.select(samples.c.id, samples.c.label_id).where(wanted, IS_TAUGHT, is_undecided)
            label_ids = dict(connection.execute(query).all())
        for trial in part:
            if label_ids.get(trial.sample_id) == trial.label_id:
                yield Suspect(trial.sample_id, names[trial.label_id], names[trial.answered_id], trial.confidence)


def _twins(labels: Sequence[Row]) -> list[Twin]:
    by_spelling = defaultdict(list)
    for label in sorted(labels, key=lambda label: -label.sample_count):
        by_spelling[label.name.casefold()].append(label)
    return [Twin(other.id, other.name, main.name) for main, *others in by_spelling.values() for other in others]


def _label_insight(label: Row, groups: int, tested: int, rate: Rate) -> LabelInsight:
    accuracy = round(rate.share, 4) if tested else None
    is_weak = groups < FEWEST_GROUPS or accuracy is None or accuracy < GOOD_ACCURACY
    taught_count = label.sample_count - label.test_count
    return LabelInsight(label.id, label.name, taught_count, groups, tested, accuracy, rate.interval(), is_weak)


def _doubt(overall: Rate, labels: list[LabelInsight], examined: int) -> str | None:
    if (repeats := 1 - sum(label.groups for label in labels) / examined if examined else 0) > MOST_REPEATS:
        return (
            f"{repeats:.0%} of the samples are near-copies of others, so later images may be much harder, and the "
            f"accuracy on them cannot be known from these. {ASK_FOR_TESTS}"
        )
    low, high = overall.interval()
    if high - low > WIDEST_INTERVAL or any(label.sample_count and not label.tested for label in labels):
        return f"Too few separate samples could be tested to know the accuracy within 5 points. {ASK_FOR_TESTS}"
    return None
