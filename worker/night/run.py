"""One night, from its snapshot to its verdict. Running it again, or twice at once, is harmless."""

import time
from dataclasses import replace
from functools import partial

import sqlalchemy as sa
import torch

from app.encoding.encoder import Encoder
from app.encoding.patches import read_patches
from app.encoding.reading import Reading
from app.encoding.runtimes.hardware import Hardware
from app.encoding.stored import encode_missing, refuse_missing_images
from app.encoding.variations import read_variation
from app.operations.readiness import Skipped
from app.settings import Settings
from app.store.database import Store
from app.store.queries import lacks_template
from app.store.tables import NightState, nights, samples
from worker.methods.contract import Candidate, Run
from worker.night.attempt import Attempt
from worker.night.examination import Contender, examine, examine_in_folds, require_evidence
from worker.night.images import NightImages
from worker.night.plan import Start, plan_night, read_start
from worker.night.publish import conclude, write_candidate, write_support
from worker.night.report import report_of
from worker.night.snapshot import Snapshot, store_roles, take_snapshot
from worker.night.support import Encoding, carry_patches, encode_samples
from worker.night.testing import compare_on_test_samples, report_on_tests, with_test_veto
from worker.night.training import train
from worker.night.unlabelled import guessed_ids, should_only_guess, with_variation

TRAINED, ENCODED, TESTED = 0.7, 0.93, 0.99  # the progress at the end of each stage
JUDGED = (NightState.PROMOTED, NightState.REJECTED, NightState.AWAITING_APPROVAL)


def run_night(store: Store, settings: Settings, attempt: Attempt) -> NightState:
    started = time.monotonic()
    torch.set_num_threads(settings.threads)
    hardware = Hardware(settings.device, settings.threads)

    start = read_start(store, attempt.night)
    snapshot = _take_snapshot(store, hardware, start, budget=settings.templates_per_label)
    only_guesses = _begin(store, attempt, start, snapshot)
    plan = plan_night(store, start, has_every_image=bool(snapshot.has_image.all()))
    images = NightImages(store, hardware, start.classifier.id, plan.reading, plan.network.input_size)

    run = Run(
        device=hardware.device,
        generator=torch.Generator().manual_seed(start.request.seed),
        budget_seconds=start.request.time_budget_seconds,
        progress=lambda fraction: attempt.progress(TRAINED * fraction),
    )
    if only_guesses:
        candidate = Candidate(network=plan.network, is_trained=False, notes={"steps": 0})
    else:
        candidate = train(start, plan, snapshot, images, run)
    version, files = write_candidate(store, attempt, candidate, plan, snapshot.change)

    encoder, unlabelled_ids = Encoder(files, hardware), guessed_ids(snapshot) if files.is_pretrained else []
    encode = Encoding(
        encoder=encoder,
        images=images,
        progress=lambda fraction: attempt.progress(TRAINED + (ENCODED - TRAINED) * fraction),
        total=int(snapshot.has_image.sum()) + len(unlabelled_ids),
    )
    templates, patches = encode_samples(snapshot, candidate, encode)
    erased_good = snapshot.ids_where(snapshot.needs_patches & ~snapshot.has_image)
    if stored := read_patches(store, start.active, erased_good, encoder.patch_channels):
        patches |= carry_patches(stored, snapshot, Encoder(start.active_files, hardware), encode)
    unlabelled = [encoded.templates[:, 0] for encoded in encode(unlabelled_ids)]
    new_without_held_out = partial(with_variation, Contender(files, templates, images), unlabelled)

    active_size = start.active_files.description["input_size"]
    active_images = NightImages(store, hardware, start.classifier.id, Reading.of(start.active), active_size)
    active = Contender(start.active_files, snapshot.templates, active_images, read_variation(store, start.active))
    remaining = snapshot.without(images.deleted_ids)
    if candidate.is_trained or snapshot.trained_before.any() or not start.request.gate or start.request.is_rebuild:
        new = new_without_held_out(snapshot)
        verdict = examine(start, remaining, active, new, candidate)
    else:
        verdict = examine_in_folds(start, remaining, active, new_without_held_out)
        new = new_without_held_out(
            replace(remaining, held_out=torch.zeros_like(snapshot.held_out))
        )  # all had their turn

    trained = snapshot.training | (snapshot.trained_before & (not start.request.is_rebuild))
    write_support(store, version, snapshot, new, patches, trained)
    refuse_missing_images(store, encode_missing(store, version, encoder))  # for what was taught meanwhile
    tests = compare_on_test_samples(
        store, hardware, start, version, encoder, lambda part: attempt.progress(ENCODED + (TESTED - ENCODED) * part)
    )
    verdict = with_test_veto(start, verdict, tests)
    report = report_of(start, snapshot, candidate, new.variation, verdict, hardware, time.monotonic() - started)
    report["test"] = report_on_tests(tests)
    return conclude(store, attempt, start.classifier, version, verdict, report)


def _take_snapshot(store: Store, hardware: Hardware, start: Start, *, budget: int) -> Snapshot:
    with store.read() as connection:
        lacking = connection.scalar(sa.select(sa.exists().where(lacks_template(start.active), samples.c.has_image)))
    if lacking:
        refuse_missing_images(store, encode_missing(store, start.active, Encoder(start.active_files, hardware)))
    request = start.request
    return take_snapshot(store, start.active, budget=budget, hold_out=request.gate, rebuild=request.is_rebuild)


def _begin(store: Store, attempt: Attempt, start: Start, snapshot: Snapshot) -> bool:
    """Stop now if the night would be in vain, and otherwise record what it is working on.

    Returns whether it only learns from the unlabelled images. That is tried once, and the next night trains.
    """
    require_evidence(start, snapshot)
    has_news = (snapshot.fresh & snapshot.has_image & snapshot.training).any()
    if start.method == "swrl" and not (has_news or start.needs_no_comparison):
        raise Skipped("SWRL learns only from images taught since the active version's night. Teach some more.")
    stored = store.blobs.image_ids(start.classifier.id)
    refuse_missing_images(store, [id for id in snapshot.ids_where(snapshot.has_image) if id not in stored])
    with store.write() as connection:

        def night_that_judged(content_hash: str) -> str | None:
            same = nights.c.classifier_id == start.classifier.id, nights.c.snapshot_hash == content_hash
            return connection.scalar(sa.select(nights.c.id).where(*same, nights.c.state.in_(JUDGED)).limit(1))

        guessing_hash = f"guessed {snapshot.content_hash}"
        only_guesses = should_only_guess(start, snapshot) and not night_that_judged(guessing_hash)
        content_hash = guessing_hash if only_guesses else snapshot.content_hash
        is_optional = start.night.due_at is not None and not start.active.must_forget
        if is_optional and (judged := night_that_judged(content_hash)):
            raise Skipped(f"No labelled sample has changed since night {judged}.")
        attempt.update(connection, method=start.method, snapshot_hash=content_hash)
        store_roles(connection, snapshot)
    return only_guesses
