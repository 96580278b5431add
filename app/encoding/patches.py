"""The stored patches of good parts. They lie beside a sample's template, and go when it goes."""

from collections.abc import Collection, Mapping
from itertools import batched

import sqlalchemy as sa
import torch
from torch import Tensor

from app.learning.matching.patch_bank import summarise
from app.store.database import Store
from app.store.tables import Row, templates

STORED_DTYPE = torch.float8_e4m3fn  # its rounding adds under a hundredth to the distance between two good patches
IDS_AT_ONCE = 1000  # well within what a query can name


def pack_patches(summary: Tensor) -> bytes:
    return summary.to(STORED_DTYPE).view(torch.uint8).numpy().tobytes()


def packed_summaries(patches: Tensor) -> list[bytes]:
    """Reduce each image's patches [images, cells, channels] to what is stored of them."""
    return [pack_patches(summarise(image_patches)) for image_patches in patches]


def read_patches(store: Store, version: Row, sample_ids: Collection[str], channels: int) -> dict[str, Tensor]:
    """Return the summary [any, channels + 1] of each sample that has one."""
    query = sa.select(templates.c.sample_id, templates.c.patches)
    query = query.where(templates.c.version_id == version.id, templates.c.patches.is_not(None))
    with store.read() as connection:
        return {
            sample_id: torch.frombuffer(bytearray(data), dtype=STORED_DTYPE).float().view(-1, channels + 1)
            for part in batched(sample_ids, IDS_AT_ONCE, strict=False)
            for sample_id, data in connection.execute(query.where(templates.c.sample_id.in_(part)))
        }


def write_patches(connection: sa.Connection, version_id: str, packed: Mapping[str, bytes]) -> None:
    """A sample that has no template under the version, as after its deletion, is passed over."""
    beside = templates.update().where(
        templates.c.sample_id == sa.bindparam("sample"), templates.c.version_id == version_id
    )
    if packed:
        connection.execute(beside, [{"sample": sample_id, "patches": data} for sample_id, data in packed.items()])
