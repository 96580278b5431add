"""What spares users a wait must not change what they are told."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from app.errors import Damaged
from app.learning.matching import support
from app.learning.matching.adapter import SCATTER_COLUMNS, _lower_scatter, fit_whitening
from app.learning.matching.confidence import Calibration
from app.operations import insight as insight_module
from app.operations.decisions import Decision, decide
from app.operations.insight import STILL_EXAMINING, insight
from app.operations.samples import Filter, delete_matching
from app.operations.versions import activate
from app.serving import examiner
from app.store.queries import active_version, get_classifier
from tests.checks import ONE_STEP, in_process, night_in, predict_in, teach_in
from tests.pictures import letters, shapes


@pytest.fixture
def service(tmp_path):
    with in_process(tmp_path) as service:
        yield service


@pytest.fixture
def may_examine(monkeypatch):
    """Every classifier counts as large, and an examination lasts until this is set."""
    event, examine = threading.Event(), examiner.examine
    monkeypatch.setattr(insight_module, "MOST_AWAITED_SAMPLES", 0)
    monkeypatch.setattr(insight_module, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(examiner, "examine", lambda *arguments: event.wait(60) and examine(*arguments))
    yield event
    event.set()


def test_insight_into_a_large_classifier_answers_at_once_and_is_brought_up_to_date(service, may_examine):
    teach_in(service, letters("OXT", 10))
    wrong = [
        teach_in(service, [sample._replace(label=label)])[0]
        for sample, label in zip(letters("OXT", 1, start=50), "XTO", strict=True)
    ]
    first = insight(service, "shapes", suspect_count=3)
    assert (first.up_to_date, first.examined, first.accuracy, first.doubt) == (False, 0, None, STILL_EXAMINING)
    assert [(label.sample_count, label.needs_samples) for label in first.labels] == [(11, False)] * 3

    may_examine.set()
    whole = insight(service, "shapes", suspect_count=33, wait=True)
    assert whole.up_to_date and {suspect.sample_id for suspect in whole.suspects} >= set(wrong)
    may_examine.clear()
    assert insight(service, "shapes", suspect_count=33) == whole

    decide(service.store, "shapes", [Decision(wrong[0], "O")], skip_changed=False)
    delete_matching(service.store, "shapes", Filter(ids=[wrong[1]]))
    stale = insight(service, "shapes", suspect_count=33)
    assert (stale.up_to_date, stale.examined, stale.accuracy) == (False, 33, whole.accuracy)
    assert {suspect.sample_id for suspect in stale.suspects} & set(wrong) == {wrong[2]}

    teach_in(service, letters("OXT", 1, start=60))  # after the running examination was asked for
    may_examine.set()
    assert insight(service, "shapes", suspect_count=0, wait=True).examined == 35


def test_an_examination_that_fails_is_reported_and_tried_again(service, monkeypatch):
    teach_in(service, letters("OXT", 4))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(examiner, "examine", lambda *_: 1 / 0)
        insight(service, "shapes", suspect_count=0)
    assert insight(service, "shapes", suspect_count=0).examined == 12


def test_a_rollback_loads_nothing_and_knows_what_changed_since(service, monkeypatch):
    [deleted, *_] = teach_in(service, shapes(8))
    night_in(service, **ONE_STEP)
    with service.store.read() as connection:
        slept = active_version(connection, get_classifier(connection, "shapes"))
    assert slept.number == 1
    late = shapes(1, labels=["triangle"])
    [taught] = teach_in(service, late)
    delete_matching(service.store, "shapes", Filter(ids=[deleted]))

    monkeypatch.setattr(service.registry, "load", None)
    activate(service, "shapes", 0)
    of_late, of_deleted = predict_in(service, [*late, shapes(1)[0]])
    assert (of_late.label, of_late.neighbors[0].sample_id) == ("triangle", taught)
    assert deleted not in {neighbor.sample_id for neighbor in of_deleted.neighbors}

    next(service.store.blobs.local_folder(slept.folder).glob("*.safetensors")).write_bytes(b"")
    with pytest.raises(Damaged):  # though it is still loaded, it would not survive a restart
        activate(service, "shapes", 1)


def test_threads_change_no_answer_of_a_support_set(monkeypatch):
    monkeypatch.setattr(support, "ADAPTED_AT_ONCE", 7)
    mu, labels = torch.randn(100, 16, generator=torch.Generator().manual_seed(0)), torch.arange(100) % 5
    members = [
        support.Member(
            sample_id=str(row), label_id=str(row % 5), mu=mu[row].numpy(), fresh=True, trained=False, has_image=True
        )
        for row in range(100)
    ]

    def answers(pool):
        found = support.SupportSet(fit_whitening(mu, labels), Calibration(), members, pool)
        return [
            (answer.candidates, answer.neighbors[0][0].sample_id)
            for answer in found.answer(mu, allowed=None, top_k=5, neighbor_count=1)
        ]

    with ThreadPoolExecutor(3) as pool:
        assert answers(pool) == answers(None)
    assert [nearest for _, nearest in answers(None)] == [member.sample_id for member in members]


@pytest.mark.parametrize("width", [1, SCATTER_COLUMNS, 2 * SCATTER_COLUMNS + 5])
def test_the_scatter_is_whole_on_and_below_its_diagonal(width):
    residuals = torch.randn(30, width, generator=torch.Generator().manual_seed(width))
    assert torch.allclose(_lower_scatter(residuals).tril(), (residuals.T @ residuals).tril(), atol=1e-4)
