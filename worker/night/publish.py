"""A candidate's way into the store: files, templates, and one transaction that numbers it and may promote it."""

from dataclasses import replace
from itertools import batched
from typing import Any

from torch import Tensor

from app.encoding.encoder import pack
from app.encoding.patches import write_patches
from app.encoding.variations import write_variation
from app.encoding.version_files import VersionFiles, read_version, write_version
from app.store.activation import switch_to
from app.store.blobs import version_key
from app.store.database import Store
from app.store.files import remove_folder
from app.store.queries import active_version, add_templates, get_version, reread_classifier
from app.store.tables import NightState, Row, classifiers, new_id, versions
from worker.methods.contract import Candidate
from worker.night.attempt import Attempt, Superseded
from worker.night.examination import Contender
from worker.night.gate import Verdict
from worker.night.plan import Plan
from worker.night.snapshot import Snapshot

TEMPLATES_AT_ONCE = 1000  # short transactions, so that teaching never waits long for the lock


def write_candidate(
    store: Store, attempt: Attempt, candidate: Candidate, plan: Plan, snapshot_change: int
) -> tuple[Row, VersionFiles]:
    """Write the files in a folder of this attempt alone. The row has no number yet, so nothing can serve it."""
    night, version_id = attempt.night, new_id()
    folder = store.blobs.local_folder(key := version_key(night.classifier_id, version_id))
    try:
        manifest_sha256 = write_version(folder, candidate.network, plan.origin.manifest["source"], candidate.memory)
        store.blobs.put_version(key, list(folder.iterdir()))
    except BaseException:
        remove_folder(folder)  # at once, since it may be what filled the disk
        raise
    files = read_version(store.blobs, key, manifest_sha256)
    added = versions.insert().values(
        id=version_id,
        classifier_id=night.classifier_id,
        night_id=night.id,
        snapshot_change=snapshot_change,
        **files.stored(),
        **plan.reading.stored(),
    )
    with store.write() as connection:
        reread_classifier(connection, night.classifier_id)
        return connection.execute(added.returning(versions)).one(), files


def write_support(
    store: Store, version: Row, snapshot: Snapshot, new: Contender, patches: dict[str, bytes], trained: Tensor
) -> None:
    """Store the template of every row, and mark those within the budget. `trained` is by row too."""
    marks = {"chosen": set(snapshot.ids_where(snapshot.kept)), "trained": set(snapshot.ids_where(trained))}
    for part in batched(zip(snapshot.sample_ids, new.templates, strict=True), TEMPLATES_AT_ONCE, strict=False):
        data = {sample_id: pack(template) for sample_id, template in part}
        with store.write() as connection:
            add_templates(connection, version.id, data, **marks)
            write_patches(connection, version.id, {id: patches[id] for id in data.keys() & patches.keys()})
    if new.variation:
        write_variation(store, version, new.variation)


def conclude(
    store: Store, attempt: Attempt, started_from: Row, version: Row, verdict: Verdict, report: dict[str, Any]
) -> NightState:
    """End the night, unless its classifier was switched since `started_from` was read or it is another attempt's."""
    with store.write() as connection:
        classifier = reread_classifier(connection, started_from.id)
        if classifier.activation != started_from.activation:
            raise Superseded
        number, state = classifier.last_version + 1, NightState.REJECTED
        if active_version(connection, classifier).must_forget:
            state = NightState.PROMOTED
            verdict = replace(verdict, reason=f"It replaces a version that had samples to forget. {verdict.reason}")
        elif verdict.passed:
            state = NightState.PROMOTED if classifier.settings["promote"] == "auto" else NightState.AWAITING_APPROVAL
        attempt.end(connection, state, verdict.reason, version=number, report=report)
        connection.execute(classifiers.update().where(classifiers.c.id == classifier.id).values(last_version=number))
        connection.execute(versions.update().where(versions.c.id == version.id).values(number=number))
        if state == NightState.PROMOTED:
            switch_to(connection, classifier, get_version(connection, classifier, number))
    store.purge()
    return state
