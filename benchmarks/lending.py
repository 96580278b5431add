"""Giving empty classifiers another one's network, which the API has no way to do."""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing

from app.store.blobs import version_key
from app.store.queries import active_version, get_classifier
from app.store.tables import versions
from benchmarks.server import Classifier


def lend_network(lender: Classifier, borrowers: Sequence[Classifier]) -> None:
    """Each borrower's version 0 becomes a copy of the lender's active version. The server must not have loaded it."""
    with closing(lender.server.open_store()) as store, store.write() as connection:
        source = active_version(connection, get_classifier(connection, lender.name))
        for borrower in borrowers:
            version = active_version(connection, get_classifier(connection, borrower.name))
            folder = version_key(version.classifier_id, version.id)
            shutil.copytree(
                store.blobs.local_folder(source.folder), store.blobs.local_folder(folder), copy_function=os.link
            )
            copied = {"folder": folder, "manifest_sha256": source.manifest_sha256}
            connection.execute(versions.update().where(versions.c.id == version.id).values(copied))
