"""A version as one ONNX file."""

import json
from concurrent.futures import ThreadPoolExecutor

from app.encoding.runtimes.portable import Portable
from app.encoding.version_files import MODEL_LOCK, read_version
from app.errors import Conflict
from app.learning.matching.support import columns_of
from app.operations.predict import most_novelty
from app.service import Service
from app.store.activation import refuse_loss
from app.store.queries import get_classifier, get_version

MOST_BYTES = 2_000_000_000  # protobuf's limit


def export_version(service: Service, name: str, number: int, *, in_8_bits: bool = False) -> bytes:
    """The file answers as that version would if it served now, with today's samples."""
    with service.store.read() as connection:
        classifier = get_classifier(connection, name)
        version = get_version(connection, classifier, number)
        refuse_loss(connection, classifier, version)
    served = service.registry.get_version(classifier, version)
    taught = served.taught(classifier)
    if not taught.members:
        raise Conflict(f"Classifier {name!r} has no labelled samples, so there is nothing to export. Teach it first.")
    members, (label_ids, _) = taught.members, columns_of(taught.members)
    network = read_version(service.store.blobs, version.folder, version.manifest_sha256).load_network()
    if (
        len(members) * served.encoder.mu_bytes + sum(weight.nbytes for weight in network.parameters())
        > 0.95 * MOST_BYTES
    ):
        raise Conflict(f"Version {number} with its {len(members)} templates is past ONNX's limit of 2 GB for one file.")
    metadata = {
        "classifier": name,
        "version": number,
        "labels": [taught.labels[label_id].name for label_id in label_ids],
        "most_novelty": [most_novelty(classifier, taught.labels[label_id]) for label_id in label_ids],
        "input_size": network.input_size,
        "crop": version.crop or [0, 0, 1, 1],
    }
    normal, bank = taught.normal_label_id, taught.bank
    inspection = (label_ids.index(normal), bank) if normal and bank else None
    network = served.encoder.as_served(network)
    with ThreadPoolExecutor(service.hardware.threads) as pool:
        portable = Portable(network, taught.adapter, taught.calibration, members, inspection, pool)
    with MODEL_LOCK:
        return portable.as_onnx({"nightschool": json.dumps(metadata)}, in_8_bits=in_8_bits)
