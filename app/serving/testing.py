"""Asking a version about the test samples, exactly as a prediction would."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from itertools import batched

import sqlalchemy as sa
import torch

from app.encoding.encoder import Encoded, unpack
from app.encoding.stored import CHUNK, encode_stored, read_uploads
from app.errors import Conflict
from app.learning.evidence.groups import find_groups
from app.serving.background import in_background
from app.serving.served import Served
from app.store.database import Store
from app.store.queries import has_template
from app.store.tables import Row, labels, samples, templates

NEIGHBOR_COUNT = 5
MOST_GROUPED = 2000  # rows of a label at a time, since grouping is quadratic. Bursts lie together.
WAIT_SECONDS = 3  # for a result, before a request is told to come back
MOST_RESULTS = 8  # kept in memory, one for each version: enough to compare those that a classifier keeps by default
FRESH_SECONDS = 5  # a result that teaching has overtaken is still given to a client that was waiting for it so lately


@dataclass(frozen=True, kw_only=True)
class Outcome:
    sample_id: str
    label_id: str
    answered_id: str  # the first candidate
    confidence: float
    novelty: float
    group: int  # near-copies among the test samples share one
    like_taught: bool  # it is a near-copy of a taught sample, or a night read it before it became a test sample

    @property
    def is_right(self) -> bool:
        return self.answered_id == self.label_id


def read_test_samples(connection: sa.Connection, classifier_id: str) -> Sequence[Row]:
    """Those of archived labels are left out."""
    query = sa.select(samples.c.id, samples.c.label_id, samples.c.held_out).join(labels)
    query = query.where(samples.c.classifier_id == classifier_id, samples.c.is_test, ~labels.c.archived)
    return connection.execute(query.order_by(samples.c.id)).all()


def ask_test_samples(store: Store, served: Served, classifier: Row, progress: Callable[[float], None]) -> list[Outcome]:
    """A sample whose image is missing is left out."""
    with store.read() as connection:
        tests = {row.id: row for row in read_test_samples(connection, classifier.id)}
    taught, asked, answers, mu = served.taught(classifier), [], [], []
    if not taught.members:
        raise Conflict(f"Classifier {classifier.name!r} has no taught sample to answer from. Teach it first.")
    for sample_ids, encoded in _encode(store, served, list(tests), with_patches=served.inspects(classifier)):
        answers += served.answer(classifier, encoded, among=None, top_k=1, neighbor_count=NEIGHBOR_COUNT).answers
        asked += [tests[sample_id] for sample_id in sample_ids]
        mu.append(encoded.templates[:, 0].clone())
        progress(len(asked) / len(tests))
    if not asked:
        return []
    groups = _groups(torch.cat(mu), [row.label_id for row in asked], taught.copy_distance)
    return [
        Outcome(
            sample_id=row.id,
            label_id=row.label_id,
            answered_id=answer.candidates[0][0],
            confidence=round(answer.candidates[0][1], 6),
            novelty=round(answer.novelty, 6),
            group=group,
            like_taught=answer.like_taught or row.held_out is not None,
        )
        for row, answer, group in zip(asked, answers, groups, strict=True)
    ]


def _encode(
    store: Store, served: Served, sample_ids: list[str], *, with_patches: bool
) -> Iterator[tuple[list[str], Encoded]]:
    """What the network makes of a test image is stored, so it is encoded once. Its patches would be too large."""
    version = served.version
    if with_patches:
        for uploads in read_uploads(store, version.classifier_id, sample_ids):
            yield list(uploads), served.encode(list(uploads.values()), with_patches=True)
        return
    for part in batched(sample_ids, CHUNK, strict=False):
        with store.read() as connection:
            lacking = connection.scalars(
                sa.select(samples.c.id).where(samples.c.id.in_(part), ~has_template(version.id))
            )
            missing = lacking.all()
        encode_stored(store, version, served.encoder, missing)
        with store.read() as connection:
            query = sa.select(templates.c.sample_id, templates.c.data).order_by(templates.c.sample_id)
            rows = connection.execute(
                query.where(templates.c.version_id == version.id, templates.c.sample_id.in_(part))
            )
            stored = dict(rows.all())
        if stored:
            yield list(stored), Encoded(unpack(list(stored.values())), torch.empty(0))


def _groups(mu: torch.Tensor, label_ids: list[str], copy_distance: float) -> list[int]:
    seen: dict[str, int] = {}
    numbers: dict[tuple[str, int], int] = {}
    parts = []
    for label_id in label_ids:
        seen[label_id] = seen.get(label_id, -1) + 1
        parts.append(numbers.setdefault((label_id, seen[label_id] // MOST_GROUPED), len(numbers)))
    return find_groups(mu, torch.tensor(parts), fraction=0, least_distance=copy_distance).tolist()


@dataclass
class Asking:
    """One version's run over the test samples."""

    state: Hashable  # of the classifier, when it began
    result: Future[list[Outcome]] = field(init=False)
    progress: float = 0.0
    awaited_at: float | None = None  # when a request was last told to come back


class TestRuns:
    """Runs that go on between requests, one at a time, and their latest results."""

    def __init__(self) -> None:
        self._runs: dict[str, Asking] = {}  # by version id, the oldest first
        self._lock, self._turn = threading.Lock(), threading.Lock()

    def outcomes(
        self, version_id: str, state: Hashable, ask: Callable[[Callable[[float], None]], list[Outcome]]
    ) -> list[Outcome] | float:
        """Return the outcomes, or how far the run has come. It begins anew when the `state` has changed."""
        with self._lock:
            run = self._runs.pop(version_id, None)
            if run is None or (run.result.done() and not self._still_serves(run, state)):
                run = self._start(state, ask)
            self._runs = dict([*self._runs.items(), (version_id, run)][-MOST_RESULTS:])
        if not wait([run.result], WAIT_SECONDS).done:
            run.awaited_at = time.monotonic()
            return run.progress
        run.awaited_at = None
        return run.result.result()

    @staticmethod
    def _still_serves(run: Asking, state: Hashable) -> bool:
        is_awaited = run.awaited_at is not None and time.monotonic() - run.awaited_at < FRESH_SECONDS
        return is_awaited or (run.state == state and run.result.exception() is None)

    def _start(self, state: Hashable, ask: Callable[[Callable[[float], None]], list[Outcome]]) -> Asking:
        run = Asking(state)

        def note(progress: float) -> None:
            run.progress = progress

        def ask_in_turn() -> list[Outcome]:
            with self._turn:
                return ask(note)

        run.result = in_background(ask_in_turn)
        return run
