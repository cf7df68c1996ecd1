"""Fixtures for all the Python tests."""

import contextlib

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import oracle, paths  # noqa: E402
from tests.support.daemon import Daemon  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "check_onnx" in item.fixturenames:
            item.add_marker("kernels")
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def corpus():
    """The folder of third-party models. Skips the test where it is absent."""
    if not paths.CORPUS.is_dir():
        pytest.skip(f"no model corpus at {paths.CORPUS}")
    return paths.CORPUS


@pytest.fixture
def serve():
    """serve(*arguments, env=...) starts a Daemon that lasts to the end of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Daemon(*arguments, **options))


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("no-models")) as daemon:
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    """One daemon for the whole run, to upload models to. A crash fails the test that caused it, and no other."""
    shared_daemon.close()
    yield shared_daemon
    if shared_daemon.process.poll() is not None:
        log = shared_daemon.log[-8000:]
        shared_daemon.start()
        pytest.fail(f"the daemon died:\n{log}")


@pytest.fixture
def run_onnx(daemon):
    """run_onnx(model, feeds) gives tensord's outputs for an ONNX model in memory, or raises ServerError."""

    def run(model, feeds):
        daemon.upload("under-test", model)
        try:
            return daemon.infer("under-test", feeds)
        finally:
            daemon.call("DELETE", "/api/v1/models/under-test")

    return run


@pytest.fixture
def check_onnx(run_onnx):
    """check_onnx(model, feeds) asserts that tensord agrees with ONNX Runtime, and gives tensord's outputs."""

    def check(model, feeds, tolerance=oracle.TOLERANCE):
        outputs = run_onnx(model, feeds)
        oracle.assert_outputs_close(outputs, oracle.run_reference(model, feeds), tolerance)
        return outputs

    return check
