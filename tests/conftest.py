from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import settings

from benchmarks.server import running
from tests.pictures import shapes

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
    items[:] = filter(is_wanted, items)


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
    classifier = server.create()
    classifier.teach(shapes(12))
    return classifier
