"""Runs that are kept on the server and made in parts."""

import numpy as np
import pytest

from tests.support.client import ServerError, from_native
from tests.support.daemon import wait_until

GRAPH = {
    "nodes": [
        {"name": "a", "op": "Input", "shape": [None]},
        {"name": "b", "op": "Input", "shape": [None]},
        {"name": "twice", "op": "Mul", "inputs": ["a", 2]},
        {"name": "sum", "op": "Add", "inputs": ["twice", "b"]},
        {"name": "unused", "op": "Neg", "inputs": ["b"]},
    ],
    "outputs": ["sum"],
}


class Partial:
    def __init__(self, daemon, graph=GRAPH, headers=None, **body):
        daemon.upload("parts", graph)
        self.daemon = daemon
        self.created = daemon.call("POST", "/api/v1/models/parts/partial-runs", body, headers)
        self.path = f"/api/v1/partial-runs/{self.created['id']}"

    def __call__(self, verb, **body):
        return self.daemon.call("POST", f"{self.path}/{verb}", body)

    def take(self, *names):
        outputs = self("take", **({"fetches": names} if names else {}))["outputs"]
        return {name: from_native(tensor).tolist() for name, tensor in outputs.items()}


def test_values_are_fed_as_they_arrive_and_stepped_in_order(daemon):
    run = Partial(daemon)
    assert run.created["order"] == ["a", "b", "twice", "sum"]
    with pytest.raises(ServerError, match="'twice' needs 'a', which is not done: feed it"):
        run("step", node="twice")
    run("feed", feeds={"b": [10, 20]})
    run("feed", feeds={"a": [1, 2]})
    with pytest.raises(ServerError, match="'sum' needs 'twice', which is not done: compute it"):
        run("step", node="sum")
    assert [run("step", node=name)["done"] for name in run.created["order"]] == [[], [], ["twice"], ["sum"]]
    assert run.take() == {"sum": [12, 24]}
    with pytest.raises(ServerError, match="'sum' is not done"):
        run.take("twice", "sum")
    assert run.take("twice") == {"twice": [2, 4]}


def test_compute_does_what_is_missing_and_the_state_can_be_used_again(daemon):
    run = Partial(daemon)
    run("feed", feeds={"a": [1]})
    with pytest.raises(ServerError, match="lacks the input 'b'"):
        run("compute")
    run("feed", feeds={"b": [10]})
    assert run("compute")["done"] == ["twice", "sum"]
    run("feed", feeds={"b": [30]})
    assert run("compute", fetches=["sum"])["done"] == ["sum"]
    assert run.take() == {"sum": [32]}
    run("reset")
    run("feed", feeds={"twice": [5], "b": [1]})
    run("compute")
    assert run.take() == {"sum": [6]}


def test_a_random_value_is_drawn_once(daemon):
    nodes = [
        {"name": "noise", "op": "RandomUniformLike", "inputs": ["a"]},
        {"name": "up", "op": "Add", "inputs": ["noise", 1]},
        {"name": "down", "op": "Sub", "inputs": ["noise", 1]},
    ]
    run = Partial(daemon, {**GRAPH, "nodes": GRAPH["nodes"] + nodes}, fetches=["up", "down"])
    run("feed", feeds={"a": [0, 0, 0]})
    run("compute", fetches=["up"])
    run("compute")
    taken = run.take()
    np.testing.assert_allclose(np.subtract(taken["up"], taken["down"]), 2, atol=1e-6)


def test_assignments_apply_once_and_reads_see_the_start_of_the_run(daemon):
    graph = {
        "nodes": [
            {"name": "count", "op": "Variable", "dtype": "int64", "initializer": 7},
            {"name": "add", "op": "AssignAdd", "inputs": ["count", 5]},
            {"name": "gain", "op": "Sub", "inputs": ["add", "count"]},
        ],
        "outputs": ["gain"],
    }
    scope = daemon.call("POST", "/api/v1/scopes", {"durable": False})["id"]
    run = Partial(daemon, graph, {"X-Scope": scope})
    for _ in range(2):
        run("step", node="add")
    run("compute")
    assert run.take() == {"gain": 5}
    assert daemon.run("parts", fetches=["count"], scope=scope)["count"] == 12


def test_a_branch_that_is_not_taken_stays_undone(daemon):
    graph = {
        "nodes": [
            {"name": "x", "op": "Input", "shape": []},
            {"name": "fork", "op": "Switch", "inputs": ["x", True]},
            {"name": "no", "op": "Neg", "inputs": ["fork:0"]},
            {"name": "yes", "op": "Sqrt", "inputs": ["fork:1"]},
            {"name": "y", "op": "Merge", "inputs": ["no", "yes"]},
        ],
        "outputs": ["y"],
    }
    run = Partial(daemon, graph)
    run("feed", feeds={"x": 9})
    for name in run.created["order"]:
        run("step", node=name)
    assert run.take("y", "yes") == {"y": 3, "yes": 3}
    with pytest.raises(ServerError, match="dead"):
        run.take("no")


def test_a_tensor_array_is_made_afresh_when_what_was_written_is_fed_again(daemon):
    nodes = [
        {"name": "empty", "op": "TensorArray", "inputs": [2]},
        {"name": "half", "op": "TensorArrayWrite", "inputs": ["empty", 0, "a"]},
        {"name": "size", "op": "TensorArraySize", "inputs": ["half"]},
        {"name": "full", "op": "TensorArrayWrite", "inputs": ["half", 1, "b"]},
        {"name": "both", "op": "TensorArrayConcat", "inputs": ["full"]},
    ]
    run = Partial(daemon, {"nodes": GRAPH["nodes"] + nodes, "outputs": ["both"]})
    run("feed", feeds={"a": [1]})
    run("compute", fetches=["size"])
    run("feed", feeds={"b": [2]})
    assert run("compute")["done"] == ["full", "both"]
    run("feed", feeds={"b": [3]})
    assert run("compute")["done"] == ["empty", "half", "full", "both"]
    assert run.take() == {"both": [1, 3]}


def test_a_call_that_fails_leaves_a_tensor_array_as_it_was(daemon):
    nodes = [
        {"name": "where", "op": "Input", "dtype": "int64", "shape": []},
        {"name": "empty", "op": "TensorArray", "inputs": [1], "dynamic_size": 1},
        {"name": "half", "op": "TensorArrayWrite", "inputs": ["empty", 0, "a"]},
        {"name": "size", "op": "TensorArraySize", "inputs": ["half"]},
        {"name": "first", "op": "TensorArrayRead", "inputs": ["half", 0]},
        {"name": "full", "op": "TensorArrayWrite", "inputs": ["half", 1, "first"]},
        {"name": "second", "op": "TensorArrayRead", "inputs": ["full", 1]},
        {"name": "picked", "op": "Gather", "inputs": ["second", "where"]},
    ]
    run = Partial(daemon, {"nodes": GRAPH["nodes"] + nodes, "outputs": ["picked"]})
    run("feed", feeds={"a": [7], "where": 5})
    run("compute", fetches=["size"])
    for _ in range(2):
        with pytest.raises(ServerError, match=r"'picked'.*index 5"):
            run("compute")
    run("feed", feeds={"where": 0})
    assert run("compute")["done"] == ["first", "full", "second", "picked"]
    assert run.take() == {"picked": 7}


def test_a_bad_feed_changes_nothing(daemon):
    run = Partial(daemon)
    run("feed", feeds={"a": [1], "b": [1]})
    run("compute")
    with pytest.raises(ServerError, match=r"feed 'b'.*\[1, 1\]"):
        run("feed", feeds={"a": [2], "b": [[2]]})
    assert run.take("a", "sum") == {"a": [1], "sum": [3]}


def test_it_outlives_a_new_version_and_ends_by_deletion_or_time(daemon):
    run = Partial(daemon)
    brief = Partial(daemon, ttl_seconds=0.001)
    daemon.call("DELETE", "/api/v1/models/parts")
    run("feed", feeds={"a": [1], "b": [1]})
    run("compute")
    assert run.take() == {"sum": [3]}
    daemon.call("DELETE", run.path)
    assert daemon.request("POST", f"{run.path}/reset").status == 404
    wait_until(lambda: daemon.request("POST", f"{brief.path}/reset").status == 404, "the run to expire")


def test_count_and_bytes_have_a_quota(serve, tmp_path):
    daemon = serve(tmp_path, "--run-memory", "400K")
    run = Partial(daemon)
    with pytest.raises(ServerError, match="partial runs may hold"):
        run("feed", feeds={"a": [0] * 30000})
    run("feed", feeds={"a": [0] * 10000, "b": [0] * 10000})
    with pytest.raises(ServerError, match="partial runs may hold"):
        run("compute")
    statuses = [daemon.request("POST", "/api/v1/models/parts/partial-runs").status for _ in range(1000)]
    assert statuses == [200] * 999 + [429]
    daemon.call("DELETE", run.path)
    daemon.call("POST", "/api/v1/models/parts/partial-runs")


def test_the_items_of_a_list_count_against_the_quota(serve, tmp_path):
    nodes = [
        {"name": "list", "op": "SplitToSequence", "inputs": ["a", 5000]},
        {"name": "count", "op": "SequenceLength", "inputs": ["list"]},
    ]
    run = Partial(serve(tmp_path, "--run-memory", "400K"), {"nodes": GRAPH["nodes"] + nodes, "outputs": ["count"]})
    run("feed", feeds={"a": [0] * 15000})
    with pytest.raises(ServerError, match="partial runs may hold"):
        run("compute")
