import gc
import json
import os
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import settings

from benchmarks.server import running
from tests.pictures import shapes

SHALLOW_BLOCKS = 3  # the fewest that leave SWRL a trunk and a top, with parts pooled at three depths

# Tests run side by side, so a second thread would only wait for a core. torch reads this when it is imported.
os.environ["OMP_NUM_THREADS"] = os.environ["NIGHTSCHOOL_THREADS"] = "1"

pytest_plugins = ["tests.browsers"]
pytest.register_assert_rewrite("tests.checks")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--faults", action="store_true", help="run the slow tests that kill, starve and fuzz a server")
    parser.addoption("--cluster", action="store_true", help="run on PostgreSQL and S3; needs initdb and weed on PATH")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.getoption("--cluster"):
            return "cluster" in item.fixturenames or item.get_closest_marker("any_store")
        is_fault = item.get_closest_marker("fault") is not None
        return "cluster" not in item.fixturenames and is_fault == config.getoption("--faults")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    # The shared server's tests come together, since its night's process ends when idle and takes seconds to start.
    items[:] = sorted(filter(is_wanted, items), key=lambda item: "server" not in item.fixturenames)


@pytest.fixture(scope="session", autouse=True)
def short_collections():
    """A full collection over torch's objects stops every thread for half a second, which a test's timeout may see."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def stores(request):
    if not request.config.getoption("--cluster"):
        yield SimpleNamespace(new=dict)
        return
    from tests.stores import S3, Postgres

    with closing(Postgres()) as postgres, closing(S3()) as s3:

        def new():
            urls = {"NIGHTSCHOOL_DATABASE_URL": postgres.new_database(), "NIGHTSCHOOL_STORAGE_URL": s3.new_prefix()}
            return urls | s3.environment

        yield SimpleNamespace(new=new, postgres=postgres, s3=s3)


@pytest.fixture
def cluster(stores):
    """A test that asks for this runs only with `--cluster`."""
    return stores


@pytest.fixture(scope="session")
def shared_store(stores):
    return stores.new()


@pytest.fixture(autouse=True)
def store_in_environment(request, stores, monkeypatch):
    """With `--cluster`, every server and `Settings` of a test gets an empty store, or that of its `server`."""
    own = request.getfixturevalue("shared_store") if "server" in request.fixturenames else stores.new()
    for name, value in own.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def shared_server(shared_store):
    with running(
        NIGHTSCHOOL_DEVICE="cpu", NIGHTSCHOOL_BACKBONE="pixels", NIGHTSCHOOL_TEMPLATES_PER_LABEL="200", **shared_store
    ) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A real server with its worker. No test may leave a traceback in its log."""
    start = shared_server.log.stat().st_size
    yield shared_server
    log = shared_server.log.read_bytes()[start:].decode()
    assert "Traceback" not in log, log


@pytest.fixture
def taught(server):
    classifier = server.create(input_size=16)
    classifier.teach(shapes(12))
    return classifier


@pytest.fixture(scope="session")
def shallow_dino(tmp_path_factory):
    """A classifier's settings for the default backbone's first blocks. Training and compiling cost by the block."""
    from safetensors.numpy import load_file, save_file

    from app.encoding.hub import download
    from app.settings import DEFAULT_BACKBONE

    whole, folder = download(DEFAULT_BACKBONE), tmp_path_factory.mktemp("shallow_dino")
    config = json.loads((whole / "config.json").read_text())
    dropped = tuple(f"encoder.layer.{block}." for block in range(SHALLOW_BLOCKS, config["num_hidden_layers"]))
    weights = {
        name: value for name, value in load_file(whole / "model.safetensors").items() if not name.startswith(dropped)
    }
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": SHALLOW_BLOCKS}))
    shutil.copy(whole / "preprocessor_config.json", folder)
    return {"backbone": str(folder), "input_size": 56}
