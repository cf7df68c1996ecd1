"""Hand-written GraphDefs: what is refused and how, and the rules of frames, arrays, variables and functions."""

import json
import random
import struct

import numpy as np
import pytest

from tests.support.client import Client, ServerError
from tests.support.daemon import tensord
from tests.support.graphdef import (
    Function,
    Shape,
    attr_value,
    constant,
    entry,
    field,
    function,
    graph,
    node,
    placeholder,
)
from tests.support.scopes import Scope

ONE = constant("one", 1, np.int32)


def frame(*variables, body):
    """A loop while `i` is below `n`. Each variable is (name, first, next); the body sees "{name}/now"."""
    nodes = [placeholder("n", np.int32, []), constant("zero", 0, np.int32), *body]
    nodes += [node("n/in", "Enter", "n", frame_name="loop", is_constant=True), constant("step", 1, np.int32, "^i/now")]
    nodes += [
        node("less", "Less", "i/merge", "n/in"),
        node("go", "LoopCond", "less"),
        node("i+1", "Add", "i/now", "step"),
    ]
    for name, first, following in [("i", "zero", "i+1"), *variables]:
        nodes += [
            node(f"{name}/enter", "Enter", first, frame_name="loop"),
            node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next"),
            node(f"{name}/switch", "Switch", f"{name}/merge", "go"),
            node(f"{name}/now", "Identity", f"{name}/switch:1"),
            node(f"{name}/next", "NextIteration", following),
            node(name, "Exit", f"{name}/switch"),
        ]
    return nodes


def replaced(nodes, name, *others):
    return [item for item in nodes if not item.startswith(field(1, name))] + list(others)


def multiples():
    """[0, x, 2x, ...], written to a TensorArray."""
    body = [
        node("array/in", "Enter", "array", frame_name="loop", is_constant=True),
        node("x/in", "Enter", "x", frame_name="loop", is_constant=True),
        node("factor", "Cast", "i/now", DstT=np.float32),
        node("item", "Mul", "factor", "x/in"),
        node("write", "TensorArrayWriteV3", "array/in", "i/now", "item", "flow/now"),
    ]
    return [
        placeholder("x", np.float32, [-1]),
        node("array", "TensorArrayV3", "n", dtype=np.float32, element_shape=Shape([-1])),
        *frame(("flow", "array:1", "write"), body=body),
        node("all", "Range", "zero", "n", "one"),
        node("y", "TensorArrayGatherV3", "array", "all", "flow"),
        ONE,
    ]


def test_a_frame_collects_into_an_array_and_can_be_differentiated(daemon):
    daemon.upload("g", graph([*multiples(), constant("axes", [0, 1], np.int32), node("total", "Sum", "y", "axes")]))
    assert daemon.run("g", {"x": [1, 2], "n": 3}, ["y"])["y"].tolist() == [[0, 0], [1, 2], [2, 4]]
    assert daemon.run("g", {"x": [1, 2], "n": 0}, ["y"])["y"].shape[0] == 0
    reply = daemon.call(
        "POST", "/api/v1/models/g/gradients", {"feeds": {"x": [1, 2], "n": 4}, "of": "total", "wrt": ["x"]}
    )
    assert reply["gradients"]["x"]["data"] == [6, 6]


def test_a_write_does_not_copy_the_array(daemon):
    """Were it copied, this would move 10^12 bytes."""
    daemon.upload("g", graph([*multiples(), node("last", "Shape", "y")]))
    assert daemon.run("g", {"x": [1], "n": 100000}, ["last"], timeout=120_000_000)["last"].tolist() == [100000, 1]


def test_a_loop_that_collects_nothing_stays_small(serve, tmp_path):
    body = [node("more", "Tanh", "v/now")]
    (tmp_path / "g.pb").write_bytes(graph([placeholder("x", np.float32, [-1]), *frame(("v", "x", "more"), body=body)]))
    daemon = serve(tmp_path, "--run-memory", "1M")
    assert daemon.run("g", {"x": [1] * 1000, "n": 20000}, ["i", "v"])["i"] == 20000


def test_an_endless_frame_ends_at_the_deadline_and_frees_its_worker(serve, tmp_path):
    (tmp_path / "g.pb").write_bytes(graph(replaced(frame(body=[]), "i+1", node("i+1", "Mul", "i/now", "step"))))
    daemon = serve(tmp_path, "--threads", "1")
    with pytest.raises(ServerError, match="504"):
        daemon.run("g", {"n": 1}, timeout=20000)
    impatient = Client(daemon.port, timeout=0.05)
    with pytest.raises(TimeoutError):
        impatient.call("POST", "/v1/models/g:predict", {"inputs": 1})
    assert daemon.call("POST", "/v1/models/g:predict", {"inputs": 0}) == {"outputs": 0}


@pytest.mark.parametrize(
    ("name", "others", "message"),
    [
        ("go", [node("go", "Identity", "less")], "frame 'loop' has no LoopCond"),
        ("i/next", [node("i/next", "Identity", "i+1")], "cycle that passes through no NextIteration"),
        ("i", [node("i", "Exit", "i/now")], r"node 'i' \(Exit\): an Exit takes output 0"),
        ("i/enter", [node("i/enter", "Enter", "zero", frame_name="other")], "frames '(other|loop)' and '(other|loop)'"),
        ("i/merge", [node("i/merge", "Merge", "zero", "i/next")], "node 'i/merge'.*one Enter and one NextIteration"),
        ("step", [], "an input of node 'i\\+1': there is no node 'step'"),
        ("step", [constant("step", 1, np.float32)], "node 'i\\+1' .*int32 and float32"),
    ],
)
def test_a_malformed_frame_is_refused_by_name(daemon, name, others, message):
    with pytest.raises(ServerError, match=f"400 .*{message}"):
        daemon.upload("g", graph(replaced(frame(body=[]), name, *others)))


def array_steps(steps, **settings):
    """Each step is (op, index[, value]), and comes after the one before."""
    nodes, flow, last = (
        [constant("two", 2, np.int32), node("a", "TensorArrayV3", "two", dtype=np.float32, **settings)],
        "a:1",
        "a",
    )
    for number, (op, index, *value) in enumerate(steps):
        inputs = [f"index{number}", *(f"value{number}" for _ in value), flow]
        nodes += [constant(inputs[0], index, np.int32), *(constant(inputs[1], item, np.float32) for item in value)]
        nodes.append(
            node(
                f"s{number}", f"TensorArray{op}V3", "a", *([] if op == "Close" else inputs), f"^{last}", f"^{flow[:-2]}"
            )
        )
        last = f"s{number}"
        flow = f"{last}:0" if op == "Write" else flow
    return graph([*nodes, node("y", "TensorArrayReadV3", "a", "index0", flow, f"^{last}")])


@pytest.mark.parametrize(
    ("steps", "settings", "outcome"),
    [
        ([("Write", 1, [5])], {}, [5]),
        ([("Write", 1, [5]), ("Write", 1, [6])], {}, "index 1 has been written already"),
        ([("Write", 2, [5])], {}, "cannot write index 2: the size is 2, and dynamic_size is off"),
        ([("Write", 7, [5])], {"dynamic_size": True}, [5]),
        ([("Write", -1, [5])], {"dynamic_size": True}, "cannot write index -1"),
        ([("Write", 0, [5]), ("Read", 0)], {}, "index 0 was cleared"),
        ([("Write", 0, [5]), ("Read", 0)], {"clear_after_read": False}, [5]),
        ([("Write", 0, [5]), ("Read", 2)], {}, "cannot read index 2"),
        ([("Write", 1, [5])], {"element_shape": Shape([2])}, r"index 1 was given shape \[1\]"),
        ([("Write", 0, [5]), ("Write", 1, [5, 6])], {}, [5]),
        (
            [("Write", 0, [5]), ("Write", 1, [5, 6])],
            {"identical_element_shapes": True},
            r"index 1 was given shape \[2\]",
        ),
        ([("Read", 1)], {"element_shape": Shape([2]), "clear_after_read": False}, [0, 0]),
        ([("Read", 1)], {}, "index 1 has not been written"),
        ([("Write", 0, [5]), ("Close", 0)], {}, "index 0 was read after a close"),
    ],
)
def test_an_array_keeps_its_rules(daemon, steps, settings, outcome):
    daemon.upload("g", array_steps(steps, **settings))
    if isinstance(outcome, list):
        assert daemon.run("g", {}, ["y"])["y"].tolist() == outcome
        return
    with pytest.raises(ServerError, match=f"400 .*TensorArray 'a': {outcome}"):
        daemon.run("g", {}, ["y"])


def test_a_variable_is_updated_in_a_frame_and_read_after_it(daemon):
    body = [
        node("v/in", "RefEnter", "v", frame_name="loop", is_constant=True),
        node("add", "AssignAdd", "v/in", "i/now"),
    ]
    loop = replaced(frame(body=body), "i+1", node("i+1", "Add", "i/now", "step", "^add"))
    variable = [node("v", "VariableV2", dtype=np.int32, shape=Shape([])), node("init", "Assign", "v", "zero")]
    daemon.upload("g", graph([*loop, *variable, node("before", "Identity", "v"), node("after", "Identity", "v", "^i")]))
    scope = Scope(daemon, "frame-variable").create().id
    daemon.run("g", {}, [], scope=scope, targets=["init"])
    for before in (0, 10):
        assert daemon.run("g", {"n": 5}, ["before", "after"], scope=scope) == {"before": before, "after": before + 10}


def test_a_read_waits_for_what_its_handle_waited_for(daemon):
    nodes = [
        node("v", "VarHandleOp", dtype=np.int32, shape=Shape([])),
        ONE,
        node("set", "AssignVariableOp", "v", "one"),
    ]
    daemon.upload("g", graph([*nodes, node("later", "Identity", "v", "^set"), node("y", "ReadVariableOp", "later")]))
    assert daemon.run("g", {}, ["y"], scope=Scope(daemon, "handle").create().id) == {"y": 1}


def test_an_assertion_guards_what_waits_for_it(daemon):
    nodes = [placeholder("x", np.int32, []), ONE, node("ok", "Less", "x", "one"), constant("text", b"x is", object)]
    daemon.upload("g", graph([*nodes, node("check", "Assert", "ok", "text", "x"), node("y", "Neg", "x", "^check")]))
    assert daemon.run("g", {"x": -4}) == {"y": 4}
    with pytest.raises(ServerError, match=r"400 node 'check' \(Assert\): assertion failed: x is 7"):
        daemon.run("g", {"x": 7})


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_outside_a_table_is_an_error(daemon, index):
    table = constant("table", [5, 6], np.float32)
    daemon.upload("g", graph([table, placeholder("i", np.int32, []), node("y", "Gather", "table", "i")]))
    with pytest.raises(ServerError, match=r"400 node 'y' .*index"):
        daemon.run("g", {"i": index})


@pytest.mark.parametrize(
    ("step", "value", "message"),
    [
        (node("y", "Slice", "row", "i", "ones"), [-2], "an index is negative"),
        (node("y", "Pad", "row", "i"), [[0, -1]], "a padding is negative"),
        (node("y", "InvertPermutation", "i"), [0, -1], "an index is negative"),
        (node("y", "SegmentSum", "row", "i"), [-1, 0], "an index is negative"),
        (node("y", "DynamicPartition", "row", "i", num_partitions=2), [0, 2], "past the last partition"),
        (node("y", "SparseSoftmaxCrossEntropyWithLogits", "rows", "i"), [-1], "a label is negative"),
    ],
    ids=["slice", "pad", "permutation", "segment", "partition", "label"],
)
def test_an_integer_that_tensorflow_refuses_is_refused(daemon, step, value, message):
    fixed = [
        constant("row", [5, 6], np.float32),
        constant("rows", [[5, 6]], np.float32),
        constant("ones", [1], np.int32),
    ]
    daemon.upload("g", graph([*fixed, placeholder("i", np.int32, np.shape(value)), step]))
    with pytest.raises(ServerError, match=f"400 node 'y' .*{message}"):
        daemon.run("g", {"i": value}, ["y"])


def test_text_becomes_an_integer_only_if_it_is_one(daemon):
    daemon.upload("g", graph([placeholder("x", object, []), node("y", "StringToNumber", "x", out_type=np.int32)]))
    assert daemon.run("g", {"x": " -2147483648"}) == {"y": -(2**31)}
    for text in ("2147483648", "1.5", "nan"):
        with pytest.raises(ServerError, match=r"400 node 'y' .*not a whole number"):
            daemon.run("g", {"x": text})


def test_a_placeholder_with_a_default_is_optional_and_may_change_shape(daemon):
    nodes = [constant("c", [1, 2], np.int32), node("x", "PlaceholderWithDefault", "c", shape=Shape([-1]))]
    daemon.upload("g", graph([*nodes, node("size", "Shape", "x"), ONE, node("y", "Fill", "size", "one")]))
    assert daemon.call("POST", "/v1/models/g:predict", {"inputs": {}}) == {"outputs": [1, 1]}
    assert daemon.call("POST", "/v1/models/g:predict", {"inputs": [7, 8, 9]}) == {"outputs": [1, 1, 1]}


def test_a_branch_whose_condition_has_a_default_is_planned_away_unless_that_is_fed(daemon, tmp_path):
    nodes = [constant("no", False, bool), node("training", "PlaceholderWithDefault", "no", shape=Shape([]))]
    nodes += [placeholder("x", np.float32, [-1]), node("switch", "Switch", "x", "training")]
    nodes += [node("off", "Neg", "switch:0"), node("on", "Exp", "switch:1"), node("y", "Merge", "on", "off")]
    (tmp_path / "g.pb").write_bytes(graph(nodes))
    daemon.upload("g", graph(nodes))
    assert daemon.run("g", {"x": [2]}, ["y", "y:1"]) == {"y": -2, "y:1": 1}
    assert daemon.run("g", {"x": [0], "training": True}, ["y", "y:1"]) == {"y": 1, "y:1": 0}
    with pytest.raises(ServerError, match="'on' is dead"):
        daemon.run("g", {"x": [2]}, ["on"])
    profile = tensord("bench", tmp_path / "g.pb", "--seconds", "0.01").stdout
    assert ("Neg" in profile, "Switch" in profile) == (True, False)


def test_values_inside_a_function_are_named_by_the_path_to_them(daemon):
    twice = function("twice", ["a"], [node("sum", "AddV2", "a", "a"), node("neg", "Neg", "sum:z:0")], ["neg:y:0"])
    call = node("y", "PartitionedCall", "x", f=Function("twice"), Tout=[np.int32])
    daemon.upload("g", graph([placeholder("x", np.int32, []), call, node("z", "twice", "y")], [twice]))
    assert daemon.run("g", {"x": 3}, ["y/sum", "y", "z:0"]) == {"y/sum": 6, "y": -6, "z:0": 12}


def test_saving_and_training_ops_do_not_block_a_load(daemon):
    nodes = [placeholder("x", np.int32, []), node("y", "Neg", "x"), node("gradients/g", "Unheard", "y")]
    nodes += [
        node("train", "NoOp", "^gradients/g"),
        node("save", "SaveV2", "x"),
        node("saved", "Identity", "x", "^save"),
    ]
    daemon.upload("g", graph(nodes))
    assert daemon.run("g", {"x": 3}) == {"y": -3}


def test_only_the_scopes_of_tf_gradients_are_left_out(daemon):
    names = ["gradients_norm", "image/gradients", "gradients_x/y", "Adam/gradients_1/y"]
    daemon.upload("g", graph([placeholder("x", np.int32, []), *(node(name, "Neg", "x") for name in names)]))
    assert list(daemon.run("g", {"x": 3})) == names[:3]


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b'node {\n  name: "x"', "as_text=False"),
        (b"\2" + bytes(7) + b"{}", "safetensors"),
    ],
)
def test_a_format_that_is_not_served_is_named(daemon, start, message):
    with pytest.raises(ServerError, match=f"400 .*{message}"):
        daemon.upload("g", start)


def doubling(level):
    calls = [node("a", f"f{level + 1}", "x"), node("b", f"f{level + 1}", "a:result0:0")]
    return function(f"f{level}", ["x"], calls if level < 40 else [], ["b:result0:0" if level < 40 else "x"])


HUGE = (
    field(1, "c")
    + field(2, "Const")
    + entry(5, "value", field(8, field(1, 1) + field(2, attr_value(Shape([2**36]))[2:])))
)


@pytest.mark.parametrize(
    ("nodes", "functions", "message"),
    [
        (
            [ONE, node("a", "Svd", "one"), node("b", "f", "a")],
            [function("f", ["x"], [node("q", "Qr", "x")], ["q:q:0"])],
            "400 unsupported ops: Svd, Qr$",
        ),
        ([ONE, ONE], [], "two nodes are named 'one'"),
        ([ONE, node("y", "Add", "one")], [], r"node 'y' \(Add\): it takes 2 inputs, not 1"),
        ([ONE, node("y", "Neg", "one:1")], [], "node 'one' .* has no output 1"),
        ([ONE, node("y", "Pack", "one", axis="0")], [], "the attribute 'axis' has the wrong type"),
        ([node("v", "VariableV2", dtype=np.int32), node("y", "Neg", "v")], [], "variable 'v' has no value: freeze"),
        ([ONE, node("y", "PartitionedCall", "one", f=Function("g"), Tout=[np.int32])], [], "no function 'g'"),
        (
            [ONE, node("y", "f", "one")],
            [function("f", ["x"], [node("a", "f", "x")], ["a:result0:0"])],
            "function 'f' calls itself",
        ),
        (
            [ONE, node("axis", "PlaceholderWithDefault", "one"), node("y", "ArgMax", "one", "axis")],
            [],
            "must be a constant",
        ),
        ([HUGE], [], "repeats its last element too many times"),
        ([ONE, node("y", "f0", "one")], [doubling(level) for level in range(41)], "inlined"),
    ],
)
def test_a_bad_graph_is_refused_with_the_cause(daemon, nodes, functions, message):
    with pytest.raises(ServerError, match=message):
        daemon.upload("g", graph(nodes, functions))


def test_a_damaged_graph_is_refused_or_runs_within_its_deadline(daemon):
    whole, dice, refused = graph(multiples()), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[dice.randrange(len(whole))] = dice.randrange(128)
        reply = daemon.request("PUT", "/api/v1/models/g", bytes(damaged))
        refused += reply.status >= 400
        if reply.status < 400:
            reply = daemon.request("POST", "/api/v1/models/g/run", {"feeds": {"x": [1], "n": 2}, "timeout": 20000})
        assert reply.status != 500, reply.body
    assert refused > 100


def tfjs_model(folder, weights, data):
    nodes = [{"name": spec["name"], "op": "Const"} for spec in weights]
    manifest = [{"paths": ["a.bin", "b.bin"], "weights": weights}]
    (folder / "model.json").write_text(json.dumps({"modelTopology": {"node": nodes}, "weightsManifest": manifest}))
    (folder / "a.bin").write_bytes(data[:3])
    (folder / "b.bin").write_bytes(data[3:])
    return tensord("run", folder)


def test_tfjs_weights_run_across_shards_in_every_encoding(tmp_path):
    weights = [
        {"name": "half", "shape": [2], "dtype": "float32", "quantization": {"dtype": "float16"}},
        {
            "name": "bytes",
            "shape": [2],
            "dtype": "float32",
            "quantization": {"dtype": "uint8", "scale": 0.5, "min": -1},
        },
        {"name": "whole", "shape": [], "dtype": "int32", "quantization": {"dtype": "uint16", "scale": 0.9, "min": 2}},
        {"name": "text", "shape": [2], "dtype": "string"},
        {"name": "flag", "shape": [1], "dtype": "bool"},
    ]
    data = struct.pack("<2e2BH", 0.5, -2, 0, 255, 1001) + b"\2\0\0\0hi\0\0\0\0\1"
    outputs = json.loads(tfjs_model(tmp_path, weights, data).stdout)["outputs"]
    expected = {"half": [0.5, -2], "bytes": [-1, 126.5], "whole": 903, "text": ["hi", ""], "flag": [True]}
    assert {name: tensor["data"] for name, tensor in outputs.items()} == expected
    assert "weight 'flag': the shards end before it does" in tfjs_model(tmp_path, weights, data[:-1]).stderr
    (tmp_path / "b.bin").unlink()
    assert "b.bin: No such file" in tensord("run", tmp_path).stderr
    (tmp_path / "model.json").write_text('{"modelTopology": {"model_config": {}}}')
    assert "layers-model; convert it" in tensord("run", tmp_path).stderr
