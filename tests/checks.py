"""Steps and assertions that several test files share."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial

from app.encoding.decoding.decode import Upload
from app.operations.classifiers import start_night
from app.operations.nights import NightRequest, get_night
from app.operations.predict import predict
from app.operations.submissions import submit
from app.operations.teach import teach
from app.operations.versions import activate
from app.service import Service
from app.settings import Settings
from app.store.blobs import CLASSIFIERS
from benchmarks.server import wait_for
from worker.process.attempts import see_through
from worker.process.endings import run_attempt

PIXELS = {"NIGHTSCHOOL_BACKBONE": "pixels", "NIGHTSCHOOL_DEVICE": "cpu"}
QUICK = {"gate": False, "options": {"initial_steps": 10, "steps": 10}}
SLOW = {"gate": False, "options": {"initial_steps": 80, "steps": 80}}
ONE_STEP = {"gate": False, "options": {"initial_steps": 1, "steps": 1}}
SMALL = {"input_size": 16}  # on pixels, a step of training then takes a third as long
DINO = {"backbone": "facebook/dinov2-small", "input_size": 56}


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


def file_names(store, kind):
    """Return the ids of the "images" or "versions" among the files."""
    return {key.split("/")[3] for key, _ in store.blobs.files.list(CLASSIFIERS) if f"/{kind}/" in key}


def image_files(server):
    with closing(server.open_store()) as store:
        return file_names(store, "images")


def nightschool(*arguments, **environment):
    command = [sys.executable, "-m", "app", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@contextmanager
def in_process(data_dir, **unchecked_settings):
    settings = Settings(data_dir=data_dir, backbone="pixels", device="cpu")
    service = Service(settings.model_copy(update=unchecked_settings))
    with closing(service.store):
        yield service


def submitted(service, samples):
    return [submit(service.settings, Upload("a", sample.image), sample.label, None, None) for sample in samples]


def teach_in(service, samples, name="shapes"):
    return [own.id for own in teach(service, name, submitted(service, samples), on_conflict="error", may_create=True)]


def predict_in(service, samples, name="shapes"):
    return predict(
        service, name, submitted(service, samples), top_k=5, among=None, capture=False, neighbor_details=True
    ).predictions


def night_in(service, name="shapes", **request):
    """Run a night in this process, and return it once its version serves."""
    night, _ = start_night(service.store, name, NightRequest(**request))
    settings = service.settings.model_copy(update={"threads": 1})  # a tiny network's threads only wait for each other
    see_through(service.store, settings, night.id, partial(run_attempt, service.store, settings))
    ended, classifier = get_night(service.store, night.id)
    activate(service, name, classifier.active_version)
    return ended


def key_headers(server, scope, classifiers=None, **rights):
    key = server.call("POST", "/admin/keys", json={"scope": scope, "classifiers": classifiers, **rights})["key"]
    return {"Authorization": f"Bearer {key}"}


def is_on_disk(folder, text):
    """Searched by another process, since closing a file drops the locks that SQLite holds on it in this one."""
    return subprocess.run(["grep", "--recursive", "--quiet", "--fixed-strings", text, folder]).returncode == 0


def label_path(classifier, name):
    [label] = (own for own in classifier.server.items(f"{classifier.path}/labels") if own["name"] == name)
    return f"{classifier.path}/labels/{label['id']}"


def version_numbers(classifier):
    return [version["number"] for version in classifier.server.items(f"/admin{classifier.path}/versions")]
