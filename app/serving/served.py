"""One version of one classifier, as this process serves it."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from app.encoding.decoding.decode import Upload
from app.encoding.encoder import STORED_DTYPE, Encoded, Encoder, Look
from app.encoding.reading import Reading
from app.encoding.runtimes.hardware import Hardware
from app.encoding.stored import encode_missing, encode_stored, read_pixels
from app.encoding.variations import read_variation
from app.errors import BadInput, Conflict
from app.learning.day import Day, fit_adapter
from app.learning.evidence.calibration import calibrate
from app.learning.evidence.groups import copy_distance
from app.learning.matching.adapter import Adapter, Plain
from app.learning.matching.confidence import Calibration
from app.learning.matching.heat import evidence_heat
from app.learning.matching.patch_bank import PatchBank
from app.learning.matching.support import Answer, Inspected, Member, SupportSet, columns_of, mu_of
from app.learning.rows import spread_evenly
from app.serving.inspector import Inspector
from app.serving.shared_lock import SharedLock
from app.store.database import Store
from app.store.queries import (
    IS_TAUGHT,
    has_template,
    is_searched,
    normal_label_id,
    reread_classifier,
    template_under,
    was_trained,
)
from app.store.tables import Row, labels, samples, templates

MOST_FITTED = 16_000  # twice the rows that the covariance reads, so that leaving out the rest changes little
QUIET_SECONDS = 0.8  # without a change, before a refit: a burst of teaching then costs only one
REST_IN_REFITS = 15  # under a stream of changes, refitting leaves the cores to requests and the night


@dataclass(frozen=True)
class Answers:
    answers: list[Answer]
    labels: dict[str, Row]  # by id
    template_count: int


@dataclass(frozen=True)
class Taught:
    """One moment of a support set."""

    members: list[Member]  # oldest first, without those of archived labels
    labels: dict[str, Row]
    adapter: Adapter
    calibration: Calibration
    normal_label_id: str | None
    bank: PatchBank | None
    copy_distance: float


class Served:
    def __init__(self, store: Store, hardware: Hardware, version: Row, encoder: Encoder) -> None:
        self.version, self.encoder = version, encoder
        self._store, self._hardware = store, hardware
        self._lock = SharedLock()  # so that each core can match an image of its own
        self._change = self._fitted_change = -1
        self._members: dict[str, Member] = {}  # those that answer
        self._archived: dict[str, Member] = {}  # and those that would, if their label were not archived
        self._copy_distance = 0.0
        self._labels: dict[str, Row] = {}
        self._k: int | None = None  # the setting for plain kNN
        self._normal_label_id: str | None = None
        self._variation = read_variation(store, version)
        self._support, self._inspector = SupportSet(Plain(), Calibration()), Inspector(store, version, encoder)
        self._changed_at: float | None = None  # none once the last change is fitted
        self._rested_at = 0.0

    def encode(self, uploads: Sequence[Upload], *, with_patches: bool, look: Look | None = None) -> Encoded:
        return self.encoder.encode(uploads, Reading.of(self.version), with_patches=with_patches, look=look)

    def inspects(self, classifier: Row) -> bool:
        """Tell whether its answers need the images' patches."""
        self.sync(classifier.change)
        return self._inspector.bank is not None

    def sync(self, change: int) -> None:
        """Apply the stored changes that this process lacks, at least up to number `change`."""
        if change <= self._change:
            return
        with self._lock.writing():
            if change > self._change:
                self._apply_changes()

    def answer(
        self,
        classifier: Row,
        queries: Encoded,
        *,
        among: Collection[str] | None,
        top_k: int,
        neighbor_count: int,
        explain: bool = False,
    ) -> Answers:
        """Answer `among` these label names if given. Queries that come without their patches are not inspected."""
        self.sync(classifier.change)
        if self._support and self._support.adapter.voters != (self._k or 0):
            self.refit()
        mu, patches, offset = queries.templates[:, 0], queries.patches, self.encoder.patch_offset if explain else 0
        with self._lock.reading():
            bank, normal = self._inspector.bank, self._normal_label_id
        inspected = heat = None
        if bank and normal and patches.numel():  # outside the lock, since it takes far longer than the rest
            distances = bank.distances(patches)
            inspected, heat = Inspected(normal, bank.novelty(distances)), bank.heat(distances)
        with self._lock.reading():
            if not self._support and self._archived:
                raise Conflict(f"Every label of {classifier.name!r} is archived. Bring one back, or teach another.")
            if not self._support:
                raise Conflict(
                    f"Classifier {classifier.name!r} has no labelled samples. "
                    f"Teach it first: POST one to /v1/classifiers/{classifier.name}/samples."
                )
            allowed, support = None if among is None else self._label_ids(among), self._support
            answers = support.answer(
                mu, allowed=allowed, top_k=top_k, neighbor_count=neighbor_count, inspected=inspected
            )
            answers = [self._with_likeness(answer, query) for answer, query in zip(answers, mu, strict=True)]
            if explain:
                if heat is None:
                    if normal and support.has_label(normal):
                        directions = support.departure_from(normal, mu)
                    else:
                        directions = support.evidence_for([answer.candidates[0][0] for answer in answers])
                    heat = evidence_heat(patches, directions[:, offset : offset + patches.shape[2]])
                answers = [replace(answer, heat=cells) for answer, cells in zip(answers, heat, strict=True)]
            return Answers(answers, self._labels, len(support))

    def _with_likeness(self, answer: Answer, query: Tensor) -> Answer:
        if not answer.neighbors:
            return answer
        nearest = cosine_similarity(mu_of([member for member, _ in answer.neighbors]).float(), query.float()).max()
        return replace(answer, like_taught=1 - float(nearest) < self._copy_distance)

    def settle(self, classifier: Row) -> None:
        """Apply the changes, and fit the adapter to them now rather than in a moment."""
        self.sync(classifier.change)
        if self._fitted_change < self._change:
            self.refit()

    def taught(self, classifier: Row) -> Taught:
        """Return the support set with an adapter that is fitted to it."""
        self.settle(classifier)
        with self._lock.reading():
            members = [self._members[sample_id] for sample_id in sorted(self._members)]
            fitted = self._support.adapter, self._support.calibration
            return Taught(
                members, self._labels, *fitted, self._normal_label_id, self._inspector.bank, self._copy_distance
            )

    def read_members(self, sample_ids: Sequence[str]) -> list[Member]:
        """Return samples that need not be in the support set. One with no template gets it now, if it has its image."""
        wanted = samples.c.id.in_(sample_ids)
        with self._store.read() as connection:
            query = sa.select(samples.c.id).where(wanted, samples.c.has_image, ~has_template(self.version.id))
            lacking = connection.scalars(query).all()
        encode_stored(self._store, self.version, self.encoder, lacking)
        with self._store.read() as connection:
            return [self._member(row) for row in connection.execute(self._member_rows().where(wanted))]

    def refit_is_due(self) -> bool:
        return self._changed_at is not None and time.monotonic() >= min(
            self._changed_at + QUIET_SECONDS, self._rested_at
        )

    def refit(self, *, threads: int = 1) -> None:
        """Fit adapter and calibration beside the support set that is answering, then put the new one in its place."""
        started = time.monotonic()
        with self._lock.writing():
            before, change, self._changed_at = dict(self._members), self._change, None
        support, near = self._fit([before[sample_id] for sample_id in sorted(before)], threads)
        with self._lock.writing():
            if change < self._fitted_change:  # a later refit was quicker
                return
            support.remove(before.keys() - self._members.keys())
            support.put([member for id, member in self._members.items() if before.get(id) is not member])
            self._support, self._copy_distance, self._fitted_change = support, near, change
            self._inspector.fit()
        self._rested_at = time.monotonic() + REST_IN_REFITS * (time.monotonic() - started)

    def _fit(self, everyone: Sequence[Member], threads: int) -> tuple[SupportSet, float]:
        """Return the support set, and the distance of a near-copy."""
        if not (members := everyone):
            return SupportSet(Plain(), Calibration()), 0.0
        if len(everyone) > MOST_FITTED:  # more than adapter and calibration would read
            label_ids, columns = columns_of(everyone)
            members = [everyone[row] for row in spread_evenly(columns, max(3, MOST_FITTED // len(label_ids))).tolist()]
        day = Day(
            mu=mu_of(members),
            labels=columns_of(members)[1],
            fresh=torch.tensor([member.fresh for member in members]),
            has_image=torch.tensor([member.has_image for member in members]),
            images=lambda rows: read_pixels(
                self._store,
                self._hardware,
                self.version.classifier_id,
                [members[row].sample_id for row in rows.tolist()],
                self.encoder.input_size,
                Reading.of(self.version),
            ),
            network=self.encoder.files.load_network,
            variation=self._variation,
        )
        adapter = fit_adapter(self.encoder.files.description, day, self._k)
        trained = torch.tensor([member.trained for member in members])
        with ThreadPoolExecutor(threads) as pool:
            calibrating = pool.submit(calibrate, adapter, day.mu, day.labels, day.fresh, trained)
            support = SupportSet(adapter, Calibration(), everyone, pool)
            support.calibration = calibrating.result()
        return support, copy_distance(day.mu, day.labels, is_trained=bool(trained.any()))

    def _label_ids(self, names: Collection[str]) -> set[str]:
        ids = {row.name: id for id, row in self._labels.items() if row.name in names and self._support.has_label(id)}
        if unknown := [name for name in names if name not in ids]:
            raise BadInput(
                f"No sample has the label {unknown[0]!r}, or it is archived. Leave it out of `labels`.",
                parameter="labels",
            )
        return set(ids.values())

    def _apply_changes(self) -> None:
        version, of_classifier = self.version, samples.c.classifier_id == self.version.classifier_id
        with self._store.read() as connection:
            change = reread_classifier(connection, version.classifier_id).change
        # Whatever changed up to `change` has its template after this. Later changes are applied again next time.
        encode_missing(self._store, version, self.encoder, after_change=max(self._change, version.snapshot_change))
        with self._store.read() as connection:
            classifier = reread_classifier(connection, version.classifier_id)
            rewritten, self._k = classifier.last_rewrite > self._change, classifier.settings["k"]
            normal = normal_label_id(connection, classifier)
            query = self._member_rows().where(samples.c.change > self._change, is_searched(version))
            changed = connection.execute(query).all()
            labelled = sa.select(samples.c.id, samples.c.label_id, samples.c.has_image)
            everyone = self._members | self._archived if rewritten else {}
            current = connection.execute(labelled.where(of_classifier, IS_TAUGHT)).all() if everyone else []
            if rewritten or any(row.label_id not in self._labels for row in changed if row.label_id):
                named = connection.execute(labels.select().where(labels.c.classifier_id == version.classifier_id))
                self._labels = {label.id: label for label in named}

        gone = {row.id for row in changed if row.label_id is None or row.is_test}
        put: dict[str, Member] = {}
        for sample_id, label_id, has_image in current:
            if (known := everyone.pop(sample_id, None)) is None:
                continue
            has_moved = self._labels[label_id].archived != (sample_id in self._archived)
            if has_moved or known.label_id != label_id or known.has_image != has_image:
                put[sample_id] = replace(known, label_id=label_id, has_image=has_image)
        gone |= everyone.keys()
        put |= {row.id: self._member(row) for row in changed if row.label_id and not row.is_test}
        archived = {id: member for id, member in put.items() if self._labels[member.label_id].archived}
        for sample_id in gone | put.keys():
            self._archived.pop(sample_id, None)
        self._archived |= archived
        put = {id: member for id, member in put.items() if id not in archived}
        gone = (gone | archived.keys()) & self._members.keys()
        if self._fitted_change >= 0:  # before that it answers nothing, and the first refit takes every member
            self._support.remove(gone)
            self._support.put(list(put.values()))
        for sample_id in gone:
            del self._members[sample_id]
        self._members |= put
        good = [member for member in self._members.values() if member.label_id == normal] if normal else []
        self._inspector.follow(good)
        self._change, self._normal_label_id = change, normal
        if gone or put:
            self._changed_at = time.monotonic()

    def _member_rows(self) -> sa.Select[*tuple[object, ...]]:
        columns = [samples.c[name] for name in ("id", "label_id", "change", "held_out", "has_image", "is_test")]
        mu = sa.func.substr(templates.c.data, 1, self.encoder.mu_bytes, type_=sa.LargeBinary).label("mu")
        query = sa.select(*columns, templates.c.trained, mu).join(templates, template_under(self.version.id))
        return query.where(samples.c.classifier_id == self.version.classifier_id)

    def _member(self, row: Row) -> Member:
        return Member(
            sample_id=row.id,
            label_id=row.label_id,
            mu=np.frombuffer(row.mu, STORED_DTYPE),
            fresh=row.change > self.version.snapshot_change,
            trained=was_trained(row, self.version),
            has_image=row.has_image,
            change=row.change,
        )
