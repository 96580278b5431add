"""The versions that this process serves, kept up to date off the request path."""

import logging
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakValueDictionary

import sqlalchemy as sa

from app.encoding.encoder import Encoder
from app.encoding.runtimes.hardware import Hardware
from app.encoding.version_files import MODEL_LOCK, read_version
from app.errors import NightschoolError, NotFound, StoreUnavailable
from app.serving.served import Served
from app.store.database import Store
from app.store.fallback import open_last_good
from app.store.queries import reread_classifier
from app.store.tables import Row, classifiers, versions

# Each look at the store costs a few milliseconds, which predictions and nights would otherwise have.
FIT_POLL_SECONDS = 0.2  # a refit is to be over within two seconds of a change
FOLLOW_POLL_SECONDS = 0.5  # loading a promoted version takes longer than this anyway
RETRY_SECONDS = 30  # after a version failed to load; each try takes seconds of a core from predictions
OUTAGE_SECONDS = 1  # a further pause after an error, so that an outage does not flood the log
MOST_ON_TRIAL = 2  # versions that are loaded without being active: enough to compare two
TRIAL_SECONDS = 600  # for which one stays loaded after its last use

log = logging.getLogger(__name__)


class Registry:
    """A swap replaces one entry, after the new version is loaded, checked and warm. Requests keep the one they took."""

    def __init__(self, store: Store, hardware: Hardware, *, capacity: int, most_networks: int) -> None:
        self._store, self._hardware = store, hardware
        self._capacity, self._most_networks = capacity, most_networks
        self._served: OrderedDict[str, Served] = OrderedDict()  # by classifier id, least recently used first
        self._encoders: WeakValueDictionary[str, Encoder] = WeakValueDictionary()  # by folder, so version 0 is shared
        self._swap_locks: defaultdict[str, threading.RLock] = defaultdict(threading.RLock)
        self._failed_at: dict[tuple[str, int], float] = {}  # by classifier id and activation
        self._on_trial: dict[str, tuple[Served, float]] = {}  # by version id, with its last use, the oldest first
        self._lock, self._loading_trial = threading.Lock(), threading.Lock()
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._watch, args=[duty, seconds], daemon=True)
            for duty, seconds in ((self._keep_fitted, FIT_POLL_SECONDS), (self._follow, FOLLOW_POLL_SECONDS))
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def get(self, classifier: Row) -> Served:
        with self._lock:
            if served := self._served.get(classifier.id):
                self._served.move_to_end(classifier.id)
        # The previous version answers while the next one loads, unless it was deleted: it could then learn no sample.
        if served and (served.version.number == classifier.active_version or self._existing([served.version.id])):
            return served
        with self.swap_lock(classifier.id):
            loaded = self._served.get(classifier.id)
            return loaded if loaded and loaded is not served else self._load_active(classifier.id)

    def _existing(self, version_ids: Iterable[str]) -> set[str]:
        with self._store.read() as connection:
            return set(connection.scalars(sa.select(versions.c.id).where(versions.c.id.in_(version_ids))))

    def get_version(self, classifier: Row, version: Row) -> Served:
        """Return any version as it would answer if it served now."""
        if version.number == classifier.active_version and (served := self.get(classifier)).version.id == version.id:
            return served
        if (found := self._on_trial.get(version.id)) is None:
            with self._loading_trial:  # one at a time, since each takes much memory
                found = self._on_trial.get(version.id) or (self.load(version), 0.0)
                self._keep_on_trial(found[0])
        self._keep_on_trial(found[0])
        found[0].settle(classifier)
        return found[0]

    def _keep_on_trial(self, served: Served) -> None:
        with self._lock:
            others = [item for item in self._on_trial.items() if item[0] != served.version.id]
            self._on_trial = dict([*others, (served.version.id, (served, time.monotonic()))][-MOST_ON_TRIAL:])

    def end_trials(self) -> None:
        """Unload the versions that are no longer asked for, or no longer exist."""
        if not (loaded := self._on_trial):
            return
        deleted = loaded.keys() - self._existing(loaded)
        with self._lock:
            since = time.monotonic() - TRIAL_SECONDS
            self._on_trial = {
                id: trial for id, trial in self._on_trial.items() if id not in deleted and trial[1] > since
            }

    def serving_version(self, classifier: Row) -> int:
        """Return the number that answers now: the previous one, while a promoted version is still loading."""
        served = self._served.get(classifier.id)
        return served.version.number if served else classifier.active_version

    def is_swapping(self, classifier: Row) -> bool:
        behind = self.serving_version(classifier) != classifier.active_version
        return behind and (classifier.id, classifier.activation) not in self._failed_at

    def swap_lock(self, classifier_id: str) -> threading.RLock:
        with self._lock:
            return self._swap_locks[classifier_id]

    def encoder(self, folder: str, manifest_sha256: str) -> Encoder:
        if (encoder := self._encoders.get(folder)) is None:
            with MODEL_LOCK:
                if (encoder := self._encoders.get(folder)) is None:
                    files = read_version(self._store.blobs, folder, manifest_sha256)
                    encoder = self._encoders[folder] = Encoder(files, self._hardware)
        return encoder

    def load(self, version: Row) -> Served:
        served = Served(self._store, self._hardware, version, self.encoder(version.folder, version.manifest_sha256))
        served.sync(0)
        served.refit(threads=self._hardware.threads)
        with self._store.read() as connection:
            change = reread_classifier(connection, version.classifier_id).change
        served.sync(change)  # what arrived during the load, so that no request has to encode it
        return served

    def prepare(self, classifier: Row, version: Row) -> Served:
        """Return a version that is ready to be installed. If it is loaded already, only its files are checked."""
        with self._lock:
            loaded = [self._served.get(classifier.id), *(served for served, _ in self._on_trial.values())]
        if (served := next((held for held in loaded if held and held.version.id == version.id), None)) is None:
            return self.load(version)
        read_version(self._store.blobs, version.folder, version.manifest_sha256)
        served.sync(classifier.change)
        return served

    def install(self, served: Served) -> None:
        """The version that it replaces stays on trial, so that a rollback need not load it again."""
        if (replaced := self._served.get(served.version.classifier_id)) and replaced is not served:
            self._keep_on_trial(replaced)
        with self._lock:
            self._on_trial = {id: trial for id, trial in self._on_trial.items() if id != served.version.id}
            self._served[served.version.classifier_id] = served
            self._served.move_to_end(served.version.classifier_id)
            while len(self._served) > self._capacity:
                self._served.popitem(last=False)
            for network in self._networks()[: -self._most_networks]:
                for classifier_id in [id for id, held in self._served.items() if held.encoder is network]:
                    del self._served[classifier_id]

    def _networks(self) -> list[Encoder]:
        """Return the encoders that take much memory, least recently used first."""
        used = (served.encoder for served in reversed(self._served.values()) if served.encoder.files.is_pretrained)
        return list(dict.fromkeys(used))[::-1]

    def _load_active(self, classifier_id: str) -> Served:
        def load(version: Row) -> Served:
            served = self._served.get(classifier_id)
            if served is None or served.version.id != version.id:
                served = self.load(version)
                self.install(served)
                self._store.trim_cache()
            return served

        return open_last_good(self._store, classifier_id, load)

    def _keep_fitted(self, classifier: Row, served: Served) -> None:
        served.sync(classifier.change)
        if served.refit_is_due():
            served.refit()

    def _follow(self, classifier: Row, served: Served) -> None:
        """Swap to a version that the worker promoted. If it cannot be loaded, the previous one goes on serving."""
        attempt = (classifier.id, classifier.activation)
        waited = time.monotonic() - self._failed_at.get(attempt, -RETRY_SECONDS) >= RETRY_SECONDS
        if served.version.number != classifier.active_version and waited:
            try:
                with self.swap_lock(classifier.id):
                    self._load_active(classifier.id)
            except StoreUnavailable:
                raise
            except Exception:
                self._failed_at[attempt] = time.monotonic()
                raise

    def _watch(self, duty: Callable[[Row, Served], None], seconds: float) -> None:
        while not self._stopping.wait(seconds):
            try:
                self._visit(duty)
            except StoreUnavailable as error:
                log.warning("Could not bring the classifiers up to date. %s", error)
                self._stopping.wait(OUTAGE_SECONDS)
            except Exception:
                log.exception("Could not bring the classifiers up to date")
                self._stopping.wait(OUTAGE_SECONDS)

    def _visit(self, duty: Callable[[Row, Served], None]) -> None:
        with self._lock:
            loaded = dict(self._served)
        with self._store.read() as connection:
            rows = connection.execute(classifiers.select().where(classifiers.c.id.in_(loaded))).all()
        for deleted in loaded.keys() - {row.id for row in rows}:
            with self._lock:
                self._served.pop(deleted, None)
            self._store.trim_cache()
        for classifier in rows:
            try:
                duty(classifier, loaded[classifier.id])
            except NotFound:
                continue
            except StoreUnavailable:
                raise
            except Exception:  # the other classifiers still get their turn
                log.exception("Could not bring classifier %r up to date", classifier.name)

    def preload(self) -> None:
        """Load the newest classifiers, so that their first requests do not wait."""
        with self._store.read() as connection:
            rows = connection.execute(sa.select(classifiers).order_by(classifiers.c.id.desc()).limit(self._capacity))
            newest = rows.all()
        for classifier in newest:
            if len(self._networks()) == self._most_networks:
                break
            try:
                self.get(classifier)
            except NightschoolError as error:
                log.error("Classifier %r cannot serve: %s", classifier.name, error)
