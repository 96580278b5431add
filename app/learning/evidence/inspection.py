"""Fitting a bank of good patches, and the distance from it at which a part is not good."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from app.learning.evidence.groups import find_groups
from app.learning.matching.patch_bank import PatchBank, searched_rows, worst_of

AXES = 128  # a third of the work of all 384 channels, and as good on magnets' training set
# What one good magnet needs to accept the others. It only matters while there are one or two samples.
PRIOR_DISTANCE = 0.9
PRIOR_ROWS = 1  # how many samples that prior is worth
# The same part under another light is no near-copy, but it is no new part either. So each sample is compared with a
# bank that also lacks the samples most like it.
MOST_ALIKE_LEFT_OUT, ALIKE_SHARE = 5, 0.1
# A kind's furthest patch lies further from the bank than its mean does, by about this share of its radius. That was
# measured on magnets' training set. Among identical parts, it lies the whole radius away.
RADIUS_SHARE = 0.6
SPREADS = 1.645  # above the mean, on a logarithmic scale: one good part in twenty lies further
LEAST_MARGIN = 0.15  # also logarithmic, for good parts that are all but identical


def fit_bank(summaries: Sequence[Tensor], mu: Tensor) -> PatchBank:
    """`summaries` are the good samples' stored patches, and `mu` [samples, width] their templates."""
    patches = searched_rows(summaries)
    axes = torch.linalg.eigh(patches.T @ patches).eigenvectors[:, -AXES:].contiguous()
    bank = PatchBank(summaries, axes, PRIOR_DISTANCE)
    if not len(found := _left_out_distances(bank, summaries, mu).clamp(min=1e-4).log()):
        return bank
    spread = float(found.std()) * (1 + 3 / len(found)) if len(found) > 1 else 0.0  # few samples understate it
    measured = float(torch.exp(found.mean() + max(SPREADS * spread, LEAST_MARGIN)))
    trust = len(found) / (len(found) + PRIOR_ROWS)
    return PatchBank(summaries, axes, measured**trust * PRIOR_DISTANCE ** (1 - trust))


def _left_out_distances(bank: PatchBank, summaries: Sequence[Tensor], mu: Tensor) -> Tensor:
    groups, units = find_groups(mu, torch.zeros(len(mu), dtype=torch.long)), normalize(mu.float(), dim=1)
    is_left_out = groups[:, None] == groups
    alike_count = min(MOST_ALIKE_LEFT_OUT, int(ALIKE_SHARE * len(mu)))
    is_left_out.scatter_(1, (units @ units.T).topk(1 + alike_count).indices, True)
    owners = torch.repeat_interleave(torch.tensor([len(summary) for summary in summaries]))
    found = []
    for summary, left_out in zip(summaries, is_left_out, strict=True):
        if not left_out.all():
            nearest = bank.to_nearest(summary[:, :-1], left_out=left_out[owners])
            radii = summary[:, -1]
            found.append(worst_of(torch.maximum(radii, nearest + RADIUS_SHARE * radii)[None]))
    return torch.cat(found) if found else torch.empty(0)
