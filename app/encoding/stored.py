"""Pixels and templates of samples that are already stored."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import sqlalchemy as sa
import torch
from torch import Tensor

from app.encoding.decoding.decode import Pixels, Upload
from app.encoding.encoder import Encoder, pack
from app.encoding.reading import Reading
from app.encoding.runtimes.hardware import Hardware
from app.errors import Conflict
from app.store.database import Store
from app.store.queries import add_templates, lacks_template
from app.store.tables import Row, samples

CHUNK = 64  # images held in memory, and written in one transaction
MOST_NAMED = 5  # sample ids in a message


def read_uploads(store: Store, classifier_id: str, sample_ids: Sequence[str]) -> Iterator[dict[str, Upload]]:
    """Yield images by sample id, a few at a time. Those deleted meanwhile are left out."""
    for part in batched(sample_ids, CHUNK, strict=False):
        found = {id: store.blobs.read_image(classifier_id, id) for id in part}
        if uploads := {id: Upload(f"Sample {id}", data) for id, data in found.items() if data is not None}:
            yield uploads


def read_pixels(
    store: Store, hardware: Hardware, classifier_id: str, sample_ids: Sequence[str], size: int, reading: Reading
) -> Tensor:
    """Return uint8 [samples, size, size, 3]. An image deleted meanwhile is blank, so that the rows stay aligned."""
    pixels = np.zeros((len(sample_ids), size, size, 3), np.uint8)

    def fill(job: tuple[Pixels, str]) -> None:
        target, sample_id = job
        if (data := store.blobs.read_image(classifier_id, sample_id)) is not None:
            target[:] = reading.pixels(Upload(f"Sample {sample_id}", data), size)

    hardware.map(fill, zip(pixels, sample_ids, strict=True))
    return torch.from_numpy(pixels)


def encode_missing(store: Store, version: Row, encoder: Encoder, *, after_change: int = 0) -> list[str]:
    """Give a template to each labelled sample that lacks one. Return those whose image could not be found."""
    with store.read() as connection:
        query = sa.select(samples.c.id).where(
            lacks_template(version), samples.c.has_image, samples.c.change > after_change
        )
        missing = connection.scalars(query).all()
    return encode_stored(store, version, encoder, missing)


def encode_stored(store: Store, version: Row, encoder: Encoder, sample_ids: Sequence[str]) -> list[str]:
    """Return the samples whose image could not be found."""
    found: set[str] = set()
    for uploads in read_uploads(store, version.classifier_id, sample_ids):
        encoded = encoder.encode(list(uploads.values()), Reading.of(version)).templates
        with store.write() as connection:
            add_templates(connection, version.id, dict(zip(uploads, map(pack, encoded), strict=True)))
        found |= uploads.keys()
    return [sample_id for sample_id in sample_ids if sample_id not in found]


def refuse_missing_images(store: Store, not_found: Sequence[str]) -> None:
    """An image that was not found is harmless only if the user has deleted its sample."""
    with store.read() as connection:
        missing = [
            sample_id
            for part in batched(not_found, CHUNK, strict=False)
            for sample_id in connection.scalars(sa.select(samples.c.id).where(samples.c.id.in_(part)))
        ]
    if missing:
        raise Conflict(
            f"The image files of {len(missing)} samples are missing from the storage, such as "
            f"{', '.join(missing[:MOST_NAMED])}. Teach those images again, restore the files from a backup, or delete "
            "the samples. The active version is unchanged."
        )
