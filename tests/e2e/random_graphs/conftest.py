import pytest

from tests.support.random_graphs.streams import streaming_daemon


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with streaming_daemon(tmp_path_factory.mktemp("models")) as daemon:
        yield daemon
