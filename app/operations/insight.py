"""How well a classifier does and what would help it, estimated from its own samples."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import sqlalchemy as sa
import torch

from app.learning.evidence.groups import find_groups
from app.learning.evidence.left_out import leave_out
from app.learning.matching.support import Member, columns_of, mu_of
from app.learning.rows import spread_evenly
from app.operations.labels import counted
from app.service import Service
from app.serving.served import Served, Taught
from app.store.database import Store
from app.store.queries import IS_TAUGHT, get_classifier
from app.store.tables import Row, samples
from app.store.tables import labels as label_rows
from nightschool.rates import Rate

MOST_ROWS = 12_000
MOST_ROWS_PER_LABEL = 2000
MOST_CONFUSIONS = 20
FEWEST_GROUPS = 5
GOOD_ACCURACY = 0.8
WIDEST_INTERVAL = 0.1
# Where more of the samples than this repeat another, they were taken on few occasions. Then even those that are left
# out resemble the rest more than later images will: on grocery, by 5 points where 5% repeat, and by 12 where 20% do.
MOST_REPEATS = 0.02
ASK_FOR_TESTS = "To know, send test samples from another occasion, and evaluate the version on them."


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


@dataclass(frozen=True)
class Trial:
    """A sample as it is answered when left out."""

    outcome: Suspect
    lead: float  # of the answer's score over its own label's
    group: int
    is_fair: bool  # the network was not trained on it

    @property
    def is_right(self) -> bool:
        return self.outcome.label == self.outcome.suggested_label


def insight(service: Service, name: str, *, suspect_count: int) -> Insight:
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
        labels = connection.execute(counted(classifier).where(~label_rows.c.archived).order_by("name")).all()
        is_kept = samples.c.classifier_id == classifier.id, samples.c.kept_label_id == samples.c.label_id
        kept = set(connection.scalars(sa.select(samples.c.id).where(*is_kept)))
    served = service.registry.get(classifier)
    taught = served.taught(classifier)
    members = _examined(service.store, served, taught)
    groups, trials = _trials(taught, members)
    group_counts = Counter(
        label_id for label_id, _ in {(own.label_id, group) for own, group in zip(members, groups, strict=True)}
    )
    by_label = defaultdict(list)
    for trial in trials:
        if trial.is_fair:
            by_label[trial.outcome.label].append(trial)
    rates = {
        name: Rate.of([own.is_right for own in fair], [own.group for own in fair]) for name, fair in by_label.items()
    }
    reports = [
        _label_insight(label, group_counts[label.id], len(by_label[label.name]), rates.get(label.name, Rate(0, 0)))
        for label in labels
    ]
    overall = Rate.mean(list(rates.values()))
    confused = Counter(
        (own.outcome.label, own.outcome.suggested_label) for own in trials if own.is_fair and not own.is_right
    )
    by_spelling = defaultdict(list)
    for label in sorted(labels, key=lambda label: -label.sample_count):
        by_spelling[label.name.casefold()].append(label)
    suspects = sorted(
        (trial for trial in trials if trial.lead > 0 and trial.outcome.sample_id not in kept),
        key=lambda trial: -trial.lead,
    )
    return Insight(
        version=served.version.number,
        accuracy=round(overall.share, 4) if overall.worth else None,
        interval=overall.interval(),
        doubt=_doubt(overall, reports, len(members)),
        examined=len(trials),
        labels=reports,
        confusions=[Confusion(*pair, count) for pair, count in confused.most_common(MOST_CONFUSIONS)],
        suspects=[trial.outcome for trial in suspects[:suspect_count]],
        twins=[Twin(other.id, other.name, main.name) for main, *others in by_spelling.values() for other in others],
    )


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


def _examined(store: Store, served: Served, taught: Taught) -> list[Member]:
    """Spread the examination over every labelled sample, whether or not it is within the budget of templates."""
    with store.read() as connection:
        query = (
            sa.select(samples.c.id, samples.c.label_id)
            .join(label_rows)
            .where(samples.c.classifier_id == served.version.classifier_id, IS_TAUGHT, ~label_rows.c.archived)
        )
        stored = connection.execute(query.order_by(samples.c.id)).all()
    if not stored:
        return []
    numbers = {label_id: number for number, label_id in enumerate({row.label_id for row in stored})}
    per_label = min(MOST_ROWS_PER_LABEL, max(3, MOST_ROWS // len(numbers)))
    rows = spread_evenly(torch.tensor([numbers[row.label_id] for row in stored]), per_label)
    wanted, known = [stored[row].id for row in rows.tolist()], {member.sample_id: member for member in taught.members}
    known |= {member.sample_id: member for member in served.read_members([id for id in wanted if id not in known])}
    return [known[id] for id in wanted if id in known and known[id].label_id in taught.labels]


def _trials(taught: Taught, members: list[Member]) -> tuple[list[int], list[Trial]]:
    """Return each member's group, and the trials of those whose label has another group to answer from."""
    if not members:
        return [], []
    label_ids, labels = columns_of(members)
    names = [taught.labels[label_id].name for label_id in label_ids]
    mu, fresh = mu_of(members), torch.tensor([member.fresh for member in members])
    groups, trials = find_groups(mu, labels, least_distance=taught.copy_distance), []
    for fold in leave_out(taught.adapter, mu, labels, fresh, torch.ones_like(fresh), groups=groups):
        best, answers = fold.scores.max(dim=1)
        leads = best - fold.scores.gather(1, labels[fold.rows, None])[:, 0]
        confidences = (taught.calibration.scale * fold.scores).softmax(dim=1).amax(dim=1)
        for row, answer, lead, share in zip(
            *(t.tolist() for t in (fold.rows, answers, leads, confidences)), strict=True
        ):
            member = members[row]
            outcome = Suspect(member.sample_id, taught.labels[member.label_id].name, names[answer], round(share, 4))
            trials.append(Trial(outcome, lead, int(groups[row]), not member.trained))
    return groups.tolist(), trials
