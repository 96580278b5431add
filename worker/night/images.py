"""A night's images, each decoded once."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from app.encoding.decoding.decode import Pixels, Upload
from app.encoding.encoder import Encoded, Encoder
from app.encoding.reading import Reading
from app.encoding.runtimes.hardware import Hardware
from app.encoding.stored import refuse_missing_images
from app.store.database import Store
from worker.methods.contract import Images

MOST_KEPT_BYTES = 800_000_000  # 5,300 images of 224 px, which is more than a night's training draws


class NightImages:
    """The image of a sample deleted meanwhile is blank, so that rows stay aligned. Any other loss fails the night."""

    def __init__(self, store: Store, hardware: Hardware, classifier_id: str, reading: Reading, size: int) -> None:
        self._store, self._hardware, self._classifier_id = store, hardware, classifier_id
        self._reading, self._size = reading, size
        self._kept: dict[str, Pixels] = {}
        self.deleted_ids: set[str] = set()

    def read(self, sample_ids: Sequence[str]) -> Tensor:
        """Return uint8 [samples, size, size, 3]."""
        stacked = np.empty((len(sample_ids), self._size, self._size, 3), np.uint8)
        new_ids = [sample_id for sample_id in dict.fromkeys(sample_ids) if sample_id not in self._kept]
        new = dict(zip(new_ids, self._hardware.map(self._pixels, new_ids), strict=True))
        for row, sample_id in enumerate(sample_ids):
            stacked[row] = new[sample_id] if sample_id in new else self._kept[sample_id]
        if len(self._kept) * 3 * self._size**2 < MOST_KEPT_BYTES:
            self._kept |= new
        return torch.from_numpy(stacked)

    def rows_of(self, sample_ids: Sequence[str]) -> Images:
        return lambda rows: self.read([sample_ids[row] for row in rows.tolist()])

    def encode(self, encoder: Encoder, sample_ids: Sequence[str], *, with_patches: bool = False) -> Encoded:
        images = [partial(self._pixels, sample_id) for sample_id in sample_ids]
        return encoder.encode_pixels(images, with_patches=with_patches)

    def _pixels(self, sample_id: str) -> Pixels:
        if (pixels := self._kept.get(sample_id)) is not None:
            return pixels
        if (data := self._store.blobs.read_image(self._classifier_id, sample_id)) is not None:
            return self._reading.pixels(Upload(f"Sample {sample_id}", data), self._size)
        refuse_missing_images(self._store, [sample_id])
        self.deleted_ids.add(sample_id)
        return np.zeros((self._size, self._size, 3), np.uint8)
