import pytest
from hypothesis import settings

from benchmarks.server import running
from tests.pictures import shapes

pytest.register_assert_rewrite("tests.checks")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_server():
    with running(
        NIGHTSCHOOL_DEVICE="cpu", NIGHTSCHOOL_BACKBONE="pixels", NIGHTSCHOOL_TEMPLATES_PER_LABEL="200"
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
