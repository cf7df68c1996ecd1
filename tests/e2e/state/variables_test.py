"""Variables of JSON graphs: initialisers, name scopes, and the order of assignments."""

import numpy as np
import pytest

from tests.support.client import ServerError


def variable(name, **settings):
    return {"name": name, "op": "Variable", **settings}


def test_each_initialiser_has_its_distribution(server, unique):
    rows, columns = 120, 80
    glorot, he = np.sqrt(2 / (rows + columns)), np.sqrt(2 / rows)
    # The initialiser, its mean and deviation, and how far from the mean it may reach.
    cases = [
        ("glorot_uniform", 0, glorot, glorot * np.sqrt(3)),
        ("glorot_normal", 0, glorot, np.inf),
        ("he_uniform", 0, he, he * np.sqrt(3)),
        ("he_normal", 0, he, np.inf),
        ({"kind": "uniform", "low": 2, "high": 8}, 5, np.sqrt(3), 3),
        ({"kind": "normal", "mean": -1, "stddev": 3}, -1, 3, np.inf),
        ({"kind": "truncated_normal", "stddev": 2}, 0, 2 * 0.8796, 4),
        ("zeros", 0, 0, 0),
        ("ones", 1, 0, 0),
        (0.5, 0.5, 0, 0),
    ]
    nodes = [variable(f"v{at}", shape=[rows, columns], initializer=case[0]) for at, case in enumerate(cases)]
    server.upload(unique("m"), {"nodes": nodes, "outputs": [node["name"] for node in nodes]})
    for values, (kind, mean, deviation, reach) in zip(server.infer(unique("m"), {}).values(), cases, strict=True):
        assert abs(values.mean() - mean) <= 0.04 * deviation, kind
        assert values.std() == pytest.approx(deviation, rel=0.03), kind
        assert np.abs(values - mean).max() <= reach * 1.000001, kind


def towers(**second):
    first = [variable("w", shape=[]), {"name": "y", "op": "AssignAdd", "inputs": ["w", 1]}]
    other = [variable("w", shape=[]), {"name": "z", "op": "AssignAdd", "inputs": ["w", 10]}]
    return {"nodes": [{"scope": "a", "initializer": "ones", "nodes": first}, {**second, "nodes": other}]}


def test_name_scopes_share_a_variable_only_under_reuse(scope, server, unique):
    model = unique("m")
    server.upload(model, towers(scope="b", initializer="zeros") | {"outputs": ["a/y", "b/z"]})
    assert scope.run(model) == {"a/y": 2, "b/z": 10}
    assert scope.describe()["variables"] == [f"{model}/a/w", f"{model}/b/w"]

    shared = unique("shared")
    server.upload(shared, towers(scope="b", reuse="a") | {"outputs": ["a/y", "b/z"]})
    assert scope.run(shared) == {"a/y": 2, "b/z": 12}
    assert scope.get(f"{shared}/a/w") == 12
    with pytest.raises(ServerError, match=r"400 .*reuse"):
        server.upload(unique("clash"), towers(scope="a") | {"outputs": ["a/y"]})


def test_reads_see_the_start_of_the_run_unless_they_come_after(scope, server, unique):
    nodes = [
        variable("v", initializer=1.0),
        variable("n", dtype="int32", initializer=0),
        {"name": "set", "op": "Assign", "inputs": ["v", 5]},
        {"name": "less", "op": "AssignSub", "inputs": ["v", 2]},
        {"name": "unasked", "op": "AssignAdd", "inputs": ["n", 1]},
        {"name": "both", "op": "Group", "inputs": ["less", "set"]},
        {"name": "late", "op": "Read", "inputs": ["v"], "after": ["both"]},
    ]
    model = unique("m")
    described = server.upload(model, {"nodes": nodes, "outputs": ["v", "late"]})
    assert {item["name"]: item["trainable"] for item in described["variables"]} == {"v": True, "n": False}
    assert [scope.run(model), scope.run(model)] == [{"v": 1, "late": 3}, {"v": 3, "late": 3}]
    assert scope.describe()["variables"] == [f"{model}/v"]
    nodes.append({"name": "bad", "op": "Assign", "inputs": ["less", 1]})
    with pytest.raises(ServerError, match=r"400 .*needs a variable"):
        server.upload(model, {"nodes": nodes, "outputs": ["bad"]})
