"""Models that change on disk while they serve."""

import concurrent.futures
import shutil
import signal
import threading

import numpy as np
import pytest
from onnx import external_data_helper, helper

from tests.support import oracle
from tests.support.client import ServerError, encode_v2
from tests.support.daemon import StartError, wait_until
from tests.support.scopes import metric
from tests.support.serving import FOR_EVER, SPIN, Wire, adder, spin_request, write_model

ZERO, _ = encode_v2({"x": np.zeros((1, 2), np.float32)}, binary=False)
QUICKLY = ("--poll", "10ms")


def ask(client, model="m"):
    """(version, what it added)"""
    reply = client.call("POST", f"/v2/models/{model}/infer", ZERO)
    return int(reply["model_version"]), reply["outputs"][0]["data"][0]


def reasons(daemon):
    return " ".join(entry["reason"] for entry in daemon.call("POST", "/v2/repository/index"))


def test_no_request_fails_or_is_mislabelled_across_reloads(serve, tmp_path):
    write_model(tmp_path / "m", {1: adder(1)})
    daemon, done = serve(tmp_path, *QUICKLY), threading.Event()

    def keep_asking():
        client, seen = daemon.client(), set()
        while not done.wait(0.001):
            seen.add(ask(client))
        return seen

    with concurrent.futures.ThreadPoolExecutor() as pool:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            for number in range(2, 7):
                write_model(tmp_path / "m", {number: adder(number)})
                wait_until(lambda number=number: ask(daemon)[0] == number, "the next version")
        finally:
            done.set()
    assert all(version == added for asker in askers for version, added in asker.result())


def test_a_broken_version_never_replaces_a_good_one(serve, tmp_path):
    whole = adder(2).SerializeToString()
    write_model(tmp_path / "m", {1: adder(1)})
    daemon = serve(tmp_path, *QUICKLY)
    write_model(tmp_path / "m", {2: whole[:-30]})
    wait_until(lambda: "2/model.onnx" in reasons(daemon), "the cut file to be refused")
    assert ask(daemon) == (1, 1)
    write_model(tmp_path / "m", {2: whole})
    wait_until(lambda: ask(daemon) == (2, 2), "the whole file to serve")
    write_model(tmp_path / "m", {}, "max_batch_size: {")
    wait_until(lambda: "config.pbtxt" in reasons(daemon), "the configuration to be refused")
    assert ask(daemon) == (2, 2)


def test_a_version_waits_for_its_weights(serve, tmp_path):
    model = adder(2)
    weights = model.graph.initializer[0].raw_data
    external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    model.graph.initializer[0].ClearField("raw_data")
    daemon = serve(write_model(tmp_path / "m", {1: adder(1), 2: model}), *QUICKLY)
    assert "weights.bin" in reasons(daemon)
    assert ask(daemon) == (1, 1)
    (tmp_path / "m/2/weights.bin").write_bytes(weights)
    wait_until(lambda: ask(daemon) == (2, 2), "the weights to be found")


def test_external_data_cannot_leave_the_models_folder(serve, tmp_path):
    (tmp_path / "private").write_bytes(np.float32(5).tobytes())
    models = {}
    for name, location in {"up": "../../../private", "absolute": str(tmp_path / "private"), "link": "link"}.items():
        model = models[name] = adder(0)
        external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
        write_model(tmp_path / "models" / name, {1: model})
    (tmp_path / "models/link/1/link").symlink_to(tmp_path / "private")
    daemon = serve(tmp_path / "models")
    assert [entry["state"] for entry in daemon.call("POST", "/v2/repository/index")] == ["UNAVAILABLE"] * 3
    with pytest.raises(ServerError, match=r"^400 .*upload"):
        daemon.upload("sent", models["absolute"])


def test_a_file_may_be_overwritten_in_place_and_models_come_and_go(serve, tmp_path):
    file = tmp_path / "m.onnx"
    file.write_bytes(adder(1).SerializeToString())
    daemon = serve(tmp_path, "--poll", "0")
    with file.open("r+b") as opened:
        opened.write(bytes(file.stat().st_size))
    assert ask(daemon) == (1, 1)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: reasons(daemon), "the zeros to be refused")
    assert ask(daemon) == (1, 1)
    file.write_bytes(adder(2).SerializeToString())
    write_model(tmp_path / "other", {7: adder(3)})
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: ask(daemon) == (2, 2), "the new file to serve")
    assert ask(daemon, "other") == (7, 3)
    shutil.rmtree(tmp_path / "other")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.request("GET", "/v2/models/other").status == 404, "the model to go")


def test_a_request_in_flight_outlives_its_model(start):
    daemon = start("--threads", "1")
    blocker = Wire(daemon.port, spin_request(FOR_EVER))
    with Wire(daemon.port) as waiter:
        wait_until(lambda: metric(daemon, "tensord_requests_in_flight") == 1, "the first run to start")
        waiter.send(spin_request(5))
        wait_until(lambda: metric(daemon, "tensord_requests_in_flight") == 2, "the second to be queued")
        daemon.upload("spin", SPIN | {"outputs": ["y"]})
        daemon.call("DELETE", "/api/v1/models/spin")
        blocker.close()
        assert waiter.reply().json()["outputs"]["count"]["data"] == 5


@pytest.mark.parametrize("file", ["model.onnx", "onnx/model.onnx"])
def test_a_hugging_face_download_is_one_model_named_by_its_folder(serve, tmp_path, file):
    folder = tmp_path / "mini_lm"
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_bytes(adder(1).SerializeToString())
    for name in ("config.json", "tokenizer.json"):
        (folder / name).write_text("{}")
    daemon = serve(folder)
    assert [(item["name"], item["state"]) for item in daemon.call("POST", "/v2/repository/index")] == [
        ("mini_lm", "READY")
    ]
    with pytest.raises(ServerError, match=r"404 .*did you mean 'mini_lm'"):
        ask(daemon, "mini-lm")


def test_only_a_model_that_was_named_stops_the_start(serve, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    (tmp_path / "m.onnx").write_bytes(adder(1).SerializeToString())
    daemon = serve(tmp_path)
    with pytest.raises(ServerError, match=r"^503 .*Git LFS"):
        ask(daemon, "bad")
    assert ask(daemon) == ask(serve(tmp_path / "m.onnx", "--name", "renamed"), "renamed") == (1, 1)
    with pytest.raises(StartError, match=r"status 1(.|\n)*bad\.onnx.*Git LFS"):
        serve(tmp_path / "m.onnx", tmp_path / "bad.onnx")


@pytest.mark.parametrize("cycles", [8, pytest.param(200, marks=pytest.mark.full)])
def test_unloading_returns_the_memory(serve, tmp_path, cycles):
    weights = {"w": np.ones((1024, 1024), np.float32)}
    feeds = {"x": np.ones((1, 1024), np.float32)}
    write_model(
        tmp_path / "m", {1: oracle.make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], feeds, "y", weights)}
    )
    daemon, sizes = serve(tmp_path, env={"ASAN_OPTIONS": "quarantine_size_mb=0:abort_on_error=1"}), []
    for _ in range(cycles):
        assert daemon.infer("m", feeds)["y"][0, 0] == 1024
        daemon.call("POST", "/v2/repository/models/m/unload")
        sizes.append(daemon.resident_bytes())
        daemon.call("POST", "/v2/repository/models/m/load")
    assert min(sizes[-2:]) < max(sizes[:3]) + (4 << 20)
