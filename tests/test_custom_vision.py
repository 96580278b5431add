"""Custom Vision's prediction call, made by Microsoft's own SDK."""

import io
import uuid

import pytest
from azure.cognitiveservices.vision.customvision.prediction import CustomVisionPredictionClient
from azure.cognitiveservices.vision.customvision.prediction.models import CustomVisionErrorException
from msrest.authentication import ApiKeyCredentials

from benchmarks.server import wait_for
from tests.checks import assert_problem, key_headers
from tests.pictures import shapes

PROJECT = "64b822c5-8082-4b36-a426-27225f4aa18c"
IMAGE = shapes(1, start=50)[0]


@pytest.fixture
def connect(server):
    clients = []

    def connect(classifiers=None, key=None):
        key = key or key_headers(server, "predict", classifiers)["Authorization"].split()[1]
        credentials = ApiKeyCredentials(in_headers={"Prediction-key": key})
        clients.append(CustomVisionPredictionClient(str(server.http.base_url), credentials))
        clients[-1].config.proxies.use_env_settings = False
        return clients[-1].__enter__()

    yield connect
    for client in clients:
        client.close()


@pytest.mark.parametrize("as_sent", [bytes, io.BytesIO])
def test_the_sdk_gets_the_same_answer_as_our_own_call(connect, taught, as_sent):
    own = taught.settled([IMAGE])[0]["candidates"]
    found = connect().classify_image(PROJECT, taught.name, as_sent(IMAGE.image), application="till")
    assert [{"label": tag.tag_name, "confidence": tag.probability} for tag in found.predictions] == own
    assert len({uuid.UUID(id) for id in (found.id, found.iteration, *(tag.tag_id for tag in found.predictions))}) == 5
    assert (found.project, found.created.tzinfo is None) == (PROJECT, False)
    path = f"{taught.path}/predictions/{uuid.UUID(found.id).hex[-24:]}/feedback"
    assert taught.server.call("POST", path, json={"label": "ring"})["label"] == "ring"


def test_nostore_keeps_nothing_even_where_a_rule_captures(connect, server, taught):
    server.call("PATCH", taught.path, json={"capture_below": 1})

    def kept():
        return len(server.items(f"{taught.path}/predictions")), server.call("GET", f"{taught.path}/review")["waiting"]

    assert connect().classify_image_with_no_store(PROJECT, taught.name, IMAGE.image).predictions
    assert kept() == (0, 0)
    connect().classify_image(PROJECT, taught.name, IMAGE.image)
    wait_for(lambda: kept()[0])  # the log is written a moment after the answer
    assert kept() == (1, 1)


def test_refusals_reach_the_sdk_with_their_cause(connect, server, taught):
    sdk, name = connect(), taught.name
    for words, call in {
        "nothing by URL": lambda: sdk.classify_image_url(PROJECT, name, str(server.http.base_url)),
        "fetches nothing": lambda: sdk.classify_image_url_with_no_store(PROJECT, name, str(server.http.base_url)),
        "does not detect": lambda: sdk.detect_image(PROJECT, name, IMAGE.image),
        "Iteration9": lambda: sdk.classify_image(PROJECT, "Iteration9", IMAGE.image),
        "The image": lambda: sdk.classify_image(PROJECT, name, b"text"),
        "other classifiers": lambda: connect(["other"]).classify_image(PROJECT, name, IMAGE.image),
        "key": lambda: connect(key="wrong").classify_image(PROJECT, name, IMAGE.image),
    }.items():
        with pytest.raises(CustomVisionErrorException, match=words):
            call()


def test_the_portals_example_sends_raw_bytes_and_its_header_opens_no_other_route(server, taught):
    headers = {"Authorization": "", "Prediction-Key": server.environment["NIGHTSCHOOL_ADMIN_KEY"]}
    path = f"/customvision/v3.0/Prediction/{PROJECT}/classify/iterations/{taught.name}/image"
    assert len(server.http.post(path, content=IMAGE.image, headers=headers).json()["predictions"]) == 3
    assert_problem(server.http.post(path, files=[("imageData", IMAGE.image)] * 2, headers=headers), 422, "several")
    form = headers | {"Content-Type": "multipart/form-data; boundary=x"}
    assert_problem(server.http.post(path, content=b"no form", headers=form), 422, "not a whole form")
    assert server.http.get("/v1/classifiers", headers=headers).status_code == 401
