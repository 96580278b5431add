import re
from contextlib import closing

import pytest

from app.store.tables import keys
from tests.checks import assert_problem
from tests.pictures import shapes

pytestmark = pytest.mark.any_store
SCOPES = ["predict", "teach", "curate", "admin"]


def key_for(server, scope, classifiers=None):
    created = server.call("POST", "/admin/keys", json={"scope": scope, "classifiers": classifiers})
    return created["id"], {"Authorization": f"Bearer {created['key']}"}


def scope_needed(method, path):
    if path == "/v1/key":
        return "predict"
    if "/admin/" in path or (method != "get" and path.endswith(("/classifiers", "{name}"))):
        return "admin"
    if method == "post" and not path.endswith("/review"):
        return "predict" if path.endswith("/predict") else "teach"
    return "curate"


def routes(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    return [(method, path) for path in paths for method in paths[path] if path.startswith("/v1/")]


@pytest.mark.parametrize("scope", SCOPES)
def test_each_route_needs_its_scope_and_no_more(server, scope):
    _, headers = key_for(server, scope)
    for method, path in routes(server):
        status = server.http.request(method, re.sub(r"{\w+}", "404", path), headers=headers).status_code
        assert (status == 403) == (SCOPES.index(scope) < SCOPES.index(scope_needed(method, path))), (method, path)


def test_a_limited_key_reaches_only_its_classifiers(server, taught):
    own = server.create()
    _, headers = key_for(server, "admin", [own.name])
    night_id = server.create().start_night()
    for method, path in routes(server):
        if path not in ("/v1/classifiers", "/v1/key"):
            url = path.format(name=taught.name, id=night_id, number=0)
            assert server.http.request(method, url, headers=headers).status_code == 403, (method, path)
    assert [item["name"] for item in server.call("GET", "/classifiers", headers=headers)["items"]] == [own.name]
    assert_problem(server.http.post("/v1/classifiers", json={"name": "other"}, headers=headers), 403, "limited")
    [sample] = server.call("GET", f"{taught.path}/samples", params={"limit": 1})["items"]
    assert_problem(server.http.get(f"/v1{own.path}/samples/{sample['id']}/image", headers=headers), 404, "no sample")


def test_a_teaching_key_only_adds_and_can_be_revoked(server, taught):
    id, headers = key_for(server, "teach")

    def teach(path, **query):
        return server.http.post(f"/v1{path}/samples", content=shapes(1)[0].image, params=query, headers=headers)

    assert teach(taught.path).status_code == 201
    assert_problem(teach(taught.path, label="other", on_conflict="relabel"), 403, "curate")
    assert_problem(teach("/classifiers/missing"), 404, "admin key")
    secret = headers["Authorization"].split()[1]
    assert secret not in server.http.get("/v1/admin/keys").text
    with closing(server.open_store()) as store, store.read() as connection:
        rows = str(connection.execute(keys.select()).all())
    assert (id in rows, secret in rows) == (True, False)
    server.call("DELETE", f"/admin/keys/{id}")
    assert_problem(teach(taught.path), 401, "revoked")
