"""The stored form of what a night learnt from unlabelled images."""

import sqlalchemy as sa
import torch
from safetensors.torch import load, save

from app.learning.matching.adapter import Variation
from app.store.database import Store
from app.store.tables import Row, variations, versions


def read_variation(store: Store, version: Row) -> Variation | None:
    with store.read() as connection:
        data = connection.scalar(sa.select(variations.c.data).where(variations.c.version_id == version.id))
    if data is None:
        return None
    tensors = load(data)
    return Variation(tensors["factor"], int(tensors["row_count"]))


def write_variation(store: Store, version: Row, variation: Variation) -> None:
    """Nothing is written for a version that was deleted meanwhile."""
    data = save({"factor": variation.factor.contiguous(), "row_count": torch.tensor(variation.row_count)})
    source = sa.select(versions.c.id, sa.literal(data, sa.LargeBinary)).where(versions.c.id == version.id)
    with store.write() as connection:
        connection.execute(variations.insert().from_select(["version_id", "data"], source))
