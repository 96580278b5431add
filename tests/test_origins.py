"""Calls from a web app on another origin."""

import pytest
from pydantic import ValidationError

from app.settings import Settings
from benchmarks.server import running
from tests.checks import PIXELS

SHOP = "https://shop.example"  # only a header; nothing is sent there


def preflight(server, origin):
    asked = {"Origin": origin, "Access-Control-Request-Method": "PATCH", "Authorization": ""}
    return server.http.options("/v1/classifiers/a", headers=asked | {"Access-Control-Request-Headers": "authorization"})


def test_only_listed_origins_may_call_and_they_still_need_a_key():
    with running("--no-worker", NIGHTSCHOOL_CORS_ORIGINS=f"http://localhost:3000, {SHOP}/", **PIXELS) as server:
        allowed, other = preflight(server, SHOP), preflight(server, f"{SHOP}.other.example")
        refusal = server.http.get("/v1/classifiers", headers={"Origin": SHOP, "Authorization": ""})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, SHOP)
    assert "access-control-allow-credentials" not in allowed.headers
    assert "access-control-allow-origin" not in other.headers
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, SHOP)
    assert "Retry-After" in refusal.headers["access-control-expose-headers"]


def test_by_default_none_may(server):
    assert "access-control-allow-origin" not in preflight(server, SHOP).headers


def test_an_origin_is_read_as_browsers_write_it():
    assert Settings(cors_origins="HTTPS://Shop.example:443/ ,http://a:8080").cors_origins == f"{SHOP},http://a:8080"
    for mistake in ("shop.example", f"{SHOP}/app", "https://*.example"):
        with pytest.raises(ValidationError, match="without a path"):
            Settings(cors_origins=mistake)
