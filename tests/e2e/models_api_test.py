"""/api/v1/models: uploading, describing, listing, deleting, and running any feeds and fetches."""

import json
import subprocess

import numpy as np
import onnx
import pytest

from tests.support import oracle, zoo
from tests.support.client import HEADER_LENGTH, ServerError
from tests.support.graphs import graph, node
from tests.support.paths import ROOT
from tests.support.zoo.perceptrons import perceptron

TWO_HEADS = graph(
    node("a", "Input", shape=["batch", 2]),
    node("b", "Input", dtype="int64", shape=[None]),
    node("w", "Variable", initializer=[[1, 2], [3, 4]], collections=["head"]),
    node("hidden", "MatMul", "a", "w"),
    node("left", "Relu", "hidden"),
    node("right", "Gather", [10, 20], "b"),
    outputs=["left", "right"],
)


def listed(daemon):
    return {entry["name"]: entry for entry in daemon.call("GET", "/api/v1/models")["models"]}


def test_the_life_of_a_model(daemon):
    path = "/api/v1/models/life"
    assert daemon.upload("life", TWO_HEADS)["version"] == 1
    described = daemon.call("GET", path)
    assert described["inputs"] == [
        {"name": "a", "dtype": "float32", "shape": ["batch", 2]},
        {"name": "b", "dtype": "int64", "shape": [None]},
    ]
    assert described["outputs"][0] == {"name": "left", "dtype": "float32", "shape": ["batch", 2]}
    assert [(v["name"], v["shape"], v["trainable"], v["collections"]) for v in described["variables"]] == [
        ("w", [2, 2], True, ["head"])
    ]

    with pytest.raises(ServerError, match="400"):
        daemon.upload("life", graph(node("y", "Relu", "nothing")))
    assert daemon.run("life", {"b": [1]}, ["right"])["right"] == [20]

    replaced = daemon.upload("life", (ROOT / "examples/iris.onnx").read_bytes())
    assert (replaced["version"], replaced["format"]) == (2, "onnx")
    assert replaced["hash"] != described["hash"]
    assert listed(daemon)["life"]["state"] == "ready"

    daemon.call("DELETE", path)
    assert "life" not in listed(daemon)
    for method, suffix in (("GET", ""), ("DELETE", ""), ("POST", "/run")):
        reply = daemon.request(method, path + suffix)
        assert (reply.status, reply.json()["code"]) == (404, "not_found")


@pytest.mark.parametrize("content", [b"", b"\x00\x01\x02", b"<html>", b"[]", b'{"nodes": 3}'])
def test_what_is_no_model_is_refused(daemon, content):
    with pytest.raises(ServerError, match="400"):
        daemon.upload("junk", content)
    assert "junk" not in listed(daemon)


def test_only_what_the_fetches_need_is_required_and_evaluated(daemon):
    daemon.upload("heads", TWO_HEADS)
    assert daemon.run("heads", {"a": [[1, 1]]}, ["left"])["left"].tolist() == [[4, 6]]
    assert daemon.run("heads", {"a": [[1, 1]], "b": [99]}, ["hidden:0"]).keys() == {"hidden:0"}
    assert daemon.run("heads", {"hidden": [[-1, 5]]}, ["left"])["left"].tolist() == [[0, 5]]
    assert daemon.run("heads", {"a": [[1, 1]], "w": [[0, 1], [0, 1]]}, ["left"])["left"].tolist() == [[0, 2]]
    assert daemon.run("heads", {}, ["w"])["w"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ({"feeds": {"a": [[1, 1]]}}, "'b'"),
        ({"feeds": {"a": [[1, 1]]}, "fetches": ["hiden"]}, "did you mean 'hidden'"),
        ({"feeds": {"a": [[1, 1, 1]]}, "fetches": ["left"]}, r"'a'.*2\].*\[1, 3\]"),
        ({"feeds": {"a": [[1, 1], [1]]}}, "'a'"),
        ({"feeds": {"b": [0.5]}, "fetches": ["right"]}, r"'b'.*0\.5"),
        ({"feeds": {"b": [1], "b:0": [0]}, "fetches": ["right"]}, "'b"),
        ({"feed": {}}, "feeds"),
        ({"signature": "other"}, "serving_default"),
    ],
)
def test_a_wrong_run_is_explained(daemon, body, pattern):
    daemon.upload("heads", TWO_HEADS)
    with pytest.raises(ServerError, match=f"400 .*{pattern}"):
        daemon.call("POST", "/api/v1/models/heads/run", body)


def test_tensors_may_travel_in_binary(daemon):
    daemon.upload("heads", TWO_HEADS)
    feed = {"shape": [1, 2], "parameters": {"binary_data_size": 8}}
    head = json.dumps({"feeds": {"a": feed}, "fetches": ["left"], "parameters": {"binary_data_output": True}}).encode()
    body = head + np.ones(2, np.float32).tobytes()
    reply = daemon.request("POST", "/api/v1/models/heads/run", body, {HEADER_LENGTH: str(len(head))}).ok()
    assert np.frombuffer(reply.body[int(reply.headers[HEADER_LENGTH]) :], np.float32).tolist() == [4, 6]


def check_cut(daemon, name, model, feeds, inner):
    """Fetches `inner`, then feeds other values for it, and compares both with ONNX Runtime on the model cut there."""
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    output = model.graph.output[0].name
    front = oracle.run_reference(extractor.extract_model(list(feeds), [inner]), feeds)
    oracle.assert_outputs_close(daemon.run(name, feeds, [inner]), front)
    whole = front | oracle.run_reference(model, feeds)
    oracle.assert_outputs_close(daemon.run(name, feeds, whole), whole)

    changed = feeds | {inner: front[inner] * np.float32(0.5) + np.float32(0.1)}
    back = oracle.run_reference(extractor.extract_model(list(changed), [output]), changed)
    assert oracle.relative_error(back[output], whole[output]) > 10 * oracle.TOLERANCE
    oracle.assert_outputs_close(daemon.run(name, changed, [output]), back)


@pytest.mark.parametrize("inner", ["dense0", "hidden1", "dense2"])
def test_a_value_that_fusion_swallows_can_be_fetched_and_fed(daemon, inner):
    model = perceptron(8, 16, 16, 4)
    daemon.upload("mlp", model)
    check_cut(daemon, "mlp", model, zoo.normal_input("x", 8)(np.random.default_rng(0), 3), inner)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "sizes", "ops"),
    [
        ("resnet50", {}, ["Conv", "Relu", "Add", "MaxPool", "GlobalAveragePool"]),
        ("minilm", {"batch": 2, "tokens": 12}, ["MatMul", "Softmax", "Erf", "Sqrt", "Transpose"]),
    ],
)
def test_inner_layers_of_real_models(serve, name, sizes, ops):
    daemon, model = serve(zoo.path(name)), onnx.load(zoo.path(name))
    for op in ops:
        outputs = [entry.output[0] for entry in model.graph.node if entry.op_type == op]
        check_cut(daemon, name, model, zoo.feeds(name, **sizes), outputs[len(outputs) * 2 // 3])


def test_a_run_can_time_its_steps_and_they_name_nodes_of_the_graph(daemon):
    daemon.upload("heads", TWO_HEADS)
    body = {"feeds": {"a": [[1, 1]]}, "fetches": ["left"], "profile": True}
    steps = daemon.call("POST", "/api/v1/models/heads/run", body)["steps"]
    nodes = {entry["outputs"][0]["name"]: entry for entry in daemon.call("GET", "/api/v1/models/heads/graph")["nodes"]}
    assert nodes["hidden"]["inputs"] == [nodes["a"]["id"], nodes["w"]["id"]]
    assert steps[-1]["origin"] == nodes["left"]["origin"]
    assert nodes["right"]["origin"] not in [step["origin"] for step in steps]


@pytest.mark.full
def test_a_thousand_lengths_cost_one_compile(daemon):
    nodes = [node("x", "Input", shape=[None]), node("e", "Exp", "x"), node("y", "ReduceSum", "e", keepdims=0)]
    daemon.upload("lengths", graph(*nodes))
    for length in range(1, 1001):
        assert daemon.run("lengths", {"x": [0] * length})["y"] == length
    assert daemon.call("GET", "/api/v1/models/lengths")["compiles"] == 1


@pytest.mark.parametrize(
    ("option", "file", "mangled"),
    [
        ("-d@", "whole.onnx", True),
        ("-Ffile=@", "whole.onnx", True),
        ("-Ffile=@", "wrong.json", True),
        ("--data-binary @", "half.onnx", False),
        ("-d@", "wrong.json", False),
    ],
)
def test_only_a_model_that_curl_has_mangled_gets_that_remedy(daemon, tmp_path, option, file, mangled):
    whole = (ROOT / "examples/iris.onnx").read_bytes()
    contents = {"whole.onnx": whole, "half.onnx": whole[: len(whole) // 2], "wrong.json": b'{"nodes":\n\t7}'}
    (tmp_path / file).write_bytes(contents[file])
    command = ["curl", "--silent", "-X", "PUT", f"{daemon.url}/api/v1/models/mangled", *(option + file).split()]
    reply = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert ("--data-binary" in reply["error"]) == mangled
