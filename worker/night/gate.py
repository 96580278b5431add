"""The gate: is the candidate better than the active version, on samples that neither was trained on?

One paired test decides, and one veto guards against forgetting. `tests/test_gate.py` measures how often they err.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from app.learning.evidence.paired import paired_gain
from app.learning.rows import label_means
from app.store.reports import mention

# The z score that a gain must reach. On few samples, a candidate that is 3 points worse is hard to tell from an equal
# one, and the bar is the usual one-sided 5%. The more there are, the less often it gets near even a lower bar.
HIGHEST_BAR, BAR_FALL, LOWEST_BAR = 1.85, 0.06, 1.0  # it falls with the root of the number of groups
# Samples from one occasion can all be answered rightly while later images are not. So no version is given more
# confidence than odds of e^5 at its mean lead, and one that leaves fewer close calls still gains.
SCALES = 5 * 0.8 ** torch.arange(12)
LEAST_GAIN = 1e-5  # less is rounding, however alike it is in every group
VETO_Z = -1.645  # one-sided 5%: below this, the loss on old labels is unlikely to be chance
VETO_GROUPS = 3  # one label is forgotten if it loses half of its groups, and at least this many
MOST_CONFUSIONS = 20  # the commonest pairs, as many as a person would read
MOST_MISTAKES = 24  # a screenful of pictures


@dataclass(frozen=True, kw_only=True)
class Exam:
    """The held-out rows."""

    labels: Tensor  # [rows], columns of the scores
    groups: Tensor  # [rows]
    old: Tensor  # [rows], true where the active version's night knew the label
    label_ids: list[str]  # by column
    sample_ids: Sequence[str] = ()  # by row


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    findings: dict[str, Any] | None = None


class Marks(NamedTuple):
    """One version's means over each group of near-duplicates."""

    hits: Tensor
    losses: Tensor


def judge(exam: Exam, active_scores: Tensor, candidate_scores: Tensor, *, rebuild: bool = False) -> Verdict:
    """Compare scores [rows, labels]. Every label counts alike, and within it every group."""
    cells, cell_of_row = torch.stack([exam.labels, exam.groups], dim=1).unique(dim=0, return_inverse=True)
    labels = cells[:, 0]
    active, candidate = (_marks(scores, exam.labels, cell_of_row) for scores in (active_scores, candidate_scores))
    is_old = torch.isin(labels, exam.labels[exam.old])

    # The Brier score also counts how near an answer came to being wrong, so it needs fewer samples than accuracy.
    gain, gain_z = paired_gain(active.losses - candidate.losses, labels)
    forgotten = _forgotten((candidate.hits - active.hits)[is_old], labels[is_old], exam.label_ids)
    before, after = paired_gain(active.hits, labels)[0], paired_gain(candidate.hits, labels)[0]

    if rebuild:  # the user has asked for it, so it only has to work
        passed = after >= before / 2
        conclusion = "and a rebuild need not be better" if passed else "and a rebuild must keep half of that"
    elif forgotten:
        passed, conclusion = False, f"but it forgets {forgotten}"
    elif gain > LEAST_GAIN and gain_z >= max(LOWEST_BAR, HIGHEST_BAR - BAR_FALL * len(labels) ** 0.5):
        passed, conclusion = True, "and it is clearly surer of the right labels"
    else:
        passed, conclusion = False, "and it is not clearly better"
    reason = (
        f"Of {len(labels)} photos that it did not train on, the new version gets {candidate.hits.sum():.0f} right "
        f"where the old one gets {active.hits.sum():.0f}, {conclusion}."
    )
    findings = {
        "held_out_groups": len(labels),
        "recall": _compared(active.hits, candidate.hits, labels, candidate.hits - active.hits),
        "brier": _compared(active.losses, candidate.losses, labels, active.losses - candidate.losses),
        "labels": _recalls(active, candidate, labels, exam.label_ids),
        "confusions": _confusions(exam, candidate_scores),
        "mistakes": _mistakes(exam, candidate_scores),
    }
    return Verdict(passed, reason, findings)


def _marks(scores: Tensor, labels: Tensor, cell_of_row: Tensor) -> Marks:
    """Each version gets the scale of confidence that suits it best, so the sizes of their scores do not matter."""
    cell_count, best = int(cell_of_row.max()) + 1, scores.topk(2).values
    leads = (best[:, 0] - best[:, 1]).clamp(max=2)  # between cosines; more only beside a label with no template
    unit, truth = leads.mean().clamp(min=1e-9), one_hot(labels, scores.shape[1])
    losses = torch.stack([((scale / unit * scores).softmax(dim=1) - truth).square().sum(dim=1) for scale in SCALES], 1)
    losses = label_means(losses, cell_of_row, cell_count)
    hits = label_means((scores.argmax(dim=1) == labels).float()[:, None], cell_of_row, cell_count)
    return Marks(hits[:, 0], losses[:, losses.sum(dim=0).argmin()])


def _forgotten(gains: Tensor, labels: Tensor, label_ids: list[str]) -> str | None:
    """Given the gains in hits on the old labels' groups, name what is forgotten."""
    if not len(labels):
        return None
    lost, counts = -labels.bincount(weights=gains), labels.bincount()
    if (is_forgotten := lost + 1e-3 >= (counts / 2).clamp(min=VETO_GROUPS)).any():
        return mention(label_ids[int((lost * is_forgotten).argmax())])
    return "labels that the old one knows" if paired_gain(gains, labels)[1] <= VETO_Z else None


def _compared(active: Tensor, candidate: Tensor, labels: Tensor, gains: Tensor) -> dict[str, float]:
    return {
        "active": round(paired_gain(active, labels)[0], 4),
        "candidate": round(paired_gain(candidate, labels)[0], 4),
        "z": round(paired_gain(gains, labels)[1], 2),
    }


def _recalls(active: Marks, candidate: Marks, labels: Tensor, label_ids: list[str]) -> list[dict[str, Any]]:
    counts = labels.bincount().tolist()
    recalls = label_means(torch.stack([active.hits, candidate.hits], dim=1), labels, len(label_ids)).tolist()
    return [
        {
            "label": label_ids[label],
            "count": counts[label],
            "active": round(recalls[label][0], 4),
            "candidate": round(recalls[label][1], 4),
        }
        for label in labels.unique().tolist()
    ]


def _confusions(exam: Exam, scores: Tensor) -> list[dict[str, Any]]:
    pairs = zip(exam.labels.tolist(), scores.argmax(dim=1).tolist(), strict=True)
    counted = Counter((label, answer) for label, answer in pairs if label != answer).most_common(MOST_CONFUSIONS)
    return [
        {"label": exam.label_ids[label], "answered": exam.label_ids[answer], "count": count}
        for (label, answer), count in counted
    ]


def _mistakes(exam: Exam, scores: Tensor) -> list[dict[str, str]]:
    answers = zip(exam.sample_ids, exam.labels.tolist(), scores.argmax(dim=1).tolist(), strict=False)
    return [
        {"sample_id": sample_id, "label": exam.label_ids[label], "answered": exam.label_ids[answer]}
        for sample_id, label, answer in answers
        if label != answer
    ][:MOST_MISTAKES]
