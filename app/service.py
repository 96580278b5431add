"""Everything that an API process holds."""

import logging

import torch

from app.encoding.bases import ensure_base
from app.encoding.encoder import Encoder
from app.encoding.hardware import Hardware
from app.errors import NightschoolError
from app.serving.registry import Registry
from app.settings import Settings
from app.store.database import Store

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

    def start(self) -> None:
        try:
            base = ensure_base(self.store, self.settings.backbone, None)
            self._default_encoder = self.registry.encoder(base.key, base.manifest_sha256)
        except NightschoolError as error:
            log.error("New classifiers cannot use the default backbone yet. %s", error)
        self.registry.preload()
        self.registry.start()

    def stop(self) -> None:
        self.registry.stop()
        self.store.close()
