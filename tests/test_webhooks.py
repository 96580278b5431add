"""Webhooks. Every delivery goes to loopback, and addresses are refused by the check alone, with no request."""

import json
import queue
from contextlib import closing, contextmanager

import pytest

from app.errors import BadInput
from app.operations.webhooks import create_webhook, list_deliveries
from app.store.blobs import CLASSIFIERS
from app.store.events import Event, announce
from app.store.queries import Paging, get_classifier
from app.store.tables import deliveries, now
from app.webhooks import sending
from app.webhooks.addresses import parse_url, require_allowed
from app.webhooks.courier import RETRY_SECONDS, Courier, attempt
from benchmarks.server import free_port, wait_for
from tests.checks import QUICK, SMALL, assert_problem, in_process, teach_in
from tests.loopback import answering
from tests.pictures import shapes


@contextmanager
def receiving(*statuses):
    """Yield a URL and a queue of its requests' headers and bodies. It answers with the statuses, and then with 204."""
    received, replies = queue.Queue(), iter(statuses)

    def answer(request):
        received.put((request.headers, request.rfile.read(request.length)))
        request.begin_reply(next(replies, 204), 0, {"Location": "/elsewhere"})

    with answering(answer) as url:
        yield url, received


def test_the_signature_is_that_of_the_specifications_example():
    example = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330
    assert sending.signature(*example, b'{"test": 2432232314}') == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_link_local_addresses_are_refused_in_every_form():
    for address in ("169.254.0.1", "::ffff:169.254.0.1", "fe80::1%eth0", "0.0.0.0", "224.0.0.1"):
        with pytest.raises(BadInput, match="link-local"):
            require_allowed(address)
    for address in ("127.0.0.1", "10.0.0.5", "::1", "203.0.113.7"):
        require_allowed(address)
    for url in ("file:///etc/hosts", "example", "http://", "http://[", "http://localhost:99999", "http://a\nb"):
        with pytest.raises(BadInput, match="whole address"):
            parse_url(url)


@pytest.mark.any_store
def test_each_way_in_which_a_night_ends_is_sent_signed_to_those_who_asked(server):
    classifier = server.create(**SMALL, promote="manual")
    first_id = classifier.teach(shapes(12))[0]
    with receiving() as (url, received):
        made, unasked = (
            server.call("POST", "/admin/webhooks", json={"url": url.replace("127.0.0.1", "localhost"), **wanted})
            for wanted in ({"classifiers": [classifier.name]}, {"events": ["drift.detected"]})
        )

        def next_event():
            headers, body = received.get(timeout=60)
            signed = headers["webhook-id"], int(headers["webhook-timestamp"]), body
            assert headers["webhook-signature"] == sending.signature(made["secret"], *signed)
            assert headers["host"].startswith("localhost:")
            return json.loads(body)

        assert server.call("POST", f"/admin/webhooks/{made['id']}/trial")["has_arrived"]
        assert next_event()["type"] == "webhook.trial"
        night = classifier.night(**QUICK)
        event, about = next_event(), {"classifier": classifier.name, "night_id": night["id"], "version": 1}
        assert (event["type"], event["data"]) == ("night.awaiting_approval", about | {"reason": night["reason"]})
        classifier.activate(1)
        assert next_event()["type"] == "night.promoted"
        classifier.night(options={"steps": 1, "learning_rate": 0})
        assert next_event()["type"] == "night.rejected"
        with closing(server.open_store()) as store:
            store.blobs.files.delete([key for key, _ in store.blobs.files.list(CLASSIFIERS) if first_id in key])
        classifier.finish_night(classifier.start_night(**QUICK))
        assert next_event()["type"] == "night.failed"
        assert server.items(f"/admin/webhooks/{unasked['id']}/deliveries") == []
    assert made["secret"] not in server.http.get("/v1/admin/webhooks").text
    server.call("DELETE", classifier.path)
    assert {own["id"]: own["classifiers"] for own in server.items("/admin/webhooks")}[made["id"]] == []
    for webhook in (made, unasked):
        server.call("DELETE", f"/admin/webhooks/{webhook['id']}")
    assert_problem(server.http.post(f"/v1/admin/webhooks/{made['id']}/trial"), 404, "no webhook")


def announce_drift(service):
    with service.store.write() as connection:
        announce(connection, get_classifier(connection, "shapes").id, Event.DRIFT_DETECTED, {})


def latest(service, webhook):
    return list_deliveries(service.store, webhook.id, Paging()).items[0]


def test_a_delivery_is_retried_ever_later_through_a_restart_and_follows_no_redirect(tmp_path):
    with receiving(500, 307) as (url, received):
        with in_process(tmp_path) as service:
            teach_in(service, shapes(1))
            webhook = create_webhook(service.store, url, None, None)
            announce_drift(service)
        for count, outcome in enumerate(("500", "Redirects are not followed", "204"), start=1):
            with in_process(tmp_path) as service:
                with service.store.write() as connection:
                    connection.execute(deliveries.update().values(due_at=now()))
                Courier(service.store).dispatch()
                wait_for(lambda: latest(service, webhook).attempts == count)  # noqa: B023
                delivery = latest(service, webhook)
            assert outcome in delivery.outcome
            if count < 3:
                assert (delivery.due_at - now()).total_seconds() == pytest.approx(RETRY_SECONDS[count - 1], abs=4)
    assert (delivery.has_arrived, delivery.due_at, received.qsize()) == (True, None, 3)
    assert len({received.get()[0]["webhook-id"] for _ in range(3)}) == 1


def test_a_dead_receiver_is_given_up_and_a_silent_one_holds_up_no_other(tmp_path, monkeypatch):
    released = queue.Queue()
    with in_process(tmp_path) as service, receiving() as (url, received), answering(lambda _: released.get()) as silent:
        teach_in(service, shapes(1))
        stuck, dead, _ = (
            create_webhook(service.store, own, None, None) for own in (silent, f"http://127.0.0.1:{free_port()}", url)
        )
        announce_drift(service)
        Courier(service.store).dispatch()
        received.get(timeout=60)
        wait_for(lambda: latest(service, dead).attempts)
        assert latest(service, stuck).attempts == 0
        for _ in RETRY_SECONDS:
            attempt(service.store, latest(service, dead).id)
        assert (latest(service, dead).due_at, latest(service, dead).has_arrived) == (None, False)

        monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 0.2)
        assert "did not answer" in sending.send(silent, stuck.secret, "id", b"{}").outcome
        for _ in range(2):
            released.put(None)
        wait_for(lambda: latest(service, stuck).attempts)
