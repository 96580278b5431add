"""One night, from the queue to its verdict. Running it again, or twice at once, is harmless."""

import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import sqlalchemy as sa
import torch
from torch import Tensor

from app.encoding.bases import ensure_base
from app.encoding.decoding.decode import LATEST_RULES
from app.encoding.encoder import Encoder
from app.encoding.reading import Reading, without_whole
from app.encoding.runtimes.hardware import Hardware, peak_megabytes
from app.encoding.stored import encode_missing, read_pixels, read_uploads, refuse_missing_images
from app.encoding.version_files import VersionFiles, read_version
from app.errors import NightschoolError
from app.learning.networks.pixels import RawPixels
from app.learning.recipes import AnySwrlOptions
from app.operations.nights import NightRequest, count_erased, refuse_rebuild_without_images
from app.settings import Settings
from app.store.database import Store
from app.store.fallback import open_last_good
from app.store.queries import lacks_template, reread_classifier
from app.store.tables import NightState, nights, samples
from worker.methods.contract import Candidate, Lessons, Run
from worker.methods.sleep import sleep
from worker.methods.swrl.night import swrl
from worker.night.attempt import Attempt, Superseded
from worker.night.examination import Contender, Examination, Outcome
from worker.night.publish import conclude, write_candidate, write_templates
from worker.night.shortlist import can_compare, prefers_second
from worker.night.snapshot import Snapshot, store_roles, take_snapshot

FEWEST_INITIAL_IMAGES = 20
TRAINED, ENCODED = 0.9, 0.97  # progress at the end of each stage
JUDGED = (NightState.PROMOTED, NightState.REJECTED, NightState.AWAITING_APPROVAL)


class Skipped(NightschoolError):
    pass


class Night:
    def __init__(self, store: Store, settings: Settings, attempt: Attempt) -> None:
        torch.set_num_threads(settings.threads)
        self.store, self.settings, self.attempt = store, settings, attempt
        self.hardware = Hardware(settings.device, settings.threads)
        self.request = NightRequest.model_validate(attempt.night.request)
        self.active, self.active_files = open_last_good(
            store,
            attempt.night.classifier_id,
            lambda version: (version, read_version(store.blobs, version.folder, version.manifest_sha256)),
        )
        with store.read() as connection:
            self.classifier = reread_classifier(connection, attempt.night.classifier_id)
            if self.classifier.active_version != self.active.number:
                raise Superseded
            if self.request.is_rebuild:
                refuse_rebuild_without_images(connection, self.classifier)
            has_erased = count_erased(connection, self.classifier) > 0
        self.start = self.active_files
        backbone = self.request.backbone or self.active.backbone
        self.options = self.request.method_options(backbone, keep_images=self.classifier.keep_images)
        self.method = "swrl" if isinstance(self.options, AnySwrlOptions) else "sleep"
        if self.request.is_rebuild:
            self.start = ensure_base(store, backbone, self.classifier.settings["input_size"])
        # Erased images cannot be read again, so their classifier keeps the rules that their templates were made by.
        rules = self.active.decoding_rules if has_erased else LATEST_RULES
        self.reading = Reading(without_whole(self.request.crop or self.active.crop), rules)
        # Then the active version's templates are also those of the network that the night starts from.
        self.continues = (self.start.folder, self.reading) == (self.active_files.folder, Reading.of(self.active))
        self.not_found: set[str] = set()  # samples whose image went while the night ran
        self._read = partial(read_pixels, store, self.hardware, self.classifier.id)
        self.is_initial = self.start.manifest["kind"] == RawPixels.kind

    def run(self) -> NightState:
        started = time.monotonic()
        snapshot = self._snapshot()
        return self._offer(snapshot, self._train(snapshot), started)

    def _offer(self, snapshot: Snapshot, candidate: Candidate, started: float) -> NightState:
        if not all(weights.isfinite().all() for weights in candidate.network.parameters()):
            raise NightschoolError("Training diverged. Lower `learning_rate`. The active version is unchanged.")
        source = self.start.manifest["source"]
        version, files = write_candidate(self.store, self.attempt, candidate, source, snapshot.change, self.reading)
        encoder = Encoder(files, self.hardware)
        templates = self._templates(snapshot, candidate, encoder)
        outcome = self._judge(snapshot.without(self.not_found), candidate, files, templates)
        if not outcome.passed and candidate.without_shortcut:  # its version gets no number, and is pruned
            return self._offer(snapshot, candidate.without_shortcut(), started)
        trained = snapshot.training | (snapshot.trained_before & (not self.request.is_rebuild))
        write_templates(self.store, version, snapshot, templates, trained)
        refuse_missing_images(self.store, encode_missing(self.store, version, encoder))
        report = {
            "request": self.request.model_dump(),
            "method": self.method,
            "options": asdict(self.options),
            "device": self.hardware.name,
            "from_version": self.active.number,
            "input_size": encoder.input_size,
            "samples": {
                "trained": int(snapshot.training.sum()) + len(snapshot.unlabelled_ids),
                "held_out": int(snapshot.held_out.sum()),
                "new": int(snapshot.fresh.sum()),
                "without_image": int((~snapshot.has_image).sum()),
                "templates": int(snapshot.kept.sum()),
            },
            "training": candidate.notes,
            "gate": outcome.findings,
            "peak_megabytes": peak_megabytes(),
            "seconds": round(time.monotonic() - started, 1),
        }
        return conclude(self.store, self.attempt, self.classifier, version, outcome, report)

    def _snapshot(self) -> Snapshot:
        with self.store.read() as connection:
            lacking = connection.scalar(sa.select(sa.exists().where(lacks_template(self.active), samples.c.has_image)))
        if lacking:
            not_found = encode_missing(self.store, self.active, Encoder(self.active_files, self.hardware))
            refuse_missing_images(self.store, not_found)
        snapshot = take_snapshot(
            self.store,
            self.active,
            budget=self.settings.templates_per_label,
            hold_out=self.request.gate,
            rebuild=self.request.is_rebuild,
            with_unlabelled=self.is_initial,
        )
        self._require_evidence(snapshot)
        stored = self.store.blobs.image_ids(self.classifier.id)
        refuse_missing_images(self.store, [id for id in snapshot.ids_where(snapshot.has_image) if id not in stored])
        with self.store.write() as connection:
            same = nights.c.classifier_id == self.classifier.id, nights.c.snapshot_hash == snapshot.content_hash
            judged = connection.scalar(sa.select(nights.c.id).where(*same, nights.c.state.in_(JUDGED)).limit(1))
            if self.attempt.night.due_at is not None and judged is not None:
                raise Skipped(f"No labelled sample has changed since night {judged}.")
            self.attempt.update(connection, method=self.method, snapshot_hash=snapshot.content_hash)
            store_roles(connection, snapshot)
        return snapshot

    def _require_evidence(self, snapshot: Snapshot) -> None:
        if self.request.is_rebuild:
            return
        if self.is_initial:
            if (count := snapshot.image_count) < FEWEST_INITIAL_IMAGES:
                raise Skipped(
                    f"The first night of `pixels` needs {FEWEST_INITIAL_IMAGES} images, with or without labels, and "
                    f"there are {count}. Add more; thousands are best."
                )
            if not snapshot.has_image.all():
                raise Skipped(
                    "Some images were erased before the first night. Delete those samples, then teach them anew."
                )
        elif len(snapshot.label_ids) < 2:
            raise Skipped("A night needs two labels to tell apart. Teach samples of another label.")
        elif self.request.gate and (shortfall := self._examination(snapshot).shortfall()):
            raise Skipped(shortfall)
        elif self.method == "swrl" and not (snapshot.fresh & snapshot.has_image & snapshot.training).any():
            raise Skipped("SWRL learns only from images taught since the active version's night. Teach some more.")

    def _train(self, snapshot: Snapshot) -> Candidate:
        rows = snapshot.training.nonzero()[:, 0]
        network = self.start.load_network()
        teachable = snapshot.image_count >= FEWEST_INITIAL_IMAGES if self.is_initial else len(snapshot.label_ids) > 1
        if not teachable:
            return Candidate(network=network)  # a rebuild with nothing to learn
        templates = snapshot.templates[rows]
        if not self.continues and len(rows):
            templates = self._encode(Encoder(self.start, self.hardware), snapshot.ids_of(rows), lambda _: 0.0)
        first_night = self.request.is_rebuild or self.active.number == 0
        lessons = Lessons(
            templates=templates.float(),
            labels=snapshot.labels[rows].unique(return_inverse=True)[1],
            keys=torch.tensor([int(id[-15:], 16) for id in snapshot.ids_of(rows)], dtype=torch.long),
            groups=snapshot.groups[rows],
            fresh=snapshot.fresh[rows] | first_night,
            has_image=snapshot.has_image[rows],
            all_have_images=bool(snapshot.has_image.all()),
            images=lambda chosen, size: self._pixels(snapshot.ids_of(rows[chosen]), size),
            unlabelled_images=lambda size: self._pixels(snapshot.unlabelled_ids, size),
            memory=self.start.load_memory,
        )
        run = Run(
            device=self.hardware.device,
            generator=torch.Generator().manual_seed(self.request.seed),
            budget_seconds=self.request.time_budget_seconds,
            input_size=self.classifier.settings["input_size"],
            first_night=first_night,
            progress=lambda fraction: self.attempt.progress(TRAINED * fraction),
            prefers_second=partial(prefers_second, snapshot, self._pixels) if can_compare(snapshot) else None,
        )
        if isinstance(self.options, AnySwrlOptions):
            return swrl(network, lessons, self.options, run)
        return sleep(network, lessons, self.options, run)

    def _templates(self, snapshot: Snapshot, candidate: Candidate, encoder: Encoder) -> Tensor:
        """Encode each sample as the candidate will be served, and carry over those that have no image."""
        templates = torch.zeros(len(snapshot.sample_ids), 2, len(encoder.files.manifest["probe"]), dtype=torch.float16)
        carried = ~snapshot.has_image | (candidate.carries_all and self.continues)
        if carried.any():
            assert candidate.carry is not None
            templates[carried] = candidate.carry(snapshot.templates[carried].float(), snapshot.fresh[carried]).half()
        if len(rows := (~carried).nonzero()[:, 0]):
            templates[rows] = self._encode(
                encoder, snapshot.ids_of(rows), lambda done: TRAINED + (ENCODED - TRAINED) * done
            )
        return templates

    def _judge(self, snapshot: Snapshot, candidate: Candidate, files: VersionFiles, templates: Tensor) -> Outcome:
        if not templates.isfinite().all():
            raise NightschoolError("The candidate's templates are not finite. The active version is unchanged.")
        if not self.request.gate:
            return Outcome(True, "The gate was turned off.")
        self._require_evidence(snapshot)  # again, since samples may have been deleted
        outcome = self._examination(snapshot).judge(
            Contender(self.active_files, snapshot.templates, partial(self._read, reading=Reading.of(self.active))),
            Contender(files, templates, self._pixels),
            candidate.stand_ins,
            rebuild=self.request.is_rebuild,
            budget=self.settings.templates_per_label,
        )
        return outcome if candidate.doubt is None else Outcome(False, candidate.doubt, outcome.findings)

    def _examination(self, snapshot: Snapshot) -> Examination:
        return Examination(snapshot, self.classifier.settings["k"])

    def _pixels(self, sample_ids: list[str], size: int) -> Tensor:
        return self._read(sample_ids, size, self.reading)

    def _encode(self, encoder: Encoder, sample_ids: list[str], progress: Callable[[float], float]) -> Tensor:
        """A sample that was deleted meanwhile gets zeros, which have no row to be stored with."""
        encoded: dict[str, Tensor] = {}
        for uploads in read_uploads(self.store, self.classifier.id, sample_ids):
            encoded |= zip(uploads, encoder.encode(list(uploads.values()), self.reading), strict=True)
            self.attempt.progress(progress(len(encoded) / len(sample_ids)))
        not_found = [sample_id for sample_id in sample_ids if sample_id not in encoded]
        refuse_missing_images(self.store, not_found)
        self.not_found.update(not_found)
        blank = torch.zeros(2, len(encoder.files.manifest["probe"]), dtype=torch.float16)
        return torch.stack([encoded.get(sample_id, blank) for sample_id in sample_ids])
