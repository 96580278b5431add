"""Everything that an API process holds."""

import logging
import threading
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import torch

from app.encoding.bases import ensure_base
from app.encoding.encoder import Encoder
from app.encoding.runtimes.hardware import Hardware
from app.errors import NightschoolError, StoreUnavailable
from app.serving.examiner import Examiner
from app.serving.recorder import WRITE_SECONDS, Recorder
from app.serving.registry import Registry
from app.serving.testing import TestRuns
from app.settings import Settings
from app.store.bases import trim_base_copies
from app.store.database import Store
from app.store.prediction_log import prune
from app.store.scrubbing import scrub
from app.webhooks.courier import Courier

UPKEEP_SECONDS = 20  # deleted text is to leave the disk within a minute, even if one round fails
TRIM_SECONDS = 600  # listing the bases costs requests to S3, and what it frees can wait
PRUNE_SECONDS = 300  # counting a million predictions takes a tenth of a second
DISPATCH_SECONDS = 1  # between looks for webhooks that are due, and so the most that this delays one
OUTAGE_SECONDS = 2  # the least pause after a failure, so that an outage does not flood the log

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings) -> None:
        torch.set_num_threads(1)  # the cores belong to the encoders; torch only matches and refits here
        self.settings = settings
        self.hardware = Hardware(settings.device, settings.threads)
        self.store = Store(settings)
        self.registry = Registry(
            self.store,
            self.hardware,
            capacity=settings.max_loaded_classifiers,
            most_networks=settings.max_loaded_networks,
        )
        self.recorder, self.test_runs, self.examiner = Recorder(self.store), TestRuns(), Examiner(self.store)
        self._default_encoder: Encoder | None = None  # held so that it stays compiled for new classifiers
        self._stopping, self._threads = threading.Event(), list[threading.Thread]()

    def start(self) -> None:
        try:
            base = ensure_base(self.store, self.settings.backbone, None)
            self._default_encoder = self.registry.encoder(base.key, base.manifest_sha256)
        except NightschoolError as error:
            log.error("New classifiers cannot use the default backbone yet. %s", error)
        self.registry.preload()
        self.registry.start()
        # None of this can be left to a worker, which may be stopped or on another machine.
        self._repeat("write the log of predictions", WRITE_SECONDS, self.recorder.write, self.recorder.look_for_drift)
        self._repeat("send webhooks", DISPATCH_SECONDS, Courier(self.store).dispatch)
        self._repeat("tidy the store", UPKEEP_SECONDS, self._scrub, self.registry.end_trials)
        self._repeat("trim the store", TRIM_SECONDS, partial(trim_base_copies, self.store), self.store.trim_cache)
        self._repeat("prune the log of predictions", PRUNE_SECONDS, self._prune_log)

    def stop(self) -> None:
        self._stopping.set()
        self.registry.stop()
        for thread in self._threads:
            thread.join()
        _try("finish its writes", self.recorder.write, self._scrub)
        self.store.close()

    def _scrub(self) -> None:
        scrub(self.store)

    def _prune_log(self) -> None:
        prune(self.store, age=timedelta(days=self.settings.log_days), most=self.settings.max_logged_predictions)

    def _repeat(self, what: str, seconds: float, *duties: Callable[[], None]) -> None:
        def work() -> None:
            pause = seconds
            while not self._stopping.wait(pause):
                pause = seconds if _try(what, *duties) else max(seconds, OUTAGE_SECONDS)

        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()


def _try(what: str, *duties: Callable[[], None]) -> bool:
    try:
        for duty in duties:
            duty()
    except StoreUnavailable as error:
        log.warning("The server could not %s. %s", what, error)
    except Exception:
        log.exception("The server could not %s", what)
    else:
        return True
    return False
