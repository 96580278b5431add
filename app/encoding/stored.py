"""Pixels and templates of samples that are already stored."""

from collections.abc import Iterator, Sequence

import numpy as np
import sqlalchemy as sa
import torch
from torch import Tensor

from app.encoding.crop import Crop
from app.encoding.decode import Pixels, Upload, decode
from app.encoding.encoder import Encoder, pack
from app.encoding.hardware import Hardware
from app.store.database import Store
from app.store.queries import add_templates, needs_template
from app.store.tables import Row, samples

CHUNK = 64


def read_uploads(store: Store, classifier_id: str, sample_ids: Sequence[str]) -> Iterator[dict[str, Upload]]:
    """Yield images by sample id, a few at a time. Those deleted meanwhile are left out."""
    for start in range(0, len(sample_ids), CHUNK):
        found = {id: store.blobs.read_image(classifier_id, id) for id in sample_ids[start : start + CHUNK]}
        if uploads := {id: Upload(f"Sample {id}", data) for id, data in found.items() if data is not None}:
            yield uploads


def read_pixels(
    store: Store, hardware: Hardware, classifier_id: str, sample_ids: Sequence[str], size: int, crop: Crop | None
) -> Tensor:
    """Return uint8 [samples, size, size, 3]. An image deleted meanwhile is blank, so that the rows stay aligned."""
    pixels = np.zeros((len(sample_ids), size, size, 3), np.uint8)

    def fill(job: tuple[Pixels, str]) -> None:
        target, sample_id = job
        if (data := store.blobs.read_image(classifier_id, sample_id)) is not None:
            target[:] = decode(Upload(f"Sample {sample_id}", data), size, crop)

    hardware.map(fill, zip(pixels, sample_ids, strict=True))
    return torch.from_numpy(pixels)


def encode_missing(store: Store, version: Row, encoder: Encoder, *, after_change: int = 0) -> None:
    """Give a template to each sample that a version's support set lacks."""
    with store.read() as connection:
        query = sa.select(samples.c.id).where(
            needs_template(version), samples.c.has_image, samples.c.change > after_change
        )
        missing = connection.scalars(query).all()
    encode_stored(store, version, encoder, missing)


def encode_stored(store: Store, version: Row, encoder: Encoder, sample_ids: Sequence[str]) -> None:
    for uploads in read_uploads(store, version.classifier_id, sample_ids):
        encoded = encoder.encode(list(uploads.values()), version.crop)
        with store.write() as connection:
            add_templates(connection, version.id, dict(zip(uploads, map(pack, encoded), strict=True)))
