"""Putting a snapshot's held-out samples to the gate."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from app.encoding.version_files import VersionFiles
from app.learning.day import Day, fit_adapter
from app.learning.evidence.groups import RELATED_FRACTION, find_groups
from app.learning.matching.adapter import Variation
from app.learning.matching.scores import score
from app.learning.rows import rows_by_label
from app.operations.readiness import FEWEST_TO_SPARE_ONE, is_enough_to_judge, require_labels
from worker.methods.contract import Candidate
from worker.night.gate import Exam, Verdict, judge
from worker.night.images import NightImages
from worker.night.plan import Start
from worker.night.snapshot import Snapshot

FOLDS = 5  # each leaves out what the gate would hold out


@dataclass(frozen=True)
class Contender:
    files: VersionFiles
    templates: Tensor  # of the snapshot's rows
    images: NightImages
    variation: Variation | None = None


def require_evidence(start: Start, snapshot: Snapshot) -> None:
    if not start.needs_no_comparison:
        everyone = _groups_by_label(snapshot, snapshot.training | snapshot.held_out)
        require_labels(everyone, _groups_by_label(snapshot, snapshot.held_out), gate=start.request.gate)


def _groups_by_label(snapshot: Snapshot, among: Tensor) -> dict[str, int]:
    labels = (
        torch.stack([snapshot.labels[among], snapshot.groups[among]]).unique(dim=1)[0]
        if among.any()
        else among[:0].long()
    )
    return dict(zip(snapshot.label_ids, labels.bincount(minlength=len(snapshot.label_ids)).tolist(), strict=True))


def examine(start: Start, snapshot: Snapshot, active: Contender, new: Contender, candidate: Candidate) -> Verdict:
    if not start.request.gate:
        return Verdict(True, "The gate was turned off.")
    require_evidence(start, snapshot)  # again, since samples may have been deleted
    if not is_enough_to_judge(_groups_by_label(snapshot, snapshot.held_out)):
        return Verdict(True, "A first training or a rebuild needs no comparison, and too few samples allow one.")
    asked, before, after = snapshot.held_out.clone(), active.templates[:, 0].clone(), new.templates[:, 0].clone()
    if stand_ins := candidate.stand_ins:
        # Both versions get the same stand-ins, or what a stand-in loses would count against the candidate alone.
        asked &= snapshot.has_image
        asked[stand_ins.rows] = True
        before[stand_ins.rows], after[stand_ins.rows] = stand_ins.active.half(), stand_ins.candidate.half()
    k = start.classifier.settings["k"]
    verdict = judge(
        _exam(snapshot, asked.nonzero()[:, 0]),
        _scores(snapshot, active, snapshot.fresh, before[asked], k),
        _scores(snapshot, new, torch.zeros_like(snapshot.fresh), after[asked], k),
        rebuild=start.request.is_rebuild,
    )
    return verdict if candidate.doubt is None else replace(verdict, passed=False, reason=candidate.doubt)


def examine_in_folds(
    start: Start, snapshot: Snapshot, active: Contender, new: Callable[[Snapshot], Contender]
) -> Verdict:
    """Where neither network has trained on any sample, hold out each fifth of the groups in turn.

    `new` gives the candidate as it would be without a snapshot's held-out samples. With so many samples to ask, related
    ones can be left out together. Otherwise a version that recognises objects would match one that sees their defects.
    """
    require_evidence(start, snapshot)
    rows = (snapshot.kept & (snapshot.training | snapshot.held_out)).nonzero()[:, 0]
    related = find_groups(snapshot.templates[rows, 0], snapshot.labels[rows], fraction=RELATED_FRACTION)
    folds, groups = torch.full_like(snapshot.labels, -1), snapshot.groups.clone()
    for places in rows_by_label(snapshot.labels[rows]):
        label_rows = rows[places]
        if len(related[places].unique()) >= FEWEST_TO_SPARE_ONE:  # or the label would have too few to ask
            groups[label_rows] = related[places]
        distinct, order = groups[label_rows].unique(return_inverse=True)
        if len(distinct) > 1:
            folds[label_rows] = order % FOLDS
    snapshot = replace(snapshot, groups=groups)
    asked, before, after, k = [], [], [], start.classifier.settings["k"]
    for fold in folds[folds >= 0].unique():
        part = replace(snapshot, held_out=folds == fold)
        asked.append(part.held_out.nonzero()[:, 0])
        before.append(_scores(part, active, snapshot.fresh, active.templates[asked[-1], 0], k))
        fitted = new(part)
        after.append(_scores(part, fitted, torch.zeros_like(snapshot.fresh), fitted.templates[asked[-1], 0], k))
    return judge(_exam(snapshot, torch.cat(asked)), torch.cat(before), torch.cat(after))


def _exam(snapshot: Snapshot, asked: Tensor) -> Exam:
    labels = snapshot.labels[asked]
    is_old = torch.isin(labels, snapshot.labels[~snapshot.fresh])
    return Exam(
        labels=labels,
        groups=snapshot.groups[asked],
        old=is_old,
        label_ids=snapshot.label_ids,
        sample_ids=snapshot.ids_of(asked),
    )


def day_of(snapshot: Snapshot, version: Contender, *, fresh: Tensor) -> Day:
    """Return the version's support set without the held-out rows."""
    rows = (snapshot.kept & ~snapshot.held_out).nonzero()[:, 0]
    return Day(
        mu=version.templates[rows, 0],
        labels=snapshot.labels[rows],
        fresh=fresh[rows],
        has_image=snapshot.has_image[rows],
        images=version.images.rows_of(snapshot.ids_of(rows)),
        network=version.files.load_network,
        variation=version.variation,
    )


def _scores(snapshot: Snapshot, version: Contender, fresh: Tensor, queries: Tensor, k: int | None) -> Tensor:
    """Score queries as the day would."""
    day = day_of(snapshot, version, fresh=fresh)
    adapter = fit_adapter(version.files.description, day, k)
    return score(adapter, queries, day.mu, day.labels, day.fresh, label_count=len(snapshot.label_ids))[0]
