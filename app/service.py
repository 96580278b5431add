"""Everything that an API process holds."""

import logging
import threading
from itertools import count

import torch

from app.encoding.bases import ensure_base
from app.encoding.encoder import Encoder
from app.encoding.runtimes.hardware import Hardware
from app.errors import NightschoolError, StoreUnavailable
from app.serving.registry import Registry
from app.settings import Settings
from app.store.bases import trim_base_copies
from app.store.database import Store
from app.store.scrubbing import scrub

UPKEEP_SECONDS = 20  # deleted text is to leave the disk within a minute, even if one round fails
ROUNDS_BETWEEN_TRIMS = 30  # listing the bases costs requests to S3, and what it frees can wait ten minutes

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
        self._default_encoder: Encoder | None = None  # held so that it stays compiled for new classifiers
        self._stopping = threading.Event()
        self._upkeep = threading.Thread(target=self._keep_up, daemon=True)

    def start(self) -> None:
        try:
            base = ensure_base(self.store, self.settings.backbone, None)
            self._default_encoder = self.registry.encoder(base.key, base.manifest_sha256)
        except NightschoolError as error:
            log.error("New classifiers cannot use the default backbone yet. %s", error)
        self.registry.preload()
        self.registry.start()
        self._upkeep.start()

    def stop(self) -> None:
        self._stopping.set()
        self.registry.stop()
        self._upkeep.join()
        self.store.close()

    def _keep_up(self) -> None:
        """Do the housekeeping that cannot be left to a worker, which may be stopped or on another machine."""
        for round_number in count():
            is_last = self._stopping.wait(UPKEEP_SECONDS)
            try:
                scrub(self.store)
                if not is_last and round_number % ROUNDS_BETWEEN_TRIMS == 0:
                    trim_base_copies(self.store)
            except StoreUnavailable as error:
                log.warning("Could not tidy the store. %s", error)
            except Exception:
                log.exception("Could not tidy the store")
            if is_last:
                return
