"""One version of one classifier, as this process serves it."""

import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa
import torch

from app.encoding.encoder import Encoder, unpack
from app.encoding.hardware import Hardware
from app.encoding.stored import encode_missing, read_pixels
from app.errors import BadInput, Conflict
from app.learning.adapter import Plain
from app.learning.calibration import Calibration, calibrate
from app.learning.day import Day, fit_adapter
from app.learning.support import Answer, Member, SupportSet
from app.store.database import Store
from app.store.queries import reread_classifier, template_under
from app.store.tables import Row, labels, samples, templates

QUIET_SECONDS = 0.8
REST_IN_REFITS = 15  # under a stream of changes, refitting leaves the cores to requests and the night


@dataclass(frozen=True)
class Answers:
    answers: list[Answer]
    label_names: dict[str, str]


class Served:
    def __init__(self, store: Store, hardware: Hardware, version: Row, encoder: Encoder) -> None:
        self.version, self.encoder = version, encoder
        self._store, self._hardware = store, hardware
        self._lock = threading.Lock()
        self._change = -1
        self._members: dict[str, Member] = {}
        self._label_names: dict[str, str] = {}
        self._support = SupportSet(Plain(), Calibration())
        self._changed_at: float | None = None  # none once the last change is fitted
        self._rested_at = 0.0

    def sync(self, change: int) -> None:
        """Apply the stored changes that this process lacks, at least up to number `change`."""
        if change <= self._change:
            return
        with self._lock:
            if change > self._change:
                self._apply_changes()

    def answer(
        self, classifier: Row, mu: torch.Tensor, *, among: Collection[str] | None, top_k: int, neighbor_count: int
    ) -> Answers:
        """Answer queries [rows, width], choosing `among` these label names if given."""
        self.sync(classifier.change)
        with self._lock:
            if not self._support:
                raise Conflict(
                    f"Classifier {classifier.name!r} has no labelled samples. "
                    f"Teach it first: POST one to /v1/classifiers/{classifier.name}/samples."
                )
            allowed = None if among is None else self._label_ids(among)
            answers = self._support.answer(mu, allowed=allowed, top_k=top_k, neighbor_count=neighbor_count)
            return Answers(answers, self._label_names)

    def refit_is_due(self) -> bool:
        return self._changed_at is not None and time.monotonic() >= min(
            self._changed_at + QUIET_SECONDS, self._rested_at
        )

    def refit(self) -> None:
        """Fit adapter and calibration beside the support set that is answering, then put the new one in its place."""
        started = time.monotonic()
        with self._lock:
            before, self._changed_at = dict(self._members), None
        support = self._fit([before[sample_id] for sample_id in sorted(before)])
        with self._lock:
            support.remove(before.keys() - self._members.keys())
            support.put([member for id, member in self._members.items() if before.get(id) is not member])
            self._support = support
        self._rested_at = time.monotonic() + REST_IN_REFITS * (time.monotonic() - started)

    def _fit(self, members: Sequence[Member]) -> SupportSet:
        if not members:
            return SupportSet(Plain(), Calibration())
        columns: dict[str, int] = {}
        day = Day(
            mu=torch.stack([member.mu for member in members]),
            labels=torch.tensor([columns.setdefault(member.label_id, len(columns)) for member in members]),
            fresh=torch.tensor([member.fresh for member in members]),
            has_image=torch.tensor([member.has_image for member in members]),
            images=lambda rows: read_pixels(
                self._store,
                self._hardware,
                self.version.classifier_id,
                [members[row].sample_id for row in rows.tolist()],
                self.encoder.input_size,
            ),
            network=self.encoder.files.load_network,
        )
        adapter = fit_adapter(self.encoder.files.description["adapter"], day)
        trained = torch.tensor([member.trained for member in members])
        support = SupportSet(adapter, calibrate(adapter, day.mu, day.labels, day.fresh, trained))
        support.put(members)
        return support

    def _label_ids(self, names: Collection[str]) -> set[str]:
        ids = {name: id for id, name in self._label_names.items() if name in names and self._support.has_label(id)}
        if unknown := [name for name in names if name not in ids]:
            raise BadInput(f"No sample has the label {unknown[0]!r}. Leave it out of `labels`, or teach it first.")
        return set(ids.values())

    def _apply_changes(self) -> None:
        version, own = self.version, samples.c.classifier_id == self.version.classifier_id
        with self._store.read() as connection:
            change = reread_classifier(connection, version.classifier_id).change
        # Whatever changed up to `change` has its template after this. Later changes are applied again next time.
        encode_missing(self._store, version, self.encoder, after_change=self._change)
        with self._store.read() as connection:
            rewritten = reread_classifier(connection, version.classifier_id).last_rewrite > self._change
            columns = [samples.c[name] for name in ("id", "label_id", "change", "held_out", "has_image")]
            query = sa.select(*columns, templates.c.data).join(templates, template_under(version.id))
            changed = connection.execute(query.where(own, samples.c.change > self._change)).all()
            current = connection.execute(sa.select(*columns).where(own)).all() if rewritten else None
            if rewritten or any(row.label_id not in self._label_names for row in changed if row.label_id):
                named = connection.execute(labels.select().where(labels.c.classifier_id == version.classifier_id))
                self._label_names = {label.id: label.name for label in named}

        gone = {row.id for row in changed if row.label_id is None}
        put: dict[str, Member] = {}
        if current is not None:
            gone |= self._members.keys() - {row.id for row in current if row.label_id}
            for row in current:
                known = self._members.get(row.id)
                if known and row.label_id and (known.label_id, known.has_image) != (row.label_id, row.has_image):
                    put[row.id] = replace(known, label_id=row.label_id, has_image=row.has_image)
        put |= {row.id: self._member(row) for row in changed if row.label_id}
        gone &= self._members.keys()
        self._support.remove(gone)
        self._support.put(list(put.values()))
        for sample_id in gone:
            del self._members[sample_id]
        self._members |= put
        self._change = change
        if gone or put:
            self._changed_at = time.monotonic()

    def _member(self, row: Row) -> Member:
        fresh = row.change > self.version.snapshot_change
        return Member(
            sample_id=row.id,
            label_id=row.label_id,
            mu=unpack([row.data])[0, 0].clone(),
            fresh=fresh,
            trained=not fresh and not row.held_out,
            has_image=row.has_image,
        )
