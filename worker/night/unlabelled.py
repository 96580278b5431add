"""What a night on a pretrained backbone makes of unlabelled images. `pixels` learns from them in its training."""

from dataclasses import replace

import torch
from torch import Tensor

from app.learning.day import fit_adapter
from app.learning.evidence.guessing import FEWEST_GUESSED, learn_variation
from worker.night.examination import Contender, day_of
from worker.night.plan import Start
from worker.night.snapshot import Snapshot

MOST_GUESSED = 2500  # the newest; each costs as much as teaching it
# On fewer held-out groups, the gate rejects most versions that are even 8 points better.
FEW_HELD_OUT = 20


def guessed_ids(snapshot: Snapshot) -> list[str]:
    has_labels = len(snapshot.labels[snapshot.training & snapshot.kept].unique()) > 1
    has_enough = len(snapshot.unlabelled_ids) >= FEWEST_GUESSED
    return snapshot.unlabelled_ids[-MOST_GUESSED:] if has_labels and has_enough else []


def should_only_guess(start: Start, snapshot: Snapshot) -> bool:
    """Tell whether to leave the network alone, so that every labelled sample can test what the others teach."""
    request = start.request
    is_free_to_choose = start.method == "sleep" and request.gate and not (request.options or request.is_rebuild)
    return (
        is_free_to_choose
        and start.active_files.is_pretrained
        and start.classifier.keep_images  # or the one night that can train the whole backbone would be spent
        and bool(snapshot.has_image.all())
        and not snapshot.trained_before.any()
        and len(snapshot.groups[snapshot.held_out].unique()) < FEW_HELD_OUT
        and len(guessed_ids(snapshot)) >= len(snapshot.sample_ids)
    )


def with_variation(new: Contender, unlabelled: list[Tensor], snapshot: Snapshot) -> Contender:
    """`unlabelled` is their mu, in parts. Guesses do not go by the held-out samples, so the gate can judge them."""
    if not unlabelled:
        return new
    day = day_of(snapshot, new, fresh=torch.zeros_like(snapshot.fresh))
    adapter = fit_adapter(new.files.description, day, None)
    return replace(new, variation=learn_variation(adapter, day.mu, day.labels, torch.cat(unlabelled)))
