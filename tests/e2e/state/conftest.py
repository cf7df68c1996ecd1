"""Daemons on each kind of store. The same tests run on SQLite by default, and on PostgreSQL too with --full."""

import itertools

import pytest

from tests.support import postgres
from tests.support.daemon import Daemon
from tests.support.scopes import COUNTER, Scope

STORES = ["sqlite", pytest.param("postgres", marks=pytest.mark.full)]
NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def database_server():
    if not postgres.is_installed():
        pytest.skip("PostgreSQL is not installed")
    with postgres.Postgres() as server:
        yield server


def store_options(request):
    if request.param == "sqlite":
        return []
    return ["--store", request.getfixturevalue("database_server").new_store()]


@pytest.fixture(params=STORES)
def start(request, serve):
    """start(*arguments) gives a daemon of the test's own that serves the counter, on an empty store."""

    def start_daemon(*arguments, key=None):
        daemon = serve(*store_options(request), *arguments)
        daemon.headers.update({"X-API-Key": key} if key else {})
        daemon.upload("counter", COUNTER)
        return daemon

    return start_daemon


@pytest.fixture(scope="session", params=STORES)
def server(request):
    """The same, shared by all tests."""
    with Daemon(*store_options(request)) as daemon:
        daemon.upload("counter", COUNTER)
        yield daemon


@pytest.fixture
def unique():
    """unique("text") gives a name that no other test uses."""
    number = next(NUMBERS)
    return lambda text: f"{text}-{number}"


@pytest.fixture
def scope(server, unique):
    return Scope(server, unique("scope")).create()
