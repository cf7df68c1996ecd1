"""The JSON graph format: what a file means, and what is said about a wrong one."""

import json
import random

import numpy as np
import pytest

from tests.support.client import ServerError
from tests.support.graphs import chain, graph, node

X = node("x", "Input", shape=["batch", 3])


@pytest.fixture
def evaluate(daemon):
    def run(content, feeds=None, fetches=None):
        daemon.upload("graph", content)
        return {name: value.tolist() for name, value in daemon.run("graph", feeds, fetches).items()}

    return run


def test_nodes_may_come_in_any_order(evaluate):
    nodes = [X, node("a", "Mul", "x", 2), node("b", "Sub", "a", "x"), node("c", "Add", "a", "b")]
    shuffler = random.Random(0)
    for _ in range(4):
        shuffler.shuffle(nodes)
        assert evaluate(graph(*nodes, outputs=["c"]), {"x": [[1, 2, 3]]}) == {"c": [[3, 6, 9]]}


def test_parsing_changes_no_number_or_string(evaluate):
    values = {
        "int64": [2**63 - 1, -(2**63), 9007199254740993],
        "uint64": [2**64 - 1],
        "float64": [0.30000000000000004, 5e-324, 1.7976931348623157e308, float("inf")],
        "string": ["a\0b", 'é😀"\\', ""],
    }
    nodes = [node(dtype, "Constant", dtype=dtype, value=value) for dtype, value in values.items()]
    assert evaluate(graph(*nodes, outputs=list(values))) == values


def test_a_file_as_an_editor_saves_it(evaluate):
    text = "\ufeff" + json.dumps(graph(node("größe", "Add", 1, 2)), indent="\t", ensure_ascii=False) + "\n"
    assert evaluate(text.replace("\n", "\r\n")) == {"größe": 3}


def test_literals_take_the_dtype_of_the_other_operands(daemon):
    nodes = [
        node("small", "Input", dtype="uint8", shape=[]),
        node("sum", "Add", 1.0, "small"),
        node("choice", "Where", True, "small", 7),
        node("whole", "Add", 1, 2),
        node("mixed", "Add", 1, 2.5),
        node("clipped", "Clip", "small", None, 3),
        node("cast", "Cast", "small", to="float64"),
    ]
    daemon.upload("graph", graph(*nodes, outputs=[entry["name"] for entry in nodes[1:]]))
    outputs = daemon.run("graph", {"small": 5})
    assert {name: (value.dtype.name, value.item()) for name, value in outputs.items()} == {
        "sum": ("uint8", 6),
        "choice": ("uint8", 5),
        "whole": ("int64", 3),
        "mixed": ("float32", 3.5),
        "clipped": ("uint8", 3),
        "cast": ("float64", 5),
    }


def test_named_dimensions_are_resolved_for_each_request(daemon):
    nodes = [
        X,
        node("mask", "Input", shape=["batch"]),
        node("sevens", "Constant", value=7, shape=[2, "batch"]),
        node("halves", "Constant", value=0.5, shape_of="x"),
        node("both", "MatMul", "mask", "x"),
    ]
    daemon.upload("graph", graph(*nodes, outputs=["sevens", "halves", "both"]))
    for batch in (1, 4, 0):
        outputs = daemon.run("graph", {"x": np.ones((batch, 3), np.float32), "mask": np.ones(batch, np.float32)})
        np.testing.assert_array_equal(outputs["sevens"], np.full((2, batch), 7), strict=True)
        np.testing.assert_array_equal(outputs["halves"], np.full((batch, 3), 0.5, np.float32), strict=True)
    with pytest.raises(ServerError, match=r"400 .*'batch' is 1 in input 'x' but 2 in input 'mask'"):
        daemon.run("graph", {"x": [[1, 2, 3]], "mask": [1, 1]}, ["sevens", "mask"])


def test_initial_values_depend_on_the_seed_and_the_name_alone(evaluate):
    def draw(*names, **keys):
        return evaluate(graph(*(node(name, "Variable", shape=[40, 60]) for name in names), outputs=names, **keys))

    first = draw("a", "b")
    assert first["a"] != first["b"]
    assert draw("c", "b")["b"] == first["b"]
    assert draw("b", seed=1)["b"] != first["b"]
    assert np.abs(first["a"]).max() == pytest.approx((6 / 100) ** 0.5, rel=0.01)


def test_a_variable_may_start_from_a_node(evaluate):
    nodes = [
        node("base", "Variable", initializer=[1, 2]),
        node("twice", "Mul", "base", 2),
        node("derived", "Variable", initializer={"node": "twice"}),
    ]
    assert evaluate(graph(*nodes)) == {"derived": [2, 4]}


def test_a_chain_of_100000_nodes(evaluate):
    assert evaluate(chain(100_000), {"x": 5}) == {"y": 100_005}


FAULTS = {
    "op": ([X, node("y", "Sofmax", "x")], r"node 'y' \(line 3, column 1\).*did you mean 'Softmax'"),
    "every op": ([X, node("y", "Foo", "x"), node("z", "Bar", "y")], r"(?s)'Foo'.*line 4.*'Bar'"),
    "name": ([node("logits", "Input"), node("y", "Relu", "logit")], r"'y' \(line 3.*'logit'; did you mean 'logits'"),
    "attribute": ([X, node("y", "Softmax", "x", axs=1)], r"'y' \(line 3.*'axs'.*'axis'"),
    "former attribute": ([X, node("y", "Unsqueeze", "x", axes=[2])], r"'y' \(line 3.*'axes'.*2 .?\"inputs.*older ONNX"),
    "attribute's type": ([X, node("y", "Softmax", "x", axis="last")], r"'y' \(line 3.*axis"),
    "cycle": (
        [X, node("a", "Add", "x", "c"), node("b", "Relu", "a"), node("c", "Relu", "b")],
        r"'a' \(line 3.*cycle.*feeds node 'b'.*then node 'c'.*then itself",
    ),
    "shapes": (
        [X, node("w", "Variable", shape=[4, 2]), node("y", "MatMul", "x", "w")],
        r"'y' \(line 4.*, 3\].*\[4, 2\]",
    ),
    "dtypes": ([X, node("n", "Input", dtype="int32"), node("y", "Add", "x", "n")], r"'y' \(line 4.*int32"),
    "literal": ([node("n", "Input", dtype="int64"), node("y", "Add", "n", 0.5)], r"'y' \(line 3.*0\.5"),
    "overflow": ([node("y", "Constant", dtype="uint8", value=256)], r"'y' \(line 2.*256"),
    "dtype": ([node("y", "Input", dtype="float23")], r"'y' \(line 2.*float23"),
    "slot": ([X, node("y", "Relu", "x:1")], r"'y' \(line 3.*'x"),
    "arity": ([X, node("y", "Add", "x")], r"'y' \(line 3.*input"),
    "twice": ([X, X], r"line 3.*line 2.*already"),
    "assigning an input": ([X, node("y", "Assign", "x", 1)], r"'y' \(line 3.*variable"),
    "a huge variable": ([node("y", "Variable", shape=[10**6, 10**5])], r"'y' \(line 2.*GB"),
    "a huge variable of text": (
        [node("y", "Variable", shape=[10**6], initializer={"dtype": "string", "data": "a" * 10**4})],
        r"'y' \(line 2.*GB",
    ),
    "branch": (
        [X, node("y", "If", True, then_branch=graph(node("t", "Relu", "z")), else_branch=graph(outputs=["x"]))],
        r"'t' \(line 3.*'z'",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_names_the_node_and_its_position(daemon, fault):
    nodes, pattern = FAULTS[fault]
    lines = ",\n".join(map(json.dumps, nodes))
    with pytest.raises(ServerError, match=pattern) as caught:
        daemon.upload("wrong", f'{{"nodes": [\n{lines}],\n"outputs": ["{nodes[-1]["name"]}"]}}')
    assert caught.value.status == (413 if fault.startswith("a huge") else 400)


def test_broken_json_is_located(daemon):
    with pytest.raises(ServerError, match=r"400 .*line 2, column 31"):
        daemon.upload("wrong", '{"nodes": [\n{"name": "x", "op": "Input",  }]}')


@pytest.mark.full
def test_calls_cannot_blow_a_graph_up(daemon):
    functions = {"f0": graph(node("y", "Neg", "v"), inputs=["v"])}
    for level in range(1, 40):
        calls = [node(name, "Call", value, function=f"f{level - 1}") for name, value in (("a", "v"), ("y", "a"))]
        functions[f"f{level}"] = graph(*calls, inputs=["v"])
    with pytest.raises(ServerError, match="calls and loops written out"):
        daemon.upload("wrong", graph(X, node("y", "Call", "x", function="f39"), functions=functions))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "lacks the inputs 'x' .*, 'z' "),
        ({"audio": [1]}, "no value named 'audio'; it takes 'x', 'z'; it gives 'y'"),
        ({"x": [1, 2, 3], "z": 1}, r"'x'.*add the batch dimension, as in \[1, 3\]"),
    ],
)
def test_wrong_feeds_are_told_what_the_model_takes(daemon, feeds, message):
    daemon.upload("graph", graph(X, node("z", "Input", shape=[]), node("y", "Add", "x", "z")))
    with pytest.raises(ServerError, match=message):
        daemon.run("graph", feeds)


@pytest.mark.full
def test_loops_in_conditions_cannot_blow_a_graph_up(daemon):
    condition = same = graph(inputs=["v"], outputs=["v"])
    for _ in range(30):
        condition = graph(node("y", "While", "v", cond=condition, body=same), inputs=["v"])
    with pytest.raises(ServerError, match="calls and loops written out"):
        daemon.upload("wrong", graph(node("y", "While", True, cond=condition, body=same)))
