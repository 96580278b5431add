"""Pictures of what is stored: a sample's thumbnail, a version's map of its templates, and its dreams."""

import base64
import io
from dataclasses import dataclass

import sqlalchemy as sa
import torch
from PIL import Image
from torch import Tensor

from app.encoding.decoding.decode import Pixels, Upload
from app.encoding.encoder import unpack
from app.encoding.reading import Reading
from app.encoding.version_files import read_version
from app.errors import Conflict
from app.learning.evidence.sample_map import lay_out
from app.learning.networks.pixels import ConvolutionalVae
from app.operations.samples import get_image
from app.service import Service
from app.store.database import Store
from app.store.queries import get_classifier, get_version, template_under
from app.store.tables import Row, labels, samples, templates

THUMBNAIL_SIZE = 224
MAPPED_LABELS, MAPPED_SAMPLES = 100, 600  # the map's cost grows with the square of the samples
DREAMT_LABELS, DREAMT_SAMPLES = 12, 72


@dataclass(frozen=True)
class Point:
    sample_id: str
    label: str
    x: float
    y: float


@dataclass(frozen=True)
class Dream:
    sample_id: str
    label: str
    image: str  # a data URL


def _saved(pixels: Pixels, format: str) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format)
    return buffer.getvalue()


def picture(service: Service, upload: Upload, size: int) -> bytes:
    """Return an upright and uncropped JPEG, which every browser shows."""

    def as_jpeg(image: Upload) -> bytes:
        return _saved(Reading(None).pixels(image, size, keep_shape=True), "JPEG")

    return service.hardware.map(as_jpeg, [upload])[0]


def thumbnail(service: Service, name: str, sample_id: str, size: int) -> bytes:
    """It is never stored, so erasing an image leaves none behind."""
    return picture(service, Upload(f"Sample {sample_id}", get_image(service.store, name, sample_id)[0]), size)


def _spread(store: Store, name: str, number: int, *, label_count: int, count: int) -> tuple[Row, list[Row], Tensor]:
    """Return the version, and samples of its first labels with their mu. Every version picks the same ones."""
    with store.read() as connection:
        classifier = get_classifier(connection, name)
        version = get_version(connection, classifier, number)
        label_ids = sa.select(labels.c.id).where(labels.c.classifier_id == classifier.id).order_by(labels.c.id)
        chosen = connection.scalars(label_ids.limit(label_count)).all()
        query = sa.select(samples.c.id, labels.c.name, templates.c.data).select_from(samples.join(labels))
        query = query.join(templates, template_under(version.id)).order_by(samples.c.content_hash)
        rows = [
            row
            for label_id in chosen
            for row in connection.execute(
                query.where(labels.c.id == label_id, ~samples.c.is_test).limit(count // len(chosen))
            )
        ]
    return version, rows, unpack([row.data for row in rows])[:, 0].float() if rows else torch.empty(0, 0)


def sample_map(store: Store, name: str, number: int) -> list[Point]:
    _, rows, mu = _spread(store, name, number, label_count=MAPPED_LABELS, count=MAPPED_SAMPLES)
    return [
        Point(row.id, row.name, round(x, 4), round(y, 4))
        for row, (x, y) in zip(rows, lay_out(mu).tolist(), strict=True)
    ]


@torch.no_grad()
def dreams(store: Store, name: str, number: int) -> list[Dream]:
    version, rows, mu = _spread(store, name, number, label_count=DREAMT_LABELS, count=DREAMT_SAMPLES)
    files = read_version(store.blobs, version.folder, version.manifest_sha256)
    if files.manifest["kind"] != ConvolutionalVae.kind:
        raise Conflict(f"Version {number} has no dreams to show. Only `pixels` dreams images, once it has slept.")
    network = files.load_network()
    assert isinstance(network, ConvolutionalVae)
    images = (255 * network.decoder(mu).sigmoid()).byte().permute(0, 2, 3, 1).numpy() if rows else []
    return [
        Dream(row.id, row.name, "data:image/png;base64," + base64.b64encode(_saved(image, "PNG")).decode())
        for row, image in zip(rows, images, strict=True)
    ]
