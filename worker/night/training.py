"""Handing a snapshot's samples to the night's method."""

import torch

from app.errors import NightschoolError
from app.learning.networks.pixels import RawPixels
from app.learning.recipes import AnySwrlOptions
from app.operations.readiness import FEWEST_INITIAL_IMAGES
from worker.methods.contract import Candidate, Lessons, Past, Run
from worker.methods.encoding import encode
from worker.methods.sleep import sleep
from worker.methods.swrl.consolidation import swrl
from worker.night.images import NightImages
from worker.night.plan import Plan, Start
from worker.night.snapshot import Snapshot

KEY_DIGITS = 15  # of a sample's id, in hexadecimal: as many as fit in 63 bits


def train(start: Start, plan: Plan, snapshot: Snapshot, images: NightImages, run: Run) -> Candidate:
    is_raw = isinstance(plan.network, RawPixels)
    if snapshot.image_count < FEWEST_INITIAL_IMAGES if is_raw else len(snapshot.label_ids) < 2:
        return Candidate(network=plan.network)  # a rebuild with nothing to learn
    lessons, options = _lessons(start, plan, snapshot, images, run.part(0, 0)), start.options
    if isinstance(options, AnySwrlOptions):
        candidate = swrl(plan.network, lessons, options, run)
    else:
        candidate = sleep(plan.network, lessons, options, run)
    if not all(weights.isfinite().all() for weights in candidate.network.parameters()):
        raise NightschoolError("Training diverged. Lower `learning_rate`. The active version is unchanged.")
    return candidate


def _lessons(start: Start, plan: Plan, snapshot: Snapshot, images: NightImages, run: Run) -> Lessons:
    templates, fresh = snapshot.templates, snapshot.fresh | (not plan.continues or start.needs_no_comparison)
    if not plan.continues and snapshot.sample_ids:
        everyone = torch.arange(len(snapshot.sample_ids))
        templates = encode(plan.network.to(run.device), images.rows_of(snapshot.sample_ids), everyone, run).half()
        plan.network.cpu()
    rows = snapshot.training.nonzero()[:, 0]
    keys = torch.tensor([int(sample_id[-KEY_DIGITS:], 16) for sample_id in snapshot.sample_ids], dtype=torch.long)
    return Lessons(
        templates=templates[rows].float(),
        labels=snapshot.labels[rows].unique(return_inverse=True)[1],
        keys=keys[rows],
        groups=snapshot.groups[rows],
        fresh=fresh[rows],
        has_image=snapshot.has_image[rows],
        images=images.rows_of([*snapshot.ids_of(rows), *snapshot.unlabelled_ids]),
        unlabelled_count=len(snapshot.unlabelled_ids),
        memory=plan.origin.load_memory() if plan.continues else {},
        past=Past(
            templates=templates,
            labels=snapshot.labels,
            keys=keys,
            fresh=fresh,
            has_image=snapshot.has_image,
            images=images.rows_of(snapshot.sample_ids),
            held_out=snapshot.held_out,
        ),
    )
