import pytest

from tests.support.daemon import Daemon
from tests.support.serving import SPIN, adder


@pytest.fixture
def start(serve):
    """start(*arguments) gives a daemon of the test's own that serves `spin` and `add`."""

    def start_daemon(*arguments, **options):
        daemon = serve(*arguments, **options)
        daemon.upload("spin", SPIN)
        daemon.upload("add", adder(1))
        return daemon

    return start_daemon


@pytest.fixture(scope="session")
def server():
    """The same, shared by all tests."""
    with Daemon("--max-body", "32M") as daemon:
        daemon.upload("spin", SPIN)
        daemon.upload("add", adder(1))
        yield daemon
