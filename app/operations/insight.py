"""How well a classifier does and what would help it, estimated from its own samples."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import torch

from app.learning.left_out import leave_out
from app.learning.rows import spread_evenly
from app.learning.support import columns_of, mu_of
from app.operations.labels import counted
from app.service import Service
from app.serving.served import Taught
from app.store.queries import get_classifier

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
        labels = [label for label in connection.execute(counted(classifier).order_by("name")) if label.sample_count]
    served = service.registry.get(classifier)
    trials = _trials(served.taught(classifier))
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


def _trials(taught: Taught) -> list[Trial]:
    if not taught.members:
        return []
    label_ids, labels = columns_of(taught.members)
    names = [taught.labels[label_id].name for label_id in label_ids]
    rows = spread_evenly(labels, min(MOST_ROWS_PER_LABEL, max(3, MOST_ROWS // len(names))))
    members, labels = [taught.members[row] for row in rows.tolist()], labels[rows]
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
