"""No request may take memory out of proportion to its size, or the room that other keys need."""

import base64
import json
import socket
import time
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.api.admission import Supply
from app.api.upload import count_json_values
from benchmarks.processes import peak_megabytes
from benchmarks.server import wait_for
from tests.checks import PIXELS, assert_problem, key_headers
from tests.forks import forked
from tests.pictures import shapes

IMAGE = shapes(1)[0].image
JSON_VALUES = st.recursive(st.none() | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@pytest.fixture(scope="module")
def impatient():
    limits = {"MAX_OPEN_REQUESTS": "4", "BODY_TIMEOUT_SECONDS": "5"}
    with forked("--no-worker", **PIXELS, **{f"NIGHTSCHOOL_{name}": value for name, value in limits.items()}) as server:
        classifier = server.create()
        classifier.teach(shapes(1))
        yield classifier


def begin(classifier, headers, length, start=b"ab"):
    client = socket.create_connection(("127.0.0.1", classifier.server.port), timeout=60)
    head = f"POST /v1{classifier.path}/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
    client.sendall(f"{head}Authorization: {headers['Authorization']}\r\n\r\n".encode() + start)
    return client


def predict(classifier, headers=None):
    return classifier.server.http.post(f"/v1{classifier.path}/predict", content=IMAGE, headers=headers)


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("predict", lambda: {"json": {"images": [0] * 2_000_000}}, 413),
        ("predict", lambda: {"json": {"images": [{}] * 45_000}}, 422),
        ("predict", lambda: {"json": {"images": []} | dict.fromkeys(map(str, range(99_000)), 0)}, 422),
        ("predict", lambda: {"json": {"images": [{"image": "ab " * 2_000_000}]}}, 415),
        ("predict", lambda: {"json": {"images": [{"image": "", "metadata": {"a": [[]] * 1_500_000}}]}}, 413),
        ("samples", lambda: {"files": [("image", IMAGE)] * 256, "data": {"metadata": [str([[]] * 4000)] * 256}}, 413),
        ("review", lambda: {"json": dict.fromkeys(map(str, range(90_000)), 0)}, 413),
    ],
    ids=["numbers", "objects", "fields", "spaces", "metadata", "form", "without images"],
)
def test_a_body_of_many_small_values_takes_little_memory(impatient, route, body, status):
    server = impatient.server
    before = peak_megabytes(server.process.pid)
    assert server.http.post(f"/v1{impatient.path}/{route}", **body()).status_code == status
    assert peak_megabytes(server.process.pid) - before < 100


@given(JSON_VALUES)
def test_no_json_holds_more_values_than_are_counted(value):
    def inner_values(value):
        items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
        return len(items) + sum(map(inner_values, items))

    assert count_json_values(json.dumps(value).encode()) >= inner_values(value)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 40))))
def test_a_few_keys_cannot_use_up_a_supply(requests):
    supply = Supply(64)
    assert (supply.has_room("a", 64), supply.has_room("a", 65)) == (True, False)
    for key, amount in requests:
        if supply.has_room(key, amount):
            supply.add(key, amount)
        assert supply.has_room("new", 8)


def test_stalled_uploads_hold_only_their_keys_share_and_are_ended(impatient):
    greedy = key_headers(impatient.server, "predict")
    with ExitStack() as stack:
        stalled = [stack.enter_context(begin(impatient, greedy, 256_000_000)) for _ in range(4)]
        wait_for(lambda: 'open_requests{kind="predict"} 4' in impatient.server.http.get("/metrics").text)
        assert predict(impatient, greedy).status_code == 503
        assert predict(impatient).status_code == 200
        assert {client.recv(12) for client in stalled} == {b"HTTP/1.1 408"}
        wait_for(lambda: predict(impatient, greedy).status_code == 200)


def test_a_slow_upload_may_outlast_the_timeout_but_a_trickle_may_not(impatient):
    headers, body = impatient.server.http.headers, IMAGE.ljust(7 * 5000, b"\0")
    with begin(impatient, headers, len(body), b"") as slow, begin(impatient, headers, len(body)) as trickle:
        for second in range(7):
            time.sleep(1)
            slow.sendall(body[5000 * second :][:5000])
            if second < 4:
                trickle.sendall(b"x")
        trickle.settimeout(1)  # a timeout that each byte started again would still be running
        assert (slow.recv(12), trickle.recv(12)) == (b"HTTP/1.1 200", b"HTTP/1.1 408")


def test_an_upload_does_not_outlive_its_keys_rights(impatient):
    server = impatient.server
    with begin(impatient, key_headers(server, "predict"), len(IMAGE), IMAGE[:-1]) as client:
        time.sleep(0.5)
        server.call("DELETE", f"/admin/keys/{server.items('/admin/keys')[-1]['id']}")
        client.sendall(IMAGE[-1:])
        assert client.recv(12) == b"HTTP/1.1 401"


@pytest.mark.parametrize("depth", [64, 65, 300, 2500])
def test_metadata_past_the_stated_depth_is_refused_in_every_body(server, depth):
    classifier, metadata = server.create(), '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    image = base64.b64encode(IMAGE).decode()
    for body in (
        {"content": IMAGE, "params": {"metadata": metadata}},
        {"files": {"image": IMAGE}, "data": {"metadata": metadata}},
        {"content": f'{{"images": [{{"image": "{image}", "metadata": {metadata}}}]}}'},
    ):
        reply = server.http.post(f"/v1{classifier.path}/samples", **body)
        if depth > 64:
            assert_problem(reply, 422, "64 levels")
    stored = [sample["metadata"] for sample in server.items(f"{classifier.path}/samples")]
    assert stored == ([] if depth > 64 else [json.loads(metadata)])


def test_every_route_refuses_an_unknown_or_repeated_parameter_by_name(server, taught):
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1/")]
    for method, path in routes:
        url = path.format(name=taught.name, id="none", number=0)
        assert_problem(server.http.request(method, url, params={"topk": 1}), 422, "'topk'")
    twice = server.http.post(f"/v1{taught.path}/predict?top_k=1&top_k=2", content=IMAGE)
    assert_problem(twice, 422, "`top_k` is given twice")
