"""The gate: is the candidate better than the active version, on samples that neither was trained on?"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from app.learning.evidence.calibration import fit_scale, log_losses
from app.learning.evidence.paired import paired_gain
from app.learning.rows import label_means

FEWEST_GROUPS = 6
BETTER_Z = 0.5
WORSE_Z = -1.0
VETO_Z = -1.645
VETO_GROUPS = 3
LEAST_LOG_LOSS_GAIN = 0.002
SATURATED = 0.95
SATURATED_GROUPS = 30
MARGIN_Z = 3.0


@dataclass(frozen=True, kw_only=True)
class Exam:
    """The held-out rows."""

    labels: Tensor  # [rows], columns of the scores
    groups: Tensor  # [rows]
    old: Tensor  # [rows], true where the active version's night knew the label

    def has_enough_evidence(self) -> bool:
        return len(self.labels.unique()) >= 2 and len(self.groups.unique()) >= FEWEST_GROUPS


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    report: dict[str, Any]
    recalls: dict[int, tuple[float, float]]  # by label: the active version's and the candidate's


def judge(
    exam: Exam, active_scores: Tensor, candidate_scores: Tensor, *, rebuild: bool = False, overdue: bool = False
) -> Verdict:
    """Compare scores [rows, labels] by mean recall per label, counted in groups.

    A `rebuild` only has to be sane. When templates are `overdue` for their budget, a tie passes too: otherwise a
    classifier that is always right would never sleep, and its support set would grow without end.
    """
    cells, cell_of_row = torch.stack([exam.labels, exam.groups], dim=1).unique(dim=0, return_inverse=True)
    labels = cells[:, 0]

    def per_group(scores: Tensor) -> Tensor:
        hits = (scores.argmax(dim=1) == exam.labels).float()
        losses = log_losses(scores, exam.labels, fit_scale(scores, exam.labels))
        own = exam.labels[:, None]
        margins = scores.gather(1, own)[:, 0] - scores.scatter(1, own, -torch.inf).amax(dim=1)
        return label_means(torch.stack([hits, losses, margins.clamp(-1, 1)], dim=1), cell_of_row, len(cells)).T

    (old_hits, old_losses, old_margins), (new_hits, new_losses, new_margins) = (
        per_group(active_scores),
        per_group(candidate_scores),
    )
    old = torch.isin(labels, exam.labels[exam.old])
    before, after = paired_gain(old_hits, labels)[0], paired_gain(new_hits, labels)[0]
    _, recall_z = paired_gain(new_hits - old_hits, labels)
    _, old_z = paired_gain((new_hits - old_hits)[old], labels[old])
    loss_gain, loss_z = paired_gain(old_losses - new_losses, labels)
    _, margin_z = paired_gain(new_margins - old_margins, labels)
    # Samples from one sitting resemble each other, so a version can get them all right and still fail on later images.
    # One group then decides both recall and log loss, and only the margins hold any evidence.
    is_saturated = before >= SATURATED and len(cells) >= SATURATED_GROUPS and (old_hits - new_hits).sum() <= 1 + 1e-3
    counts = labels.bincount()
    recalls = label_means(torch.stack([old_hits, new_hits], dim=1), labels, len(counts))
    drop = recalls[:, 0] - recalls[:, 1]
    forgotten = ((drop >= 0.5) & (drop * counts >= VETO_GROUPS - 1e-3))[labels[old]].any()

    change = f"Held-out recall went from {before:.1%} to {after:.1%}"
    if rebuild:
        passed = after >= before / 2
        reason = f"{change}. " + ("A rebuild need not be better." if passed else "A rebuild must keep half of it.")
    elif forgotten or old_z <= VETO_Z:
        passed, reason = False, f"{change}, but the candidate forgets labels that the active version knows."
    elif recall_z >= BETTER_Z and loss_z > WORSE_Z:
        passed, reason = True, f"{change}."
    elif is_saturated and margin_z >= MARGIN_Z and loss_z > VETO_Z:
        passed, reason = True, f"{change}, which is too close to call, and it tells the labels apart by wider margins."
    elif recall_z <= WORSE_Z:
        passed, reason = False, f"{change}: the candidate is worse."
    elif loss_z >= BETTER_Z and loss_gain >= LEAST_LOG_LOSS_GAIN:
        passed, reason = True, f"{change}, which is too close to call, and log loss fell by {loss_gain:.3f}."
    elif overdue and recall_z >= 0 and loss_z > WORSE_Z:
        passed, reason = True, f"{change}: no worse, and it brings the templates back within their budget."
    else:
        passed, reason = False, f"{change}: the candidate is not clearly better."
    report = {
        "held_out_groups": len(cells),
        "recall": {"active": round(before, 4), "candidate": round(after, 4), "z": round(recall_z, 2)},
        "log_loss": {
            "active": round(paired_gain(old_losses, labels)[0], 4),
            "candidate": round(paired_gain(new_losses, labels)[0], 4),
            "z": round(loss_z, 2),
        },
        "margin_z": round(margin_z, 2),
        "old_labels_z": round(old_z, 2),
    }
    by_label = {label: (float(recalls[label, 0]), float(recalls[label, 1])) for label in labels.unique().tolist()}
    return Verdict(passed, reason, report, by_label)
