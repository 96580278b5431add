"""How well a classifier does and what would help it, estimated from its own samples."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import sqlalchemy as sa
import torch

from app.learning.evidence.left_out import leave_out
from app.learning.matching.support import Member, columns_of, mu_of
from app.learning.rows import spread_evenly
from app.operations.labels import counted
from app.service import Service
from app.serving.served import Served, Taught
from app.store.database import Store
from app.store.queries import get_classifier
from app.store.tables import samples

MOST_ROWS = 12_000
MOST_ROWS_PER_LABEL = 2000
MOST_CONFUSIONS = 20
FEWEST_SAMPLES = 5
GOOD_ACCURACY = 0.8


@dataclass(frozen=True)
class LabelInsight:
    id: str
    name: str
    sample_count: int
    tested: int
    accuracy: float | None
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
    is_fair: bool  # the network was not trained on it


def insight(service: Service, name: str, *, suspect_count: int) -> Insight:
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
        labels = connection.execute(counted(classifier).order_by("name")).all()
    served = service.registry.get(classifier)
    taught = served.taught(classifier)
    trials = _trials(taught, _examined(service.store, served, taught))
    fair = Counter((trial.outcome.label, trial.outcome.suggested_label) for trial in trials if trial.is_fair)
    tested = Counter(label for label, _ in fair.elements())
    reports = []
    for label in labels:
        accuracy = round(fair[label.name, label.name] / tested[label.name], 4) if tested[label.name] else None
        is_weak = label.sample_count < FEWEST_SAMPLES or accuracy is None or accuracy < GOOD_ACCURACY
        reports.append(LabelInsight(label.id, label.name, label.sample_count, tested[label.name], accuracy, is_weak))
    accuracies = [report.accuracy for report in reports if report.accuracy is not None]
    by_spelling = defaultdict(list)
    for label in sorted(labels, key=lambda label: -label.sample_count):
        by_spelling[label.name.casefold()].append(label)
    suspects = sorted((trial for trial in trials if trial.lead > 0), key=lambda trial: -trial.lead)
    return Insight(
        version=served.version.number,
        accuracy=round(sum(accuracies) / len(accuracies), 4) if accuracies else None,
        examined=len(trials),
        labels=reports,
        confusions=[Confusion(*pair, n) for pair, n in fair.most_common() if pair[0] != pair[1]][:MOST_CONFUSIONS],
        suspects=[trial.outcome for trial in suspects[:suspect_count]],
        twins=[Twin(other.id, other.name, main.name) for main, *others in by_spelling.values() for other in others],
    )


def _examined(store: Store, served: Served, taught: Taught) -> list[Member]:
    """Spread the examination over every labelled sample, whether or not it is within the budget of templates."""
    with store.read() as connection:
        query = sa.select(samples.c.id, samples.c.label_id).where(
            samples.c.classifier_id == served.version.classifier_id, samples.c.label_id.is_not(None)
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


def _trials(taught: Taught, members: list[Member]) -> list[Trial]:
    if not members:
        return []
    label_ids, labels = columns_of(members)
    names = [taught.labels[label_id].name for label_id in label_ids]
    mu, fresh = mu_of(members), torch.tensor([member.fresh for member in members])
    trials = []
    for fold in leave_out(taught.adapter, mu, labels, fresh, torch.ones_like(fresh)):
        best, answers = fold.scores.max(dim=1)
        leads = best - fold.scores.gather(1, labels[fold.rows, None])[:, 0]
        confidences = (taught.calibration.scale * fold.scores).softmax(dim=1).amax(dim=1)
        for row, answer, lead, share in zip(
            *(t.tolist() for t in (fold.rows, answers, leads, confidences)), strict=True
        ):
            member = members[row]
            outcome = Suspect(member.sample_id, taught.labels[member.label_id].name, names[answer], round(share, 4))
            trials.append(Trial(outcome, lead, not member.trained))
    return trials
