"""The image, the README's commands and the package, each from a bare Debian root. They test HEAD, and need root."""

import contextlib
import json
import os
import re
import signal
import ssl
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import oracle
from tests.support.client import Client
from tests.support.daemon import free_port, wait_until
from tests.support.graphs import graph, node
from tests.support.paths import CACHE, ROOT
from tests.support.programs import output_of

pytestmark = [pytest.mark.full, pytest.mark.skipif(os.geteuid() != 0, reason="buildah's chroot isolation needs root")]

BASE = "localhost/debian:12-local"
FLOWER = {"measurements": np.array([[5.1, 3.5, 1.4, 0.2]], np.float32)}
MODELS = f"--volume={ROOT}/examples:/models:ro"
BUILD_SECONDS = 3600


class Buildah:
    def __init__(self, folder):
        self.folder = folder
        self.command = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=overlay"]

    def __call__(self, *arguments):
        return output_of(*self.command, *arguments).strip()

    def inside(self, container, *options):
        """A command prefix. pip trusts whom this machine trusts."""
        certificates = f"--volume={ssl.get_default_verify_paths().cafile}:/ca.pem:ro"
        return [
            *self.command,
            "run",
            "--isolation=chroot",
            certificates,
            "--env=PIP_CERT=/ca.pem",
            *options,
            container,
            "--",
        ]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    root = CACHE / "bookworm.tar"
    if not root.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        output_of("mmdebstrap", "--variant=minbase", "--format=tar", "bookworm", root.with_suffix(".part"))
        root.with_suffix(".part").rename(root)
    tool = Buildah(tmp_path_factory.mktemp("buildah"))
    empty = tool("from", "scratch")
    tool("add", empty, root, "/")
    tool("commit", "--rm", empty, BASE)
    yield tool
    tool("rm", "--all")
    tool("rmi", "--all", "--force")


@pytest.fixture
def clone(tmp_path):
    output_of("git", "clone", f"file://{ROOT}", tmp_path / "tensord")
    return tmp_path / "tensord"


@contextlib.contextmanager
def serving(command, port, log, headers=None):
    client = Client(port, headers)

    def is_ready():
        assert process.poll() is None, log.read_text()[-4000:]
        with contextlib.suppress(OSError):
            return client.request("GET", "/v2/health/ready").status == 200

    with log.open("w") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True)
    try:
        wait_until(is_ready, "the server", BUILD_SECONDS)
        yield client
    finally:
        import psutil

        client.close()
        # buildah passes on no signals.
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                if child.name() == "tensord":
                    child.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0, log.read_text()[-4000:]


def check_models(client):
    oracle.assert_outputs_close(client.infer("iris", FLOWER), oracle.run_reference(ROOT / "examples/iris.onnx", FLOWER))
    # OpenBLAS is loaded only for float64.
    client.upload("square", graph(node("x", "Input", dtype="float64"), node("y", "MatMul", "x", "x")))
    matrix = np.random.default_rng(0).normal(size=(200, 200))
    oracle.assert_close(client.infer("square", {"x": matrix})["y"], matrix @ matrix, 1e-12)


def test_the_image_is_small_and_keeps_its_state(buildah, clone, tmp_path):
    build = ["bud", "--isolation=chroot", "--pull-never", "--format=docker", f"--build-arg=BASE={BASE}"]
    buildah(*build, "--tag=tensord", clone)
    config = json.loads(buildah("inspect", "--type=image", "tensord"))["Docker"]["config"]
    container = buildah("from", "--pull-never", "tensord")
    files = Path(buildah("mount", container))
    size = sum(file.lstat().st_size for file in files.rglob("*"))
    print(f"the image holds {size / 1e6:.1f} MB")
    assert size < 60e6
    assert not (files / "bin/sh").exists()

    port, key = free_port(), "a-key-that-is-long-enough"
    options = [f"--env=TENSORD_PORT={port}", "--env=TENSORD_HOST=127.0.0.1", f"--env=TENSORD_API_KEY={key}"]
    inside = buildah.inside(container, MODELS, *options)
    for total in (1, 2):
        command = [*inside, *config["Entrypoint"], *config["Cmd"]]
        with serving(command, port, tmp_path / "log", {"X-API-Key": key}) as client:
            check_models(client)
            output_of(*inside, *config["Healthcheck"]["Test"][1:])
            client.call("PUT", "/api/v1/scopes/kept")
            curl = ["curl", "-sS", "-H", f"X-API-Key: {key}", "-H", "X-Scope: kept", "-d", '{"feeds": {"step": 1}}']
            reply = output_of(*curl, f"127.0.0.1:{port}/api/v1/models/counter/run")
            assert json.loads(reply)["outputs"]["total"]["data"] == total
    # buildah makes the volume that the image declares.
    (store,) = buildah.folder.glob("store/*-containers/*/userdata/buildah-volumes/*/tensord/state.db")
    assert store.stat().st_uid == 65532
    assert [file for file in files.rglob("*") if file.lstat().st_uid] == [files / "data"]
    assert subprocess.run([*inside, *config["Healthcheck"]["Test"][1:]], capture_output=True).returncode == 1


def test_the_readmes_commands_and_then_the_package(buildah, clone, tmp_path):
    port, log = free_port(), tmp_path / "log"
    builder = buildah.inside(buildah("from", BASE), f"--volume={clone}:/tensord", MODELS)
    with serving([*builder, "/tensord/deploy/run.sh", "--port", str(port)], port, log):
        suggestion = re.search("curl .*", log.read_text())[0]
        assert "setosa" in output_of("sh", "-c", suggestion)
    print(output_of(*builder, "/tensord/tests/run.sh").splitlines()[-1])

    output_of(*builder, "cmake", "--install", "/tensord/build")
    with serving([*builder, "/usr/local/bin/tensord", "serve", "/models", f"--port={port}"], port, log) as client:
        check_models(client)

    output_of(*builder, "cmake", "--build", "/tensord/build", "--target", "package")
    (package,) = clone.glob("build/*.deb")
    user = buildah.inside(buildah("from", BASE), f"--volume={package}:/tensord.deb:ro", MODELS)
    output_of(*user, "sh", "-c", "apt-get update && apt-get install -y --no-install-recommends /tensord.deb systemd")
    assert output_of(*user, "sh", "-c", "systemd-analyze verify --man=no tensord.service 2>&1") == ""
    with serving([*user, "/usr/bin/tensord", "serve", "/models", f"--port={port}"], port, log) as client:
        check_models(client)
