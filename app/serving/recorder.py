"""Writing down what was answered, and which keys were used, off the request path."""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from app.serving.drift import check_drift
from app.store.database import Store
from app.store.prediction_log import append
from app.store.tables import classifiers, keys, now

WRITE_SECONDS = 0.5  # feedback on another server waits this long at most for its prediction
MOST_WAITING = 100_000  # predictions, about 50 MB; through a longer outage the oldest are dropped
CHECK_DRIFT_EVERY = 25  # predictions; a check takes about 10 ms
KEY_USE_SECONDS = 60  # a key's last use is stored no more often


class Recorder:
    def __init__(self, store: Store) -> None:
        self._store, self._writing = store, threading.Lock()
        self._waiting: deque[tuple[str, dict[str, Any]]] = deque(maxlen=MOST_WAITING)  # with their classifiers' ids
        self._unchecked = Counter[str]()  # predictions since the last check for drift, by classifier id
        self._used_key_ids: deque[str] = deque()
        self._key_noted_at: dict[str, float] = {}

    def note_predictions(self, classifier_id: str, rows: Iterable[dict[str, Any]]) -> None:
        self._waiting.extend([(classifier_id, row) for row in rows])

    def note_key(self, key_id: str) -> None:
        if time.monotonic() - self._key_noted_at.get(key_id, -KEY_USE_SECONDS) >= KEY_USE_SECONDS:
            self._key_noted_at[key_id] = time.monotonic()
            self._used_key_ids.append(key_id)

    def write(self) -> None:
        """Store what was noted so far. If that fails, it is kept for the next call."""
        with self._writing:
            taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
            key_ids = [self._used_key_ids.popleft() for _ in range(len(self._used_key_ids))]
            if not (taken or key_ids):
                return
            by_classifier = defaultdict(list)
            for classifier_id, row in taken:
                by_classifier[classifier_id].append(row)
            try:
                with self._store.write() as connection:
                    existing = sa.select(classifiers.c.id).where(classifiers.c.id.in_(by_classifier))
                    for classifier_id in (written := connection.scalars(existing).all()):
                        append(connection, classifier_id, by_classifier[classifier_id])
                    if key_ids:
                        connection.execute(keys.update().where(keys.c.id.in_(key_ids)).values(last_used_at=now()))
            except BaseException:
                self._waiting.extend(taken)
                self._used_key_ids.extend(key_ids)
                raise
            self._unchecked.update({classifier_id: len(by_classifier[classifier_id]) for classifier_id in written})

    def look_for_drift(self) -> None:
        with self._writing:
            due = [classifier_id for classifier_id, count in self._unchecked.items() if count >= CHECK_DRIFT_EVERY]
            for classifier_id in due:
                del self._unchecked[classifier_id]
        for classifier_id in due:
            check_drift(self._store, classifier_id)
