"""Fetching a backbone from a stand-in for the model hub."""

import errno
import json
import os
from contextlib import ExitStack

import pytest
from huggingface_hub import constants

from app.encoding.hub import CHECKPOINT_FILES, download
from app.errors import BadInput, Unavailable
from tests.loopback import answering

COMMIT, CONTENT = "a" * 40, b"{}"


def working_hub(request):
    if "/tree/" in request.path:
        files = [{"type": "file", "path": name, "size": len(CONTENT), "oid": COMMIT} for name in CHECKPOINT_FILES]
        request.reply(200, json.dumps(files).encode())
    elif request.path.startswith("/api/"):
        request.reply(200, json.dumps({"id": "some/model", "sha": COMMIT}).encode())
    else:
        request.reply(200, CONTENT, {"X-Repo-Commit": COMMIT})


@pytest.fixture
def download_from(monkeypatch, tmp_path):
    def fetch(answer):
        url = stack.enter_context(answering(answer))
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        return download("some/model")

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with ExitStack() as stack:
        yield fetch


def test_a_checkpoint_is_fetched(download_from):
    assert sorted(file.name for file in download_from(working_hub).iterdir()) == sorted(CHECKPOINT_FILES)


@pytest.mark.parametrize(
    ("status", "headers", "kind", "words"),
    [
        (401, {"X-Error-Code": "RepoNotFound"}, BadInput, "not on the model hub, or is private"),
        (403, {"X-Error-Code": "GatedRepo"}, BadInput, "is gated"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, BadInput, "has disabled"),
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, Unavailable, "Check HF_TOKEN"),
        (404, {"X-Error-Code": "RevisionNotFound"}, Unavailable, "lacks its revision"),
        (429, {}, Unavailable, "rate limit"),
        (503, {}, Unavailable, "answered 503"),
    ],
)
def test_a_refusal_is_named(download_from, status, headers, kind, words):
    with pytest.raises(kind, match=words):
        download_from(lambda request: request.reply(status, headers=headers))


def test_a_model_that_is_listed_but_whose_files_are_gated_is_named(download_from):
    def gated(request):
        if "/resolve/" in request.path:
            request.reply(401, headers={"X-Error-Code": "GatedRepo"})
        else:
            working_hub(request)

    with pytest.raises(BadInput, match="is gated"):
        download_from(gated)


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        RuntimeError("Data processing error: IO Error: No space left on device (os error 28)"),
    ],
)
def test_a_full_disk_is_named(download_from, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("huggingface_hub.file_download.http_get", fail)
    with pytest.raises(Unavailable, match="disk is full"):
        download_from(working_hub)


def test_offline_mode_is_named(download_from, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(Unavailable, match="HF_HUB_OFFLINE"):
        download_from(working_hub)
