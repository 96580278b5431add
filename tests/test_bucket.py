"""The client for S3, against a server that is slow, dead, or answers with S3's errors."""

import threading
import time
from contextlib import ExitStack

import pytest

from app.errors import StoreUnavailable
from app.store.bucket import Bucket
from tests.loopback import answering

SILENCE_SECONDS = 0.6  # in place of the real 30
PIECES, PIECE = 15, b"x" * 10_000  # with a pause after each, a transfer outlasts two silences
PAUSE_SECONDS = 0.1


@pytest.fixture
def bucket_on(monkeypatch):
    def make(answer):
        monkeypatch.setenv("AWS_ENDPOINT_URL", stack.enter_context(answering(answer)))
        return Bucket("s3://bucket/prefix")

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tests")
    with ExitStack() as stack:
        yield make


@pytest.fixture
def short_silence(monkeypatch):
    """Not for errors that are tried again, since the pauses between tries can outlast it."""
    monkeypatch.setattr("app.store.bucket.SILENCE_SECONDS", SILENCE_SECONDS)
    monkeypatch.setenv("AWS_TIMEOUT", f"{SILENCE_SECONDS * 1000:.0f}ms")  # stands for obstore's default


def s3_error(code):
    return f"<Error><Code>{code}</Code><Token-0>the-token</Token-0></Error>".encode() if code else b""


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (404, "NoSuchBucket", "no such bucket"),
        (404, None, "NotFound"),  # a proxy's, or that of a server that is not S3
        (301, "PermanentRedirect", "another region"),
        (400, "AuthorizationHeaderMalformed", "another region"),
        (400, "ExpiredToken", "has expired"),
        (403, "QuotaExceeded", "is full"),
        (400, "XMinioAdminBucketQuotaExceeded", "is full"),
        (507, "XMinioStorageFull", "is full"),
        (507, None, "is full"),
        (403, "RequestTimeTooSkewed", "clock"),
        (403, "AccessDenied", "rights"),
        (403, None, "credentials"),
        (400, "KMS.DisabledException", "KMS.DisabledException"),
    ],
)
def test_every_operation_names_the_cause_of_an_error(bucket_on, caplog, status, code, words):
    bucket = bucket_on(lambda request: request.reply(status, s3_error(code)))
    for operation in (
        lambda: bucket.get("key"),
        lambda: bucket.put({"key": b"data"}),
        lambda: bucket.delete(["key"]),
        lambda: list(bucket.list("folder/")),
    ):
        with pytest.raises(StoreUnavailable, match=words):
            operation()
    assert "the-token" not in caplog.text


def test_only_a_missing_key_is_a_missing_file(bucket_on):
    assert bucket_on(lambda request: request.reply(404, s3_error("NoSuchKey"))).get("key") is None


def test_a_slow_transfer_finishes(bucket_on, short_silence):
    received = []

    def slowly(request):
        if request.command == "GET":
            request.begin_reply(200, PIECES * len(PIECE))
            for _ in range(PIECES):
                request.wfile.write(PIECE)
                time.sleep(PAUSE_SECONDS)
        elif request.command == "PUT":
            for _ in range(PIECES):
                received.append(request.rfile.read(len(PIECE)))
                time.sleep(PAUSE_SECONDS)
            request.begin_reply(200, 0)
        else:
            request.reply(404)

    bucket = bucket_on(slowly)
    assert bucket.get("key") == PIECE * PIECES
    bucket.put({"key": PIECE * PIECES})
    assert received == [PIECE] * PIECES


@pytest.mark.parametrize(
    ("dead_methods", "operation"),
    [
        ("GET", lambda bucket: bucket.get("key")),
        ("PUT", lambda bucket: bucket.put({"key": b"small"})),
        ("PUT POST HEAD", lambda bucket: bucket.put({"key": bytes(6_000_000)})),
    ],
    ids=["a download", "one upload", "the whole server"],
)
def test_a_dead_transfer_fails_soon(bucket_on, short_silence, dead_methods, operation):
    test_ended = threading.Event()

    def hang(request):
        if request.command not in dead_methods:
            return request.reply(404)
        if request.command == "GET":
            request.begin_reply(200, 2 * len(PIECE))
            request.wfile.write(PIECE)
        return test_ended.wait(20)

    bucket, start = bucket_on(hang), time.monotonic()
    with pytest.raises(StoreUnavailable, match="did not answer"):
        operation(bucket)
    test_ended.set()
    assert time.monotonic() - start < 8 * SILENCE_SECONDS
