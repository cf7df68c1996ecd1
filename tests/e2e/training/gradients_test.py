"""The gradients call, and the Gradient op. Control flow is checked against central differences in float64."""

import numpy as np
import pytest

from tests.support.client import ServerError
from tests.support.graphs import graph, node
from tests.support.training import gradients, new_scope

W = [[0.5, -0.3], [0.8, 0.1]]
COMMON = [
    node("x", "Input", dtype="float64", shape=[None, 2]),
    node("h", "Input", dtype="float64", shape=[2]),
    node("n", "Input", dtype="int64", shape=[]),
    node("w", "Variable", dtype="float64", initializer=W),
    node("many", "Greater", "n", 1),
]
FEEDS = {"x": np.array([[0.3, -0.7], [0.9, 0.2], [-0.4, 0.6]]), "h": np.array([0.25, -0.5])}


def cell(state, row):
    """The nodes of `next`, a recurrent step."""
    return [node("hw", "MatMul", state, "w"), node("sum", "Add", "hw", row), node("next", "Tanh", "sum")]


def counted(name, first, parameters, *nodes, outputs, limit="n"):
    """A While that makes `limit` trips, counting in `{name}_i`."""
    i = f"{name}_i"
    condition = graph(node("more", "Less", i, limit), inputs=[i, *parameters])
    body = graph(*nodes, node("later", "Add", i, 1), inputs=[i, *parameters], outputs=["later", *outputs])
    return node(name, "While", 0, *first, cond=condition, body=body)


def branch(name, condition, when_true, when_false):
    return node(name, "If", condition, then_branch=graph(*when_true), else_branch=graph(*when_false))


def array(name, size, **keys):
    return node(name, "TensorArray", size, dtype="float64", **keys)


ROW = node("row", "Gather", "x", "loop_i")
FRAME = {"frame_name": "f"}
FLOWS = {
    "if": [branch("y", "many", cell("h", "x"), [node("flat", "Mul", "x", "x")])],
    "if-passing-a-capture-through": [
        node("y", "If", "many", then_branch={"outputs": ["x"]}, else_branch={"outputs": ["w"]})
    ],
    "case": [node("y", "Case", "n", branches=[graph(node("a", "Sin", "x")), graph(*cell("x", "h"))])],
    "while": [counted("loop", ["h"], ["s"], ROW, *cell("s", "row"), outputs=["next"]), node("y", "Sin", "loop:1")],
    "while-slicing": [
        counted(
            "loop",
            ["x"],
            ["s"],
            node("from", "Unsqueeze", "loop_i", [0]),
            node("rows", "Slice", "x", "from", [-9], [0], [-2]),
            node("total", "ReduceSum", "rows", [0]),
            ROW,
            node("both", "Mul", "row", "total"),
            *cell("s", "both"),
            outputs=["next"],
        ),
        node("y", "Identity", "loop:1"),
    ],
    "while-swapping": [
        counted(
            "loop", ["h", {"dtype": "float64", "data": [0.5, 1.5]}], ["a", "b"], *cell("b", "b"), outputs=["next", "a"]
        ),
        node("y", "Mul", "loop:1", "loop:1"),
    ],
    "while-growing": [
        counted("loop", ["x"], ["s"], *cell("s", "h"), node("long", "Concat", "s", "next", axis=0), outputs=["long"]),
        node("y", "Sin", "loop:1"),
    ],
    "if-in-while": [
        counted(
            "loop",
            ["h"],
            ["s"],
            ROW,
            node("odd", "Equal", "loop_i", 1),
            branch("chosen", "odd", [node("product", "Mul", "s", "row")], cell("s", "row")),
            outputs=["chosen"],
        ),
        node("y", "Identity", "loop:1"),
    ],
    "while-in-if": [
        node(
            "y",
            "If",
            "many",
            then_branch=graph(counted("loop", ["x"], ["s"], *cell("s", "h"), outputs=["next"]), outputs=["loop:1"]),
            else_branch=graph(node("a", "Exp", "x")),
        )
    ],
    "nested-while": [
        counted(
            "loop",
            ["h"],
            ["s"],
            ROW,
            counted("inner", ["s"], ["t"], *cell("t", "row"), outputs=["next"], limit="later"),
            outputs=["inner:1"],
        ),
        node("y", "Identity", "loop:1"),
    ],
    "loop": [
        node(
            "loop",
            "Loop",
            "n",
            True,
            "h",
            body=graph(ROW, *cell("s", "row"), inputs=["loop_i", "go", "s"], outputs=["go", "next", "sum"]),
        ),
        node("y", "Mul", "loop:0", "loop:1"),
    ],
    "scan": [
        node(
            "scan",
            "Scan",
            "h",
            "x",
            num_scan_inputs=1,
            scan_input_directions=[1],
            scan_output_axes=[1],
            body=graph(*cell("s", "row"), inputs=["s", "row"], outputs=["next", "hw"]),
        ),
        node("y", "MatMul", "scan:0", "scan:1"),
    ],
    "switch-and-merge": [
        node("side", "Switch", "x", "many"),
        *cell("side:1", "h"),
        node("other", "Mul", "side:0", "x"),
        node("y", "Merge", "other", "next"),
    ],
    "nested-switch": [
        node("any", "Greater", "n", 0),
        node("outer", "Switch", "x", "any"),
        node("inner", "Switch", "outer:1", "many"),
        *cell("inner:1", "h"),
        node("joined", "Merge", "inner:0", "next"),
        node("scaled", "Mul", "joined", "h"),
        node("y", "Merge", "outer:0", "scaled"),
    ],
    "tensor-arrays": [
        array("empty", 3),
        node("rows", "TensorArrayScatter", "empty", [0, 1, 2], "x"),
        array("none", 1, dynamic_size=1),
        node("first", "TensorArrayWrite", "none", 0, "h"),
        counted(
            "loop",
            ["h", "first"],
            ["s", "states"],
            node("row", "TensorArrayRead", "rows", "loop_i"),
            *cell("s", "row"),
            node("longer", "TensorArrayWrite", "states", "later", "next"),
            outputs=["next", "longer"],
        ),
        node("y", "TensorArrayStack", "loop:2"),
    ],
    "sequence-read-where-it-grows": [
        node("first", "SequenceConstruct", "h"),
        counted(
            "loop",
            ["first"],
            ["states"],
            ROW,
            node("s", "SequenceAt", "states", -1),
            *cell("s", "row"),
            node("longer", "SequenceInsert", "states", "next"),
            outputs=["longer"],
        ),
        node("y", "ConcatFromSequence", "loop:1", axis=0),
    ],
    "frame": [
        node("first_i", "Enter", 0, **FRAME),
        node("first_s", "Enter", "h", **FRAME),
        node("any_i", "Merge", "first_i", "next_i"),
        node("any_s", "Merge", "first_s", "next_s"),
        node("less", "Less", "any_i", "n"),
        node("go", "LoopCond", "less"),
        node("i", "Switch", "any_i", "go"),
        node("s", "Switch", "any_s", "go"),
        node("row", "Gather", "x", "i:1"),
        *cell("s:1", "row"),
        node("later", "Add", "i:1", 1),
        node("next_i", "NextIteration", "later"),
        node("next_s", "NextIteration", "next"),
        node("y", "Exit", "s:0"),
    ],
    "gradient-of-a-gradient": [
        *cell("x", "h"),
        node("slope", "Gradient", "next", "x"),
        node("y", "Mul", "slope", "slope"),
    ],
    "gradient-in-a-loop": [
        counted(
            "loop",
            ["h"],
            ["s"],
            *cell("s", "x"),
            node("slope", "Gradient", "next", "s"),
            node("moved", "Sub", "s", "slope"),
            outputs=["moved"],
        ),
        node("y", "Identity", "loop:1"),
    ],
}


WITH_LISTS = ["loop", "scan", "tensor-arrays", "sequence-read-where-it-grows"]
SECOND_ORDER = [node("curved", "Sin", "y"), node("first_order", "Gradient", "curved", "w")]


@pytest.mark.parametrize(
    ("flow", "of"),
    [*((flow, "y") for flow in FLOWS), *((flow, "first_order") for flow in FLOWS if flow not in WITH_LISTS)],
)
def test_control_flow_matches_central_differences(daemon, flow, of):
    random = np.random.default_rng(0)
    daemon.upload("flow", graph(*COMMON, *FLOWS[flow], *SECOND_ORDER, outputs={"y": of}))
    for trips in (0, 1, 3):
        point = {**FEEDS, "w": np.array(W)}
        seed = random.normal(size=daemon.run("flow", {**FEEDS, "n": trips})["y"].shape)
        found = gradients(daemon, "flow", {**FEEDS, "n": trips}, wrt=list(point), seed=seed)
        for name, value in point.items():
            step = random.normal(size=value.shape) * 1e-6
            above, below = (daemon.run("flow", {**point, "n": trips, name: value + s})["y"] for s in (step, -step))
            assert found[name].shape == value.shape
            expected = ((above - below) * seed).sum() / 2
            assert (found[name] * step).sum() == pytest.approx(expected, rel=1e-6, abs=1e-14), (name, trips)


@pytest.mark.parametrize("read", [ROW, node("row", "Slice", "x", "from", "to")], ids=["gather", "slice"])
def test_the_gradient_of_a_loop_over_a_long_input_takes_linear_time(daemon, read):
    """Adding up a whole gradient of `x` on each trip would move terabytes, and pass the deadline."""
    trips = 20000
    bounds = [node("from", "Unsqueeze", "loop_i", [0]), node("to", "Add", "from", 1)]
    nodes = [
        node("a", "Input", shape=[]),
        node("n", "Input", dtype="int64", shape=[]),
        node("x", "Expand", "a", [trips, 512]),
        counted(
            "loop",
            ["a"],
            ["s"],
            *bounds,
            read,
            node("m", "ReduceMean", "row", keepdims=0),
            node("next", "Add", "s", "m"),
            outputs=["next"],
        ),
    ]
    daemon.upload("long", graph(*nodes, outputs=["loop:1"]))
    assert gradients(daemon, "long", {"a": 1, "n": trips}, wrt=["a"], timeout=60_000_000)["a"] == trips + 1


def test_a_graph_can_train_itself_in_a_loop(daemon):
    descent = [
        node("error", "Sub", "v", "target"),
        node("loss", "Mul", "error", "error"),
        node("slope", "Gradient", "loss", "v"),
        node("change", "Mul", "slope", 0.25),
        node("moved", "AssignSub", "v", "change"),
    ]
    nodes = [node("target", "Input", shape=[]), node("v", "Variable", initializer=0.0)]
    daemon.upload(
        "descent",
        graph(*nodes, counted("loop", [0.0], ["last"], *descent, outputs=["moved"], limit=3), outputs=["loop:1"]),
    )
    assert daemon.run("descent", {"target": 8}, scope=new_scope(daemon, durable=False))["loop:1"] == 7


def test_a_gradient_that_would_leave_its_subgraph_is_refused(daemon):
    inside = [node("square", "Mul", "next", "w"), node("slope", "Gradient", "square", "w")]
    with pytest.raises(ServerError, match=r"'slope'.* goes through node 'next'.* outside its subgraph"):
        daemon.upload("leaky", graph(*COMMON, *cell("h", "h"), branch("y", "many", inside, [node("same", "Abs", "w")])))


@pytest.mark.full
def test_gradients_that_multiply_without_end_are_refused(daemon):
    slopes = [node(f"d{order + 1}", "Gradient", f"d{order}", "x") for order in range(40)]
    with pytest.raises(ServerError, match="with its gradients has over"):
        daemon.upload("endless", graph(node("x", "Input", shape=[2]), node("d0", "Tanh", "x"), *slopes))


@pytest.fixture
def line(daemon):
    nodes = [
        node("x", "Input", shape=["batch", 2]),
        node("w", "Variable", initializer=[1.0, 2.0]),
        node("b", "Variable", initializer=3.0),
        node("unused", "Variable", initializer=[1.0]),
        node("calls", "Variable", initializer=0, dtype="int64"),
        node("tick", "AssignAdd", "calls", 1),
        node("xw", "MatMul", "x", "w", after=["tick"]),
        node("y", "Add", "xw", "b"),
        node("loss", "Mul", "y", "y"),
        node("held", "StopGradient", "y"),
        node("half", "Mul", "y", "held"),
        node("running", "CumProd", "y", 0),
        node("beyond", "Mul", "running", "b"),
        node("slope", "Gradient", "loss", "w", [1.0, 0.0]),
    ]
    daemon.upload("line", graph(*nodes, outputs=["loss"]))
    return lambda **fields: gradients(daemon, "line", {"x": [[1, 1], [0, 2]]}, **fields)


def as_lists(arrays):
    return {name: value.tolist() for name, value in arrays.items()}


def test_inputs_variables_and_inner_values_at_once_and_again(line):
    expected = {"x": [[12, 24], [14, 28]], "w": [12, 40], "b": 26, "xw": [12, 14], "loss": [1, 1], "unused": [0]}
    for _ in range(2):
        assert as_lists(line(of="loss", wrt=list(expected))) == expected


def test_defaults_are_the_only_output_and_the_trainable_variables(daemon, line):
    assert as_lists(line()) == {"w": [12, 40], "b": 26, "unused": [0]}
    reply = daemon.call("POST", "/api/v1/models/line/gradients", {"feeds": {"x": [[1, 1]]}, "wrt": ["b"]})
    assert reply["outputs"] == {"loss": {"dtype": "float32", "shape": [1], "data": [36]}}


def test_seeds_and_stops(line):
    assert (
        as_lists(line(wrt=["w"], seed=[1, 0])) == as_lists(line(of="slope", wrt=["w"], seed=[6, 0])) == {"w": [12, 12]}
    )
    assert as_lists(line(wrt=["w"], seed=0.5)) == as_lists(line(of="half", wrt=["w"])) == {"w": [6, 20]}


def test_the_backward_graph_goes_only_as_far_as_it_must(line):
    assert as_lists(line(of="beyond", wrt=["running"])) == {"running": [3, 3]}
    with pytest.raises(ServerError, match=r"'running'.*CumProd.*no gradient rule"):
        line(of="beyond", wrt=["w"])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"of": "los"}, "no value named 'los'; did you mean 'loss'"),
        ({"wrt": ["ww"]}, "no value named 'ww'"),
        ({"wrt": ["calls"]}, "'calls' is int64, and only floats have gradients"),
        ({"of": "tick"}, "'tick' is int64"),
        ({"wrt": []}, '"wrt" must name'),
        ({"wrt": "w"}, "expected an array"),
        ({"seed": [1, 2, 3]}, r"seed.*\[3\]"),
        ({"seed": [[1, 2], [3, 4]]}, r"seed.*\[2, 2\]"),
        ({"seed": "one"}, "seed"),
        ({"wrts": []}, "did you mean .wrt"),
    ],
)
def test_bad_requests_name_the_cause(line, fields, message):
    with pytest.raises(ServerError, match=f"^400 .*{message}"):
        line(**fields)


def test_a_path_through_quantisation_is_an_error_and_not_a_zero(daemon):
    nodes = [
        {"name": "x", "op": "Input", "shape": [2]},
        {"name": "w", "op": "Variable", "initializer": [1.0, 1.0]},
        {"name": "bytes", "op": "QuantizeLinear", "inputs": ["x", 0.5]},
        {"name": "rounded", "op": "DequantizeLinear", "inputs": ["bytes", {"dtype": "float32", "data": 0.5}]},
        {"name": "both", "op": "Add", "inputs": ["rounded", "x"]},
        {"name": "y", "op": "Mul", "inputs": ["both", "w"]},
    ]
    daemon.upload("quantised", {"nodes": nodes, "outputs": ["y"]})
    path, feeds = "/api/v1/models/quantised/gradients", {"x": [1, 2]}
    assert daemon.call("POST", path, {"feeds": feeds, "wrt": ["w"]})["gradients"]["w"]["data"] == [2, 4]
    with pytest.raises(ServerError, match="cannot differentiate through node 'bytes'"):
        daemon.call("POST", path, {"feeds": feeds, "wrt": ["x"]})
