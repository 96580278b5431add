"""How the active version and the candidate do on the user's test samples."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from app.encoding.encoder import Encoder
from app.encoding.runtimes.hardware import Hardware
from app.operations.evaluation import Comparison, compare
from app.serving.served import Served
from app.serving.testing import Outcome, ask_test_samples, read_test_samples
from app.store.database import Store
from app.store.queries import reread_classifier
from app.store.tables import Row
from worker.night.gate import Verdict
from worker.night.plan import Start


def compare_on_test_samples(
    store: Store, hardware: Hardware, start: Start, version: Row, encoder: Encoder, progress: Callable[[float], None]
) -> Comparison | None:
    """Both answer as a server would now, with every sample that has been taught. `encoder` is the candidate's."""
    with store.read() as connection:
        classifier = reread_classifier(connection, start.classifier.id)
        if not read_test_samples(connection, classifier.id):
            return None

    def outcomes(version: Row, encoder: Encoder, done: float) -> list[Outcome]:
        served = Served(store, hardware, version, encoder)
        if not served.taught(classifier).members:
            return []
        return ask_test_samples(store, served, classifier, lambda fraction: progress(done + fraction / 2))

    before = outcomes(start.active, Encoder(start.active_files, hardware), 0)
    return compare(outcomes(version, encoder, 0.5), before)


def with_test_veto(start: Start, verdict: Verdict, tests: Comparison | None) -> Verdict:
    """Test samples decide nothing unless the user has asked for that."""
    is_asked = start.classifier.settings.get("test_veto") and start.request.gate and not start.request.is_rebuild
    if not (is_asked and verdict.passed and tests and tests.verdict == "worse"):
        return verdict
    reason = (
        f"On the test samples, the new version gets {len(tests.only_other_right)} wrong that the old one gets right, "
        f"and only {len(tests.only_right)} the other way round, so it is clearly worse."
    )
    return replace(verdict, passed=False, reason=reason)


def report_on_tests(tests: Comparison | None) -> dict[str, Any] | None:
    """It names no sample, since a report outlasts them."""
    if tests is None:
        return None
    return {
        "count": tests.count,
        "like_taught": tests.like_taught,
        "before": asdict(tests.other),
        "after": asdict(tests.own),
        "verdict": tests.verdict,
    }
