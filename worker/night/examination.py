"""Putting a snapshot's held-out samples to the gate."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from app.encoding.version_files import VersionFiles
from app.learning.matching.day import Day, fit_adapter
from app.learning.matching.scores import score
from worker.methods.contract import StandIns
from worker.night import gate
from worker.night.snapshot import Snapshot

OVERDUE_BUDGETS = 2
MOST_CONFUSIONS = 20


@dataclass(frozen=True)
class Outcome:
    passed: bool
    reason: str
    findings: dict[str, Any] | None = None


@dataclass(frozen=True)
class Contender:
    files: VersionFiles
    templates: Tensor  # of the snapshot's rows
    pixels: Callable[[list[str], int], Tensor]  # sample ids and a size, under this version's reading


class Examination:
    def __init__(self, snapshot: Snapshot, k: int | None) -> None:
        self._snapshot, self._k = snapshot, k

    def _exam(self, asked: Tensor) -> gate.Exam:
        labels = self._snapshot.labels[asked]
        old = torch.isin(labels, self._snapshot.labels[~self._snapshot.fresh])
        return gate.Exam(labels=labels, groups=self._snapshot.groups[asked], old=old)

    def shortfall(self) -> str | None:
        """Say what to add, if there is too little to judge by."""
        if (exam := self._exam(self._snapshot.held_out)).has_enough_evidence():
            return None
        return (
            f"Judging a night takes {gate.FEWEST_GROUPS} held-out samples from at least two labels, and there are "
            f"{len(exam.groups.unique())}. A fifth of a label's samples are held out once it has three, and "
            "near-duplicates count as one. Teach more varied samples: 15 each for two labels, 10 each for three, or "
            "3 each for six."
        )

    def judge(
        self,
        active: Contender,
        candidate: Contender,
        stand_ins: Callable[[Tensor, Tensor], StandIns] | None,
        *,
        rebuild: bool,
        budget: int,
    ) -> Outcome:
        if self.shortfall():
            return Outcome(True, "A first training or a rebuild needs no comparison, and too few samples allow one.")
        snapshot = self._snapshot
        asked, before, after = (
            snapshot.held_out.clone(),
            active.templates[:, 0].clone(),
            candidate.templates[:, 0].clone(),
        )
        erased = (asked & ~snapshot.has_image).nonzero()[:, 0]
        if stand_ins and len(erased):
            # Both versions get the same stand-ins, or what a stand-in loses would count against the candidate alone.
            made = stand_ins(snapshot.templates[erased].float(), snapshot.labels[erased])
            rows = erased[made.rows]
            asked[erased] = False
            asked[rows], before[rows], after[rows] = True, made.active.half(), made.candidate.half()
        exam, scores = self._exam(asked), self._scores(candidate, torch.zeros_like(snapshot.fresh), after[asked])
        verdict = gate.judge(
            exam,
            self._scores(active, snapshot.fresh, before[asked]),
            scores,
            rebuild=rebuild,
            overdue=int(snapshot.labels[snapshot.searched].bincount(minlength=1).max()) > OVERDUE_BUDGETS * budget,
        )
        labels = [
            {"label": snapshot.label_ids[label], "active": round(before, 4), "candidate": round(after, 4)}
            for label, (before, after) in verdict.recalls.items()
        ]
        pairs = Counter(zip(exam.labels.tolist(), scores.argmax(dim=1).tolist(), strict=True))
        confusions = [
            {"label": snapshot.label_ids[label], "answered": snapshot.label_ids[answer], "count": count}
            for (label, answer), count in pairs.most_common()
            if label != answer
        ]
        findings = verdict.report | {"labels": labels, "confusions": confusions[:MOST_CONFUSIONS]}
        return Outcome(verdict.passed, verdict.reason, findings)

    def _scores(self, version: Contender, fresh: Tensor, queries: Tensor) -> Tensor:
        """Score queries as the day would, against a support set that lacks the held-out rows."""
        snapshot, files = self._snapshot, version.files
        rows = (snapshot.kept & ~snapshot.held_out).nonzero()[:, 0]
        day = Day(
            mu=version.templates[rows, 0],
            labels=snapshot.labels[rows],
            fresh=fresh[rows],
            has_image=snapshot.has_image[rows],
            images=lambda chosen: version.pixels(snapshot.ids_of(rows[chosen]), files.description["input_size"]),
            network=files.load_network,
        )
        adapter = fit_adapter(files.description["adapter"], day, self._k)
        return score(adapter, queries, day.mu, day.labels, day.fresh, label_count=len(snapshot.label_ids))[0]
