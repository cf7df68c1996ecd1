"""tensord run, inspect, bench, health and the like."""

import json
import os
import pty
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support import oracle
from tests.support.daemon import environment, free_port, tensord, wait_until
from tests.support.graphs import graph, node
from tests.support.paths import BINARY, ROOT

IRIS = ROOT / "examples/iris.onnx"
FLOWERS = np.array([[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]], np.float32)


def printed(*arguments):
    result = tensord(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "graph.json").write_text(json.dumps(content))
        return tmp_path / "graph.json"

    return save


@pytest.mark.parametrize("options", [[], ["--plain"], ["--threads", 2]])
def test_run_agrees_with_onnx_runtime(options):
    outputs = json.loads(printed("run", "--feed", f"measurements={FLOWERS.tolist()}", IRIS, *options))["outputs"]
    expected = oracle.run_reference(IRIS, {"measurements": FLOWERS})["probabilities"]
    oracle.assert_close(np.array(outputs["probabilities"]["data"], np.float32), expected)


def test_a_folder_of_versions_means_the_newest(tmp_path):
    for version in (9, 10):
        (tmp_path / str(version)).mkdir()
        (tmp_path / f"{version}/model.json").write_text(json.dumps(graph(node("y", "Constant", value=version))))
    assert json.loads(printed("run", "--", tmp_path))["outputs"]["y"]["data"] == 10


def test_a_folder_with_one_model_means_that_model(saved, tmp_path):
    saved(graph(node("y", "Constant", value=7)))
    assert json.loads(printed("run", tmp_path))["outputs"]["y"]["data"] == 7


def test_npy_files_keep_their_values(saved, tmp_path):
    grid = np.arange(24).reshape(2, 3, 4)
    arrays = {dtype: grid.astype(dtype) for dtype in ("float16", "float64", "int8", "uint64", "bool")}
    arrays |= {"big endian": grid.astype(">i4"), "a=b": np.asfortranarray(grid), "scalar": np.float32(2.5)}
    arrays |= {"empty": np.zeros((0, 2), np.float32), "text": np.array(["é", "abc"])}
    nodes, options = [], []
    for index, (name, array) in enumerate(arrays.items()):
        np.save(tmp_path / f"in{index}.npy", array)
        nodes.append(node(name, "Input", dtype="string" if name == "text" else array.dtype.name))
        options += [f"--feed={name}={tmp_path}/in{index}.npy", f"--save={name}={tmp_path}/out{index}.npy"]
    assert printed("run", saved(graph(*nodes)), *options) == ""
    for index, (name, array) in enumerate(arrays.items()):
        expected = np.char.encode(array) if name == "text" else array
        np.testing.assert_array_equal(np.load(tmp_path / f"out{index}.npy"), expected)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run"], 2, "name a model"),
        (["run", IRIS, "--fed", "x=1"], 2, "did you mean 'feed'"),
        (["run", IRIS, "--feed"], 2, "--feed needs a value"),
        (["run", IRIS, IRIS], 2, "too many"),
        (["run", IRIS], 1, "'measurements'"),
        (["run", IRIS, "--feed", "measurement=[1]"], 1, "did you mean 'measurements'"),
        (["run", IRIS, "--feed", "measurements=[[1, 2]]"], 1, "[1, 2]"),
        (["run", IRIS, "--feed", "measurements=absent.npy"], 1, "absent.npy"),
        (["run", IRIS, "--feed", f"measurements={ROOT}/README.md"], 1, "README.md is no .npy or .json file"),
        ([IRIS], 2, f"try: tensord serve {IRIS}"),
        (["inspect", ROOT / "examples"], 1, f"holds 3 models; name one, such as {ROOT}/examples/counter.json"),
        (["inspect", ROOT / "examples/embeddings/embed"], 1, "joined only by `tensord serve`"),
        (["inspect", "absent.onnx"], 1, "absent.onnx"),
        (["bench", IRIS, "--seconds", "soon"], 1, "'soon'"),
        (["bench", IRIS, "--dim", "rows=2"], 1, "'rows'"),
    ],
)
def test_a_wrong_command_is_explained(arguments, status, message):
    result = tensord(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_help_describes_the_command_that_follows_it():
    assert printed("help", "run").startswith("Usage: tensord run")


def test_a_bare_word_for_a_string_is_explained(saved):
    result = tensord("run", saved(graph(node("text", "Input", dtype="string"))), "--feed", "text=[hello]")
    assert "a string needs double quotes" in result.stderr


def test_trainable_variables_are_not_crowded_out(saved):
    counts = [node(f"count{index}", "Variable", dtype="int64", initializer=0) for index in range(30)]
    summary = printed("inspect", saved(graph(*counts, node("slope", "Variable", initializer=1.0))))
    assert "Variables  31, with 31 elements in 244 bytes\n  slope " in summary
    assert "and 11 more" in summary


@pytest.mark.parametrize("options", [["--all"], ["--dot"], ["--math", "y"]])
def test_names_cannot_steer_the_terminal(saved, options):
    path = saved(graph(node("\033[2J", "Input"), node("y", "Neg", "\033[2J")))
    assert " [2J" in printed("inspect", path, *options)
    assert "\033" not in printed("inspect", path, *options)


def test_backup_leaves_a_stale_folder_alone_once_the_store_is_postgresql(daemon, tmp_path):
    variables = {"XDG_DATA_HOME": str(daemon.folder), "TENSORD_STORE": "postgresql:///moved"}
    assert "pg_dump" in tensord("backup", "--to", tmp_path / "copy", env=variables).stderr
    assert not (tmp_path / "copy").exists()


def test_formulas_have_the_brackets_that_they_need(saved):
    nodes = [
        node("x", "Input", shape=[2]),
        node("sum", "Add", "x", 1),
        node("gap", "Sub", "x", "sum"),
        node("product", "Mul", "gap", "sum"),
        node("y", "LeakyRelu", "product", alpha=0.5),
    ]
    path = saved(graph(*nodes))
    formulas = [printed("inspect", path, "--math", "y", "--depth", depth).strip() for depth in (1, 2, 9)]
    assert formulas == [
        "leaky_relu(product, alpha=0.5)",
        "leaky_relu(gap * sum, alpha=0.5)",
        "leaky_relu((x - (x + 1.0)) * (x + 1.0), alpha=0.5)",
    ]


@pytest.mark.full
def test_graphviz_draws_any_name_as_text(saved):
    name = 'a"]; b -> <c> &amp; \\N'
    branch = graph(node("inner", "Neg", name))
    path = saved(graph(node(name, "Input"), node("y", "If", True, then_branch=branch, else_branch=branch)))
    picture = subprocess.run(["dot", "-Tsvg"], input=printed("inspect", path, "--dot"), capture_output=True, text=True)
    assert picture.stderr == ""
    texts = [element.text for element in ElementTree.fromstring(picture.stdout).iterfind(".//{*}text")]
    assert {name, "If", "Neg", "then", "else"} <= set(texts)


def test_bench_times_each_step():
    report = json.loads(printed("bench", IRIS, "--dim", "batch=3", "--seconds", 0.01, "--plain", "--json"))
    times = report["microseconds"]
    assert report["runs"] >= 3
    assert 0 < times["min"] <= times["p50"] <= times["p99"]
    assert ("Softmax", 1) in [(step["op"], step["calls"]) for step in report["steps"]]
    assert "float32 [5, 4]" in printed("bench", IRIS, "--shape", "measurements=5,4", "--seconds", 0.01)


@pytest.mark.full
def test_progress_is_drawn_on_a_terminal_and_erased():
    reader, terminal = pty.openpty()
    subprocess.run([BINARY, "bench", IRIS, "--seconds", "1.5"], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    drawn = os.read(reader, 65536)
    os.close(reader)
    os.close(terminal)
    assert b"] timing" in drawn
    assert drawn.endswith(b"\r\033[K")


def test_health_tells_a_ready_server_from_none(daemon):
    assert printed("health", "--port", daemon.port) == ""
    assert tensord("health", env={"TENSORD_PORT": str(free_port())}).returncode == 1


@pytest.mark.parametrize(
    "variables",
    [{"TENSORD_HOST": "127.0.0.2", "TENSORD_TLS_CERT": ""}, {"TENSORD_PORT": "tcp://127.0.0.1:1"}],
    ids=["another host, and an empty variable", "a service link"],
)
def test_health_reads_variables_as_serve_does(variables, tmp_path):
    variables = {**variables, "TENSORD_REST_API_PORT": str(free_port()), "XDG_DATA_HOME": str(tmp_path)}
    with subprocess.Popen([BINARY, "serve", IRIS], env=environment(variables), stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: tensord("health", env=variables).returncode == 0, "a healthy server")
        finally:
            server.terminate()


def test_the_tests_keep_out_of_the_users_own_store(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORD_DATA", str(tmp_path / "mine"))
    monkeypatch.setenv("TENSORD_API_KEY", "k" * 32)
    serve(IRIS).call("PUT", "/api/v1/scopes/ada")
    assert not (tmp_path / "mine").exists()
