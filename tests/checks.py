"""Steps and assertions that several test files share."""

import time

QUICK = {"gate": False, "options": {"initial_steps": 10, "steps": 10}}
SLOW = {"gate": False, "options": {"initial_steps": 80, "steps": 80}}
DINO = {"backbone": "facebook/dinov2-small", "input_size": 56}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def wait_until_training(classifier, night_id):
    wait_for(lambda: classifier.server.call("GET", f"/admin/nights/{night_id}")["progress"] > 0)


def nearest(classifier, samples):
    """Return each image's nearest sample id and its label."""
    return [(a["neighbors"][0]["sample_id"], a["neighbors"][0]["label"]) for a in classifier.predict(samples)]


def assert_known(classifier, ids, samples):
    assert nearest(classifier, samples) == [(id, sample.label) for id, sample in zip(ids, samples, strict=True)]


def assert_problem(response, status, words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    assert words in response.json()["detail"]


def summary(classifier):
    return classifier.server.call("GET", classifier.path)


def image_files(server):
    return {file.name for file in server.data_dir.glob("classifiers/*/images/*")}
