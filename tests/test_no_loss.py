"""A labelled sample always has its image or a template under the active version, and no work is thrown away."""

import random
from contextlib import suppress
from datetime import timedelta

import pytest

from app.encoding.encoder import unpack
from app.errors import Conflict
from app.operations.classifiers import Choices, change_classifier, create_classifier, summarise
from app.operations.decisions import Decision, decide
from app.operations.insight import insight
from app.operations.nights import list_nights
from app.operations.samples import Filter, delete_matching, get_image
from app.operations.teach import teach
from app.operations.versions import activate, list_versions
from app.store.blobs import image_key
from app.store.erasure import erase_old_images
from app.store.queries import Paging, active_version, get_classifier, samples_with_labels, template_under
from app.store.tables import samples, templates
from tests.checks import ONE_STEP, SLOW, in_process, night_in, predict_in, submitted, teach_in
from tests.pictures import SHAPES, shapes
from worker.night import run as night_module
from worker.night.gate import Verdict

pytestmark = pytest.mark.any_store
BUDGET = 4  # far under the least that can be set, so that a few samples exceed it


@pytest.fixture
def service(tmp_path):
    with in_process(tmp_path, templates_per_label=BUDGET) as service:
        yield service


def create(service, **choices):
    create_classifier(service, "shapes", Choices(input_size=16, **choices))


def stored(service):
    """Return the labelled samples, each with its template under the active version or None."""
    with service.store.read() as connection:
        classifier = get_classifier(connection, "shapes")
        query = samples_with_labels(classifier.id).add_columns(templates.c.data).where(samples.c.label_id.is_not(None))
        return connection.execute(
            query.outerjoin(templates, template_under(active_version(connection, classifier).id)).order_by(samples.c.id)
        ).all()


def nearest_ids(service, pictures):
    return [answer.neighbors[0].sample_id for answer in predict_in(service, pictures)]


def during_training(monkeypatch, action):
    train = night_module.train
    monkeypatch.setattr(night_module, "train", lambda *arguments: (action(), train(*arguments))[1])


class User:
    """Does anything that users can, and remembers which samples it has not deleted."""

    def __init__(self, service, seed):
        self.service, self.chance = service, random.Random(seed)
        self.pictures, self.labels, self.drawn = {}, {}, 0

    def some_ids(self):
        return self.chance.sample(list(self.labels), min(len(self.labels), self.chance.randint(1, 4)))

    def teach(self, count=2):
        new = shapes(count, start=self.drawn)
        self.drawn += count
        for id, picture in zip(teach_in(self.service, new), new, strict=True):
            self.pictures[id], self.labels[id] = picture, picture.label

    def teach_again(self):
        ids = self.some_ids()
        assert teach_in(self.service, [self.pictures[id]._replace(label=self.labels[id]) for id in ids]) == ids

    def relabel(self):
        changes = {id: self.chance.choice(SHAPES) for id in self.some_ids()}
        decide(self.service.store, "shapes", [Decision(*change) for change in changes.items()], skip_changed=False)
        self.labels |= changes

    def delete(self):
        delete_matching(self.service.store, "shapes", Filter(ids=(ids := self.some_ids())))
        self.labels = {id: label for id, label in self.labels.items() if id not in ids}

    def let_images_age(self):
        erase_old_images(self.service.store, timedelta(0))

    def switch_keeping(self):
        change_classifier(self.service, "shapes", Choices(keep_images=self.chance.random() < 0.3))

    def activate_any(self):
        number = self.chance.choice(list_versions(self.service.store, "shapes", Paging()).items)["number"]
        with suppress(Conflict):  # it would lose samples
            activate(self.service, "shapes", number)

    def act_by_day(self):
        actions = (self.teach, self.teach_again, self.relabel, self.delete, self.let_images_age, self.switch_keeping)
        self.chance.choice(actions)()

    def check(self):
        rows = stored(self.service)
        assert {row.id: row.label for row in rows} == self.labels
        for row in rows:
            if row.has_image:
                assert get_image(self.service.store, "shapes", row.id)[0] == self.pictures[row.id].image
            assert row.has_image or row.data
            assert not row.data or unpack([row.data])[0, 0].any()
        [answer] = predict_in(self.service, shapes(1)[:1])
        assert {candidate.label for candidate in answer.candidates} == set(self.labels.values())


@pytest.mark.parametrize("seed", range(3))
def test_whatever_users_do_every_sample_keeps_a_use(service, seed, monkeypatch):
    create(service, keep_images=bool(seed % 2))
    user = User(service, seed)
    user.teach(10)
    during_training(monkeypatch, lambda: [user.act_by_day() for _ in range(3)])
    for _ in range(4):
        night = night_in(service, **ONE_STEP)
        assert night["state"] == "promoted", night["reason"]
        for _ in range(8):
            user.check()
            user.activate_any() if user.chance.random() < 0.2 and night["version"] > 1 else user.act_by_day()
            if summarise(service.store, "shapes").active_version == 0:  # which cannot sleep once images are erased
                activate(service, "shapes", night["version"])
        user.check()


@pytest.mark.parametrize("keep_images", [True, False])
def test_a_sample_past_the_budget_is_examined_learnt_from_and_can_be_corrected(service, keep_images):
    create(service, keep_images=keep_images)
    ids = teach_in(service, pictures := shapes(14))
    assert night_in(service, **SLOW)["report"]["samples"]["templates"] == 3 * BUDGET
    assert insight(service, "shapes", suspect_count=0).examined == len(ids)
    assert night_in(service, from_scratch=keep_images, **SLOW)["report"]["samples"]["trained"] == len(ids)

    left_out = [row for row, found in enumerate(nearest_ids(service, pictures)) if found != ids[row]]
    assert len(left_out) >= len(ids) - 3 * BUDGET
    taught, patched = left_out[:2]
    teach_in(service, [pictures[taught]])
    assert nearest_ids(service, [pictures[taught]]) == [ids[taught]]
    decide(service.store, "shapes", [Decision(ids[patched], pictures[patched].label)], skip_changed=False)
    assert ids[patched] in {member.sample_id for member in served(service).members}
    assert summarise(service.store, "shapes").images_held == len(ids) * keep_images


def served(service):
    classifier = summarise(service.store, "shapes")
    return service.registry.get(classifier).taught(classifier)


def test_images_do_not_age_away_under_a_running_night(service, monkeypatch):
    create(service, keep_images=False)
    ids = teach_in(service, shapes(7))
    during_training(monkeypatch, lambda: erase_old_images(service.store, timedelta(0)))
    assert night_in(service, **ONE_STEP)["state"] == "promoted"
    assert [row.id for row in stored(service) if unpack([row.data])[0, 0].any()] == ids


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_missing_file_fails_the_night_by_name_and_teaching_it_again_repairs_it(service, when, monkeypatch):
    def lose_file():
        service.store.blobs.files.delete([image_key(summarise(service.store, "shapes").id, ids[0])])

    create(service)
    ids = teach_in(service, pictures := shapes(7))
    with monkeypatch.context() as patch:
        lose_file() if when == "before" else during_training(patch, lose_file)
        night = night_in(service, **ONE_STEP)
    assert (night["state"], ids[0] in night["reason"]) == ("failed", True)
    again = teach(service, "shapes", submitted(service, pictures[:2]), on_conflict="error", may_create=False)
    assert [(sample.id, sample.duplicate) for sample in again] == [(ids[0], False), (ids[1], True)]
    assert get_image(service.store, "shapes", ids[0])[0] == pictures[0].image
    assert night_in(service, **ONE_STEP)["state"] == "promoted"


def test_a_rollback_is_refused_if_a_missing_file_would_leave_a_sample_with_nothing(service):
    create(service)
    teach_in(service, shapes(7))
    night_in(service, **ONE_STEP)
    [late] = teach_in(service, shapes(1, start=50)[:1])
    service.store.blobs.files.delete([image_key(summarise(service.store, "shapes").id, late)])
    with pytest.raises(Conflict, match=late):
        activate(service, "shapes", 0)


@pytest.mark.parametrize("from_scratch", [False, True])
def test_a_night_without_the_gate_does_not_stop_later_nights(service, from_scratch):
    create(service)
    teach_in(service, shapes(15, labels=["ring", "box"]))
    assert night_in(service, **ONE_STEP)["report"]["samples"]["held_out"] == 0
    night = night_in(service, from_scratch=from_scratch, options=ONE_STEP["options"])
    assert night["report"]["gate"]["held_out_groups"] == 6
    activate(service, "shapes", night["version"])
    # Only a network that never trained on them can be fairly tested on them.
    tested = sum(label.tested for label in insight(service, "shapes", suspect_count=0).labels)
    assert tested == (night["report"]["samples"]["held_out"] if from_scratch else 0)


def test_a_version_that_awaits_approval_outlasts_rejected_ones(service, monkeypatch):
    create(service, promote="manual")
    teach_in(service, shapes(7))
    assert night_in(service, **ONE_STEP)["state"] == "awaiting_approval"
    monkeypatch.setattr(night_module, "examine", lambda *_: Verdict(False, "It is worse."))
    assert {night_in(service, **ONE_STEP)["state"] for _ in range(3)} == {"rejected"}
    assert [version["number"] for version in list_versions(service.store, "shapes", Paging()).items] == [4, 3, 1, 0]


def test_the_last_word_on_the_crop_wins(service):
    def change(**choices):
        change_classifier(service, "shapes", Choices(**choices))
        nights = list_nights(service.store, "shapes", Paging())[0].items
        return [night["request"]["crop"] for night in nights if night["state"] == "queued"]

    create(service)
    assert (
        change(crop=[0, 0, 0.5, 0.5]) == change(strictness=0.1) == change(crop=[0, 0, 0.5, 0.5]) == [[0, 0, 0.5, 0.5]]
    )
    assert change(crop=[0, 0, 0.2, 0.2]) == [[0, 0, 0.2, 0.2]]
    assert change(crop=None) == []


def test_every_external_id_and_metadata_that_an_image_came_with_finds_it(server):
    def send(route="samples", **query):
        server.call("POST", f"{classifier.path}/{route}", content=shapes(1)[0].image, params=query)

    def count(**query):
        return len(server.call("GET", f"{classifier.path}/samples", params=query)["items"])

    classifier = server.create()
    send(label="a")
    for _ in range(2):
        send(label="a", external_id="first")
        send(label="a", external_id="second", metadata='{"till": 2}')
        send("predict", capture=True, external_id="third")
    [sample] = server.call("GET", f"{classifier.path}/samples")["items"]
    assert sample["external_id"] == "first"
    assert sorted(alias["external_id"] for alias in sample["also_sent_as"]) == ["second", "third"]
    send(label="b", on_conflict="relabel", external_id="fourth")
    assert [count(external_id=id) for id in ("first", "second", "third", "fourth", "fifth")] == [1, 1, 1, 1, 0]
    assert [count(external_id=id, metadata='{"till": 2}') for id in ("second", "third")] == [1, 0]
    assert server.call("DELETE", f"{classifier.path}/samples", params={"metadata": '{"till": 2}'}) == {"count": 1}
