"""Noticing that labels differ only in small details, such as kinds of defect, and making the network attend to them.

An average over the image drowns such a detail, and a cropped or small view loses it. Pooling the patches that are
least like the usual ones keeps it, with no training.
"""

import copy

import torch
from torch import Tensor

from app.encoding.runtimes.precision import mixed_precision
from app.learning.evidence.calibration import fit_scale, log_losses
from app.learning.evidence.groups import SUBTLE_SHARE
from app.learning.evidence.left_out import Fold, leave_out
from app.learning.evidence.paired import paired_gain
from app.learning.matching.adapter import fit_whitening
from app.learning.matching.scores import score
from app.learning.networks.pooling import comparable
from app.learning.networks.pretrained import PretrainedNetwork
from app.learning.rows import explained_share, fair_share, label_means
from worker.methods.contract import Lessons, Run
from worker.methods.encoding import encode

TRIAL_ROWS = 256  # each is encoded again for the trial, so this bounds its time
USUAL_IMAGES, USUAL_KINDS, ROUNDS = 48, 32, 6  # of k-means; with many more kinds, defects get their own
LEAST_Z = 2.0  # the gain must be plain, since it takes the place of a night's training


def attending_to_details(network: PretrainedNetwork, lessons: Lessons, run: Run) -> PretrainedNetwork | None:
    """Return a copy of the network with the odd part, if that clearly tells the training samples apart better."""
    mu, labels = lessons.templates[:, 0], lessons.labels
    if network.attends_to_odd or not lessons.all_have_images or explained_share(mu, labels) > SUBTLE_SHARE:
        return None  # the trial costs seconds
    generator = torch.Generator().manual_seed(0)  # of its own, so that a trial in vain leaves the training as it was
    rows = fair_share(labels, TRIAL_ROWS, generator)
    attending = copy.deepcopy(network).to(run.device)
    attending.attend_to_odd(_usual_patches(attending, lessons, run, generator))
    tried, labels = encode(attending.to(run.device), lessons.images, rows, run)[:, 0], labels[rows]
    return attending.cpu() if _gain_z(mu[rows], tried, labels) >= LEAST_Z else None


@torch.no_grad()
def _usual_patches(network: PretrainedNetwork, lessons: Lessons, run: Run, generator: torch.Generator) -> Tensor:
    """Defects are a tiny share of any image's patches, so the means of all are those of flawless ones."""
    found = []
    for rows in torch.randperm(len(lessons.labels), generator=generator)[:USUAL_IMAGES].split(4):
        run.progress(0)
        with mixed_precision(run.device):
            _, patches = network.templates_and_patches(lessons.images(rows).to(run.device))
        found.append(comparable(patches).flatten(0, 1).cpu())
    patches = torch.cat(found)
    means = patches[torch.randperm(len(patches), generator=generator)[:USUAL_KINDS]]
    for _ in range(ROUNDS):
        kinds = torch.cdist(patches, means).argmin(dim=1).unique(return_inverse=True)[1]
        means = label_means(patches, kinds, int(kinds.max()) + 1)
    return means


def _gain_z(before: Tensor, after: Tensor, labels: Tensor) -> float:
    """Leave the same samples out under both encodings, and compare their log losses."""
    everyone, label_count = torch.ones_like(labels, dtype=torch.bool), int(labels.max()) + 1
    if not (folds := list(leave_out(fit_whitening(before, labels), before, labels, everyone, everyone))):
        return 0.0

    def scores_after(fold: Fold) -> Tensor:
        taught = after[fold.kept], labels[fold.kept]
        return score(fit_whitening(*taught), after[fold.rows], *taught, everyone[fold.kept], label_count=label_count)[0]

    truth = labels[torch.cat([fold.rows for fold in folds])]
    both = torch.cat([fold.scores for fold in folds]), torch.cat([scores_after(fold) for fold in folds])
    losses_before, losses_after = (log_losses(scores, truth, fit_scale(scores, truth)) for scores in both)
    return paired_gain(losses_before - losses_after, truth)[1]
