"""Answering a classifier's own samples as if they had not been taught. Insight is made from that."""

import threading
import time
from collections import Counter
from concurrent.futures import Future, wait
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import sqlalchemy as sa
import torch

from app.learning.evidence.groups import find_groups
from app.learning.evidence.left_out import leave_out
from app.learning.matching.support import Member, columns_of, mu_of
from app.learning.rows import spread_evenly
from app.serving.background import in_background
from app.serving.served import Served, Taught
from app.store.database import Store
from app.store.queries import IS_TAUGHT
from app.store.tables import Row, labels, samples

MOST_ROWS = 12_000  # they give the accuracy within a point, and the time grows with their square
MOST_ROWS_PER_LABEL = 2000  # since grouping is quadratic
FEWEST_ROWS_PER_LABEL = 3  # one to ask, and two to answer from


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A sample as it is answered when left out."""

    sample_id: str
    label_id: str
    answered_id: str
    confidence: float
    lead: float  # of the answer's score over its own label's
    group: int
    is_fair: bool  # the network was not trained on it

    @property
    def is_right(self) -> bool:
        return self.label_id == self.answered_id


@dataclass(frozen=True, kw_only=True)
class Findings:
    change: int  # the classifier's changes up to this number are in them
    sample_count: int
    group_counts: Counter[str]  # by label id
    trials: list[Trial]  # of the samples whose label has another group to answer from


NO_FINDINGS = Findings(change=-1, sample_count=0, group_counts=Counter(), trials=[])


@dataclass
class Examinations:
    """Those of one served version."""

    latest: Findings = NO_FINDINGS
    running: Future[None] | None = None


class Examiner:
    """It keeps the findings on each version for as long as that is loaded, and renews them between requests."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._examinations: WeakKeyDictionary[Served, Examinations] = WeakKeyDictionary()

    def findings(self, served: Served, classifier: Row, *, patience_seconds: float | None) -> Findings:
        """Return findings that are up to date, or else the latest there are once the patience has run out."""
        started = time.monotonic()
        with self._lock:
            examinations = self._examinations.setdefault(served, Examinations())

        def renew() -> None:
            examinations.latest = examine(self._store, served, classifier)

        while True:
            with self._lock:
                if examinations.latest.change >= classifier.change:
                    break
                if examinations.running is None or examinations.running.done():
                    examinations.running = in_background(renew)
                running = examinations.running
            left = None if patience_seconds is None else started + patience_seconds - time.monotonic()
            if not wait([running], left).done:
                break
            running.result()
        return examinations.latest


def examine(store: Store, served: Served, classifier: Row) -> Findings:
    taught = served.taught(classifier)
    members = _examined(store, served, taught)
    groups, trials = _trials(taught, members)
    label_of_group = {group: member.label_id for member, group in zip(members, groups, strict=True)}
    return Findings(
        change=classifier.change,
        sample_count=len(members),
        group_counts=Counter(label_of_group.values()),
        trials=trials,
    )


def _examined(store: Store, served: Served, taught: Taught) -> list[Member]:
    """Spread the examination over every labelled sample, whether or not it is within the budget of templates."""
    with store.read() as connection:
        query = (
            sa.select(samples.c.id, samples.c.label_id)
            .join(labels)
            .where(samples.c.classifier_id == served.version.classifier_id, IS_TAUGHT, ~labels.c.archived)
        )
        stored = connection.execute(query.order_by(samples.c.id)).all()
    if not stored:
        return []
    numbers = {label_id: number for number, label_id in enumerate({row.label_id for row in stored})}
    per_label = min(MOST_ROWS_PER_LABEL, max(FEWEST_ROWS_PER_LABEL, MOST_ROWS // len(numbers)))
    rows = spread_evenly(torch.tensor([numbers[row.label_id] for row in stored]), per_label)
    wanted, known = [stored[row].id for row in rows.tolist()], {member.sample_id: member for member in taught.members}
    known |= {member.sample_id: member for member in served.read_members([id for id in wanted if id not in known])}
    return [known[id] for id in wanted if id in known and known[id].label_id in taught.labels]


def _trials(taught: Taught, members: list[Member]) -> tuple[list[int], list[Trial]]:
    """Return each member's group, and the trials."""
    if not members:
        return [], []
    label_ids, columns = columns_of(members)
    mu, fresh = mu_of(members), torch.tensor([member.fresh for member in members])
    groups, trials = find_groups(mu, columns, least_distance=taught.copy_distance), []
    for fold in leave_out(taught.adapter, mu, columns, fresh, torch.ones_like(fresh), groups=groups):
        best, answers = fold.scores.max(dim=1)
        leads = best - fold.scores.gather(1, columns[fold.rows, None])[:, 0]
        confidences = (taught.calibration.scale * fold.scores).softmax(dim=1).amax(dim=1)
        tables = fold.rows, groups[fold.rows], answers, leads, confidences
        trials += [
            Trial(
                sample_id=members[row].sample_id,
                label_id=members[row].label_id,
                answered_id=label_ids[answer],
                confidence=round(confidence, 4),
                lead=lead,
                group=group,
                is_fair=not members[row].trained,
            )
            for row, group, answer, lead, confidence in zip(*(table.tolist() for table in tables), strict=True)
        ]
    return groups.tolist(), trials
