"""Putting a snapshot's held-out samples to the gate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from app.encoding.version_files import VersionFiles
from app.learning.day import Day, fit_adapter
from app.learning.matching import score
from worker import gate
from worker.snapshot import Snapshot

OVERDUE_BUDGETS = 2


@dataclass(frozen=True)
class Outcome:
    passed: bool
    reason: str
    findings: dict[str, Any] | None = None


class Examination:
    def __init__(self, snapshot: Snapshot, pixels: Callable[[list[str], int], Tensor]) -> None:
        self._snapshot, self._pixels = snapshot, pixels
        labels = snapshot.labels[snapshot.held_out]
        old = torch.isin(labels, snapshot.labels[~snapshot.fresh])
        self._exam = gate.Exam(labels=labels, groups=snapshot.groups[snapshot.held_out], old=old)

    def shortfall(self) -> str | None:
        """Say what to add, if there is too little to judge by."""
        if self._exam.has_enough_evidence():
            return None
        return (
            f"Judging a night takes {gate.FEWEST_GROUPS} held-out samples from at least two labels, and there are "
            f"{len(self._exam.groups.unique())}. A fifth of a label's samples are held out once it has three, and "
            "near-duplicates count as one. Teach more varied samples: 15 each for two labels, 10 each for three, or "
            "3 each for six."
        )

    def judge(
        self, active: VersionFiles, candidate: VersionFiles, templates: Tensor, *, rebuild: bool, budget: int
    ) -> Outcome:
        """`templates` are the candidate's."""
        if self.shortfall():
            return Outcome(True, "A first training or a rebuild needs no comparison, and too few samples allow one.")
        snapshot = self._snapshot
        verdict = gate.judge(
            self._exam,
            self._scores(active, snapshot.templates, snapshot.fresh),
            self._scores(candidate, templates, torch.zeros_like(snapshot.fresh)),
            rebuild=rebuild,
            overdue=int(snapshot.labels.bincount().max()) > OVERDUE_BUDGETS * budget,
        )
        labels = [
            {"label": snapshot.label_names[label], "active": round(before, 4), "candidate": round(after, 4)}
            for label, (before, after) in verdict.recalls.items()
        ]
        return Outcome(verdict.passed, verdict.reason, verdict.report | {"labels": labels})

    def _scores(self, files: VersionFiles, templates: Tensor, fresh: Tensor) -> Tensor:
        """Score the held-out rows as the day would, against a support set that lacks them."""
        snapshot = self._snapshot
        rows = (snapshot.kept & ~snapshot.held_out).nonzero()[:, 0]
        day = Day(
            mu=templates[rows, 0],
            labels=snapshot.labels[rows],
            fresh=fresh[rows],
            has_image=snapshot.has_image[rows],
            images=lambda chosen: self._pixels(snapshot.ids_of(rows[chosen]), files.description["input_size"]),
            network=files.load_network,
        )
        adapter, queries = fit_adapter(files.description["adapter"], day), templates[snapshot.held_out, 0]
        return score(adapter, queries, day.mu, day.labels, day.fresh, label_count=len(snapshot.label_names))[0]
