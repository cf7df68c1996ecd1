"""Control flow and variables, written in JSON."""

import random
import uuid

import numpy as np
import pytest

from tests.support.client import ServerError
from tests.support.graphs import graph, node

N = node("n", "Input", dtype="int64", shape=[])
FLAG = node("flag", "Input", dtype="bool", shape=[])
COUNT = node("count", "Variable", dtype="int64", initializer=0)


@pytest.fixture
def load(daemon):
    """load(graph) gives a function that runs it in a fresh scope, and gives plain values."""

    def upload(content):
        scope = uuid.uuid4().hex
        daemon.upload("graph", content)
        daemon.call("PUT", f"/api/v1/scopes/{scope}", {"durable": False})

        def run(*fetches, targets=(), timeout=None, **feeds):
            outputs = daemon.run("graph", feeds, fetches or None, scope=scope, targets=targets, timeout=timeout)
            values = [value.tolist() for value in outputs.values()]
            return values[0] if len(values) == 1 else values

        return run

    return upload


def counted_loop(name, limit, *first, nodes, outputs, inputs=(), **keys):
    """While i < limit. The body sees `i` and `inputs`."""
    parameters = ["i", *inputs]
    body = graph(*nodes, node("next", "Add", "i", 1), inputs=parameters, outputs=["next", *outputs], **keys)
    return node(name, "While", 0, *first, cond=graph(node("go", "Less", "i", limit), inputs=parameters), body=body)


def test_only_the_chosen_branch_runs(load):
    pick = graph(node("picked", "Gather", [10, 20], "n"))
    run = load(graph(N, FLAG, node("y", "If", "flag", then_branch=pick, else_branch=graph(outputs=[-1]))))
    assert run(flag=True, n=1) == 20
    assert run(flag=False, n=99) == -1
    with pytest.raises(ServerError, match=r"400 .*'picked'.*99"):
        run(flag=True, n=99)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_case_falls_back_on_its_last_branch(load, count):
    branches = [graph(node("b", "Add", "n", 100 * number)) for number in range(count)]
    run = load(graph(N, node("y", "Case", "n", branches=branches)))
    for n in range(-1, count + 2):
        assert run(n=n) == n + 100 * (n if 0 <= n < count else count - 1)


def test_nested_loops_see_the_values_around_them(load):
    inner = counted_loop("inner", "row", "total", inputs=["sum"], nodes=[node("s", "Add", "sum", "i")], outputs=["s"])
    outer = counted_loop(
        "outer", "n", 0, inputs=["total"], nodes=[node("row", "Identity", "i"), inner], outputs=["inner:1"]
    )
    run = load(graph(N, outer, outputs=["outer:1"]))
    assert [run(n=n) for n in (0, 1, 9)] == [sum(sum(range(row)) for row in range(n)) for n in (0, 1, 9)]


def test_a_carried_value_may_grow(load):
    doubled = node("doubled", "Concat", "list", "list", axis=0)
    loop = counted_loop("loop", "n", [1, 2], inputs=["list"], nodes=[doubled], outputs=["doubled"])
    run = load(graph(N, loop, outputs=["loop:1"]))
    assert [run(n=0), run(n=2)] == [[1, 2], [1, 2] * 4]


def test_loop_and_scan_are_onnx_s(load):
    trip = graph(node("s", "Add", "sum", "i"), inputs=["i", "go", "sum"], outputs=["go", "s", "s"])
    step = graph(node("s", "Add", "sum", "item"), inputs=["sum", "item"], outputs=["s", "s"])
    nodes = [
        node("loop", "Loop", "n", None, 0, body=trip),
        node("scan", "Scan", 0, "loop:1", body=step, num_scan_inputs=1),
    ]
    run = load(graph(N, *nodes, outputs=["loop", "loop:1", "scan", "scan:1"]))
    assert run(n=4) == [6, [0, 1, 3, 6], 10, [0, 1, 4, 10]]


def test_an_endless_loop_ends_at_the_deadline(load):
    run = load(graph(N, counted_loop("loop", "n", nodes=[], outputs=[])))
    with pytest.raises(ServerError) as caught:
        run(n=2**62, timeout=20_000)
    assert "deadline" in caught.value.code
    assert run(n=3) == 3


def test_a_dead_value_cannot_be_fetched(load):
    nodes = [node("s", "Switch", "n", "flag"), node("no", "Neg", "s:0"), node("yes", "Mul", "s:1", 2)]
    run = load(graph(N, FLAG, *nodes, node("y", "Merge", "no", "yes")))
    assert [run(n=3, flag=True), run(n=3, flag=False)] == [6, -3]
    with pytest.raises(ServerError, match=r"400 .*'no'"):
        run("no", n=3, flag=True)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("either", "If", "flag", then_branch=graph(outputs=["bytes"]), else_branch=graph(outputs=["words"]))],
        [node("s", "Switch", "bytes", "flag"), node("either", "Merge", "s:1", "words")],
        [
            counted_loop("loop", 1, "bytes", inputs=["list"], nodes=[], outputs=["words"]),
            node("either", "Identity", "loop:1"),
        ],
    ],
)
def test_lists_of_two_dtypes_cannot_meet_in_one_value(load, nodes):
    lists = [
        node("bytes", "SequenceConstruct", {"dtype": "int8", "data": [1, 2]}),
        node("words", "SequenceConstruct", [1, 2]),
    ]
    with pytest.raises(ServerError, match=r"400 .*a sequence of int8.*a sequence of int64"):
        load(graph(FLAG, *lists, *nodes, node("y", "ConcatFromSequence", "either", axis=0)))


def test_strings_outlive_the_list_that_they_are_read_from(load):
    nodes = [
        node("words", "Input", dtype="string", shape=[3]),
        node("empty", "TensorArray", 3, dtype="string"),
        node("full", "TensorArrayScatter", "empty", [0, 1, 2], "words"),
        node("one", "TensorArrayRead", "full", 1),
        node("rest", "TensorArrayGather", "full", [2, 0]),
        node("parts", "SplitToSequence", "rest"),
        node("last", "SequenceAt", "parts", -1),
        node("joined", "ConcatFromSequence", "parts", axis=0),
    ]
    run = load(graph(*nodes, outputs=["one", "last", "joined"]))
    assert run(words=["a" * 40, "b" * 40, ""]) == ["b" * 40, ["a" * 40], ["", "a" * 40]]


def test_attention_does_not_bring_a_dead_size_to_life(load):
    nodes = [
        node("x", "Input", shape=["time", 2]),
        node("keys", "Transpose", "x"),
        node("scores", "MatMul", "x", "keys"),
        node("weights", "Softmax", "scores"),
        node("mixed", "MatMul", "weights", "x"),
        node("s", "Switch", "x", "flag"),
        node("more", "Add", "s:1", 1),
        node("size", "Shape", "more", end=1),
        node("y", "Merge", "size", [-1]),
    ]
    run = load(graph(FLAG, *nodes, outputs=["mixed", "y"]))
    assert [run(x=[[1, 2]] * 3, flag=flag)[1] for flag in (True, False)] == [[3], [-1]]


def test_an_assignment_runs_only_if_it_is_asked_for(load):
    run = load(graph(N, COUNT, node("add", "AssignAdd", "count", "n"), outputs=["count"]))
    assert run(n=5) == 0
    assert run(n=5, targets=["add"]) == 0
    assert run() == 5


def test_assignments_in_a_branch_and_in_a_loop(load):
    tick = graph(node("add", "AssignAdd", "count", 100))
    nodes = [
        counted_loop("loop", "n", nodes=[node("add", "AssignAdd", "count", "i")], outputs=[], targets=["add"]),
        node("maybe", "If", "flag", then_branch=tick, else_branch=graph(outputs=[0])),
        node("now", "Read", "count", after=["loop", "maybe"]),
    ]
    run = load(graph(N, FLAG, COUNT, *nodes))
    assert [run(n=4, flag=False), run(n=0, flag=True), run(n=3, flag=True)] == [6, 106, 209]


def test_a_failed_run_keeps_none_of_its_assignments(load):
    nodes = [node("add", "AssignAdd", "count", 1), node("pick", "Gather", [7], "n", after=["add"])]
    run = load(graph(N, COUNT, *nodes))
    assert run(n=0) == 7
    with pytest.raises(ServerError, match="'pick'"):
        run(n=1)
    assert run("count") == 1


def test_a_variable_with_an_open_size_grows(load):
    nodes = [
        node("x", "Input", shape=[None]),
        node("seen", "Variable", shape=[None], initializer=[]),
        node("longer", "Concat", "seen", "x", axis=0),
        node("keep", "Assign", "seen", "longer"),
    ]
    run = load(graph(*nodes))
    assert [run(x=[1]), run(x=[2, 3])] == [[1], [1, 2, 3]]


@pytest.mark.parametrize("seed", range(8))
def test_random_assignments_apply_in_the_order_of_the_file(load, seed):
    chance = random.Random(seed)
    values = {"a": 1, "b": 2, "c": 3}
    nodes = [node(name, "Variable", dtype="int64", initializer=value) for name, value in values.items()]
    steps = [(chance.choice(["Assign", "AssignAdd", "AssignSub"]), *chance.choices("abc", k=2)) for _ in range(8)]
    names = [f"step{index}" for index in range(len(steps))]
    nodes += [node(name, *step) for name, step in zip(names, steps, strict=True)]
    run = load(graph(*nodes, outputs=chance.sample(names, len(names))))
    for _ in range(2):
        start, yields = dict(values), []
        for op, target, source in steps:
            old = 0 if op == "Assign" else values[target]
            values[target] = old + (-1 if op == "AssignSub" else 1) * start[source]
            yields.append(values[target])
        np.testing.assert_array_equal(run(*reversed(names)), yields[::-1])
    assert run("a", "b", "c") == list(values.values())
