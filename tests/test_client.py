"""The Python client, against a real server."""

import dataclasses
import io
import re
import secrets

import httpx
import numpy as np
import pytest
from PIL import Image

from nightschool import BadInput, Client, NightschoolError, Refused, SomeFailed, replies
from nightschool.images import as_item
from tests.checks import QUICK, SMALL
from tests.pictures import drawing, saved, shapes


@pytest.fixture
def client(server):
    with Client(str(server.http.base_url), server.environment["NIGHTSCHOOL_ADMIN_KEY"]) as client:
        yield client


@pytest.fixture
def classifier(client, server):
    return client.classifier(server.create(**SMALL).name)


def teach(classifier, samples, **options):
    return classifier.teach([sample.image for sample in samples], [sample.label for sample in samples], **options)


def test_every_form_of_an_image_gets_the_same_answer(classifier, tmp_path):
    teach(classifier, shapes(3))
    classifier.insight()  # returns once the day's refit is over
    picture = drawing("ring", 50)
    picture.save(path := tmp_path / "ring.png")
    forms = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), picture, np.asarray(picture)]
    answers = classifier.predict(forms)
    assert len({(answer.candidates[0].label, answer.confidence) for answer in answers}) == 1
    assert classifier.predict(np.asarray(picture)).confidence == answers[0].confidence
    assert len(classifier.predict(np.stack([picture] * 2))) == 2
    assert re.fullmatch(r"Prediction\(label=\S+, confidence=\S+, novelty=\S+, id='\w+'\)", repr(answers[0]))


@pytest.mark.parametrize(
    ("shape", "kind"), [((5, 7), "uint8"), ((5, 7, 1), "uint16"), ((5, 7, 3), "uint8"), ((5, 7, 4), "uint8")]
)
def test_an_array_loses_nothing(shape, kind):
    values = np.random.default_rng(0).integers(np.iinfo(kind).max, size=shape, dtype=kind)[:, ::-1]
    with Image.open(as_item(values, 1).open()) as picture:
        assert np.array_equal(picture, values.squeeze())


def test_a_bad_image_stops_no_other_and_the_same_call_resumes(classifier):
    samples = shapes(15)
    images, labels = [sample.image for sample in samples], [sample.label for sample in samples]
    with pytest.raises(SomeFailed, match=r"2 of 47 .*float32") as failure:
        classifier.teach([*images[:9], b"text", np.zeros((9, 9), "float32"), *images[9:]], labels[:2] + labels)
    assert [number for number, own in enumerate(failure.value.results) if own is None] == [9, 10]
    assert classifier.summary().sample_count == 45
    assert all(own.duplicate for own in classifier.teach(images[9:], labels[9:]))


def test_errors_carry_the_servers_message(client, classifier):
    with pytest.raises(Refused, match="nobody") as refusal:
        client.classifier("nobody").predict(shapes(1)[0].image)
    assert refusal.value.status == 404
    with pytest.raises(BadInput, match="3 images, but a list of 2"):
        classifier.teach([sample.image for sample in shapes(1)], ["a", "b"])
    with pytest.raises(BadInput, match="`id` is empty"):
        classifier.delete_samples(id=[], split="train")


def test_a_503_is_tried_again_until_patience_ends(monkeypatch):
    pauses, statuses = [], iter([503, 503, 200, *[503] * 9])
    monkeypatch.setattr("time.sleep", pauses.append)

    def answer(request):
        return httpx.Response(next(statuses), headers={"Retry-After": "2"}, json={"items": [], "next": None})

    with Client("http://127.0.0.1:1", "key", patience=5) as client:
        client.connection.http = httpx.Client(base_url="http://127.0.0.1:1", transport=httpx.MockTransport(answer))
        assert (client.keys(), pauses) == ([], [2, 2])
        with pytest.raises(NightschoolError, match="503"):
            client.keys()
    assert pauses == [2] * 4


def test_lists_are_paged_through(classifier, monkeypatch):
    monkeypatch.setattr("nightschool.connection.PAGE_SIZE", 4)
    taught = teach(classifier, shapes(3))
    assert sorted(sample.id for sample in classifier.samples()) == sorted(own.id for own in taught)


def test_it_covers_every_route_and_drops_no_field_of_a_reply(client, server, monkeypatch):
    called, dropped, of = set(), set(), replies.Record.of.__func__

    def checking(record, values):
        dropped.update((record.__name__, name) for name in values.keys() - {f.name for f in dataclasses.fields(record)})
        return of(record, values)

    monkeypatch.setattr(replies.Record, "of", classmethod(checking))
    client.connection.http.event_hooks["request"] = [lambda request: called.add((request.method, request.url.path))]
    use_everything(client)
    missed = [
        (method, path)
        for path, methods in server.http.get("/openapi.json").json()["paths"].items()
        for method in methods
        if not any(method.upper() == own and re.fullmatch(re.sub("{.*?}", "[^/]+", path), at) for own, at in called)
    ]
    assert (missed, dropped) == ([], set())


def use_everything(client):
    assert (client.is_running(), client.is_ready(), client.rights().scope) == (True, True, "admin")
    assert "nightschool" in client.metrics()
    key = client.create_key("predict")
    assert key.key not in repr(key)
    changed, listed = client.change_key(key.id, name="till"), client.keys()
    assert changed in listed
    client.revoke_key(key.id)
    hook = client.create_webhook(client.connection.url + "/healthz", classifiers=["none"])
    assert hook.id in [own.id for own in client.webhooks()]
    assert client.try_webhook(hook.id).id in [own.id for own in client.deliveries(hook.id)]
    client.delete_webhook(hook.id)

    shape = client.create_classifier(secrets.token_hex(6), **SMALL)
    assert shape.configure(strictness=0.2).name in [own.name for own in client.classifiers()]
    assert shape.set_schedule("0 4 1 1 *") == shape.schedule()
    shape.delete_schedule()
    assert shape.schedule() is None
    first, second, *_ = teach(shape, shapes(12), metadata={"camera": 3})
    teach(shape, shapes(2, start=50), split="test")
    assert len(list(shape.samples(metadata={"camera": 3}))) == 36
    assert shape.sample(first.id).metadata == {"camera": 3}
    assert (shape.image(first.id), len(shape.thumbnail(first.id)) > 0) == (shapes(12)[0].image, True)
    answer = shape.predict(saved(drawing("ring", 70)), capture=True, explain=True)
    assert shape.label_samples({own.sample_id: "ring" for own in shape.review()}) == 1
    assert shape.feedback(answer.id, "ring").label == next(shape.predictions()).feedback == "ring"
    assert shape.stats().predictions == 1
    assert shape.insight().examined > 0

    assert shape.readiness().can_sleep
    assert client.cancel_night(shape.sleep(wait=False, **QUICK).id).classifier == shape.name
    client.wait_for_night(next(shape.nights()).id)
    night = shape.sleep(**QUICK)
    assert (night.state, client.night(night.id).version) == ("promoted", shape.summary().version)
    assert (shape.evaluate().count, shape.compare(0).count) == (6, 6)
    assert shape.threshold(most_wrong=0.5).reason
    assert all([shape.sample_map(), shape.dreams(), shape.export_model()])
    assert shape.activate(0).active
    shape.delete_version(night.version)
    assert night.version not in [version.number for version in shape.versions()]

    assert shape.change_sample(first.id, label="box").label == "box"
    assert shape.change_samples({"id": [first.id, second.id]}, label="cross") == 2
    shape.delete_sample(first.id)
    assert shape.delete_samples(split="test").count == 6
    assert shape.change_label("ring", name="hoop").name == "hoop"
    shape.delete_label("hoop")
    assert sorted(label.name for label in shape.labels()) == ["box", "cross"]
    shape.delete()
