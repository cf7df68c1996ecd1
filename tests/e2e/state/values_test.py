"""What scopes hold: overrides of weights, free storage, safetensors, and pins to a model's version."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

from tests.support import oracle
from tests.support.client import ServerError
from tests.support.scopes import Scope


def affine(weight, bias=0.0):
    """y = x * w + b"""
    nodes = [
        {"name": "x", "op": "Input", "dtype": "float32", "shape": []},
        {"name": "w", "op": "Variable", "dtype": "float32", "initializer": weight, "collections": ["scales"]},
        {"name": "b", "op": "Variable", "dtype": "float32", "initializer": bias},
        {"name": "product", "op": "Mul", "inputs": ["x", "w"]},
        {"name": "y", "op": "Add", "inputs": ["product", "b"]},
    ]
    return {"nodes": nodes, "outputs": ["y"]}


def small_network(weights):
    nodes = [
        helper.make_node("Conv", ["x", "kernel"], ["c"]),
        helper.make_node("BatchNormalization", ["c", "scale", "shift", "mean", "variance"], ["n"]),
        helper.make_node("Relu", ["n"], ["r"]),
        helper.make_node("Reshape", ["r", "rows"], ["f"]),
        helper.make_node("Gemm", ["f", "fc", "bias"], ["g"], transB=1),
        helper.make_node("Mul", ["g", "temperature"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, 5, 5])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def test_every_weight_can_be_overridden_though_it_was_folded_or_packed(scope, server, unique):
    random = np.random.default_rng(1)
    shapes = {"kernel": (8, 3, 3, 3), "fc": (4, 72), "bias": (4,), "temperature": ()}
    shapes |= dict.fromkeys(["scale", "shift", "mean", "variance"], (8,))

    def draw(name):
        return np.asarray(random.uniform(0.2, 1.5, shapes[name]), np.float32)

    weights = {name: draw(name) for name in shapes} | {"rows": np.array([-1, 72])}
    feeds, model = {"x": random.standard_normal((2, 3, 5, 5), np.float32)}, unique("network")
    server.upload(model, small_network(weights))
    tuned = dict(weights)
    for name in shapes:
        tuned[name] = draw(name)
        scope.put(f"{model}/{name}", tuned[name])
        oracle.assert_outputs_close(scope.run(model, feeds), oracle.run_reference(small_network(tuned), feeds))
    oracle.assert_outputs_close(server.run(model, feeds), oracle.run_reference(small_network(weights), feeds))

    for name, value, words in [
        ("bias", [1, 2], r"400 .*expected float32 \[4\]"),
        ("bias", np.zeros(4, np.int32), "400 .*int32"),
        ("rows", [72, -1], "400 .*decides shapes"),
        ("bais", [1, 2, 3, 4], "404 .*bias"),
    ]:
        with pytest.raises(ServerError, match=words):
            scope.put(f"{model}/{name}", value)


def samples():
    random = np.random.default_rng(2)
    dtypes = [*(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)), "float16", "float64", "bool"]
    values = {dtype: random.uniform(0, 100, (2, 3)).astype(dtype) for dtype in dtypes}
    return values | {
        "scalar": np.array(2**62 + 1),
        "empty": np.zeros((0, 3), np.float32),
        "one/block": random.standard_normal(1024, np.float32),
        "blocks": random.standard_normal(2500, np.float32),
    }


def assert_holds(scope, values):
    assert scope.describe()["variables"] == sorted(values)
    for name, value in values.items():
        np.testing.assert_array_equal(scope.get(name), value, strict=True, err_msg=name)


def test_values_of_every_kind_come_back_after_a_restart(start):
    daemon = start()
    scope = Scope(daemon, "s").create()
    values = samples() | {
        "bfloat16": np.array([1.5, -3], ml_dtypes.bfloat16),
        "words": np.array([["", "naïve\0"], ["x" * 5000, "z"]], object),
    }
    for name, value in values.items():
        scope.put(name, np.ones(3000, np.float32))
        scope.put(name, value)
    Scope(daemon, "fleeting").create(durable=False)
    described = scope.describe()
    daemon.restart()
    assert_holds(scope, values)
    assert scope.describe() == described
    assert scope.add() == 1  # the uploaded model is back too
    assert not Scope(daemon, "fleeting").exists()


def test_renaming_never_overwrites(scope, unique):
    scope.put("a", 1)
    scope.put("b", 2)
    assert scope.request("POST", "/rename", {"from": "a", "to": "b"}).status == 409
    assert scope.request("POST", "/rename", {"from": "a", "to": "counter/cuont"}).status == 404
    assert scope.child(unique("child")).request("POST", "/rename", {"from": "a", "to": "c"}).status == 404
    scope.post("rename", **{"from": "a", "to": "counter/count"})
    assert scope.describe()["variables"] == ["b", "counter/count"]
    assert scope.add(1) == 2
    scope.delete("/variables/b")
    assert scope.request("DELETE", "/variables/b").status == scope.request("GET", "/variables/b").status == 404


def test_initialising_a_collection_or_a_model_hides_the_parents_values(scope, server, unique):
    model = unique("affine")
    server.upload(model, affine(2.0, 1.0))
    scope.put(f"{model}/w", 10)
    scope.put(f"{model}/b", 100)
    child = scope.child(unique("child"))
    child.post("initialize", model=model, collection="scales")
    assert child.run(model, {"x": 1})["y"] == 102
    child.post("initialize", model=model)
    assert (child.run(model, {"x": 1})["y"], scope.run(model, {"x": 1})["y"]) == (3, 110)
    assert child.request("POST", "/initialize", {"model": model, "collection": "none"}).status == 404
    assert child.request("POST", "/initialize", {"model": "none"}).status == 404


def test_random_initial_values_are_the_same_after_a_restart(start):
    daemon = start()
    daemon.upload("m", {"nodes": [{"name": "w", "op": "Variable", "shape": [40, 60]}], "outputs": ["w"]})
    first = daemon.run("m")["w"]
    assert 0.9 < np.abs(first).max() / np.sqrt(6 / 100) <= 1  # Glorot's bound
    daemon.restart()
    np.testing.assert_array_equal(daemon.run("m")["w"], first)


def test_a_run_that_fails_changes_nothing(scope, server, unique):
    nodes = [
        {"name": "index", "op": "Input", "dtype": "int64", "shape": []},
        {"name": "calls", "op": "Variable", "dtype": "int64", "initializer": 0},
        {"name": "table", "op": "Variable", "initializer": [1.0, 2.0]},
        {"name": "tick", "op": "AssignAdd", "inputs": ["calls", 1]},
        {"name": "pick", "op": "Gather", "inputs": ["table", "index"], "after": ["tick"]},
    ]
    model = unique("picker")
    server.upload(model, {"nodes": nodes, "outputs": ["pick"]})
    assert scope.run(model, {"index": 1})["pick"] == 2
    before = scope.describe()
    with pytest.raises(ServerError, match=r"400 .*pick"):
        scope.run(model, {"index": 99})
    assert (scope.describe(), scope.get(f"{model}/calls")) == (before, 1)


def test_export_and_import_agree_with_the_safetensors_library(scope, server, unique):
    values = samples()
    scope.request("POST", "/import", safetensors.numpy.save(values, {"made by": "a test"})).ok()
    assert_holds(scope, values)
    scope.add(3)
    exported = scope.request("GET", "/export").ok().body
    values |= {"counter/count": np.array(3), "counter/mirror": np.array(-3)}
    np.testing.assert_equal(safetensors.numpy.load(exported), values)
    copy = Scope(server, unique("copy")).create()
    copy.request("POST", "/import", exported).ok()
    assert_holds(copy, values)

    copy.request("POST", "/import?model=counter", safetensors.numpy.save({"count": np.array(8)})).ok()
    assert safetensors.numpy.load(copy.request("GET", "/export?model=counter").body) == {"count": 8, "mirror": -3}


def test_strings_travel_in_a_file_that_the_safetensors_library_opens(scope, server, unique):
    values = {
        'naïve "words"': np.array([["", "naïve\0"], ["x" * 5000, "z"]], object),
        "one": np.array("abc", object),
        "none": np.zeros((0, 2), object),
        "bytes": np.arange(3, dtype=np.uint8),
        "wide": np.arange(3.0),
    }
    for name, value in values.items():
        scope.put(name, value)
    assert scope.request("PUT", "/variables/__metadata__", 1).status == 400
    exported, copy = scope.request("GET", "/export").ok().body, Scope(server, unique("copy")).create()
    opened = safetensors.numpy.load(exported)
    assert (opened["one"].tobytes(), opened["wide"].tolist()) == (b"\3\0\0\0abc", [0, 1, 2])
    copy.request("POST", "/import", exported).ok()
    assert_holds(copy, values)
    for shape, words in [("[2]", "cannot hold the 2 strings"), ("two", "not a shape")]:
        with pytest.raises(ServerError, match=f"400 .*{words}"):
            file = safetensors.numpy.save({"one": opened["one"]}, {"tensord.strings.one": shape})
            copy.request("POST", "/import", file).ok()


def test_an_import_can_replace_what_the_scope_holds(scope):
    scope.put("counter/count", 4)
    whole, of_model = (scope.request("GET", f"/export{query}").ok().body for query in ("", "?model=counter"))
    scope.add(1)
    scope.put("note", 1)
    assert b"cut short" in scope.request("POST", "/import?replace=true", whole[:-1]).body
    assert scope.request("POST", "/import?replace=yes", whole).status == 400
    assert len(scope.describe()["variables"]) == 3
    scope.request("POST", "/import?model=counter&replace=true", of_model).ok()
    assert_holds(scope, {"counter/count": np.array(4), "note": np.array(1)})
    scope.request("POST", "/import?replace=true", whole).ok()
    assert_holds(scope, {"counter/count": np.array(4)})


def safetensors_file(data, **entries):
    keys = ("dtype", "shape", "data_offsets")
    header = json.dumps({name: dict(zip(keys, entry, strict=False)) for name, entry in entries.items()}).encode()
    return struct.pack("<Q", len(header)) + header + data


def test_a_bad_file_imports_nothing(scope):
    good = ("F32", [1], [0, 4])
    for file, words in [
        (b"", "not a safetensors file"),
        (b'{"a": [1, 2, 3]}', "not a safetensors file"),
        (safetensors_file(bytes(4), a=good, b=("F32", [1], [4, 8])), "cut short"),
        (safetensors_file(bytes(4), a=good, b=good), "does not follow"),
        (safetensors_file(bytes(8), a=good), "4 bytes follow"),
        (safetensors_file(bytes(4), a=("F32", [2**40, 2**40], [0, 4])), "too large"),
        (safetensors_file(bytes(4), a=("F32", [2], [0, 4])), "needs 8 bytes"),
        (safetensors_file(bytes(4), a=("F8_E4M3", [4], [0, 4])), "F8_E4M3"),
        (safetensors_file(bytes(4), a=("F32", [1])), "data_offsets"),
        (safetensors_file(bytes(8), a=good, **{"counter/count": ("F32", [], [4, 8])}), "expected int64"),
    ]:
        with pytest.raises(ServerError, match=rf"4(00|13) .*{words}"):
            scope.request("POST", "/import", file).ok()
    assert scope.describe()["variables"] == []


def test_a_scope_stays_with_its_version_until_it_is_rebased(scope, server, unique):
    model = unique("affine")
    server.upload(model, affine(2.0))
    scope.put(f"{model}/b", 100)
    child, untouched = scope.child(unique("child")), Scope(server, unique("untouched")).create()
    exported = scope.request("GET", "/export").ok().body
    server.upload(model, affine(2.0))
    assert child.run(model, {"x": 1})["y"] == 102

    server.upload(model, affine(3.0))
    assert untouched.run(model, {"x": 1})["y"] == 3
    untouched.request("POST", "/import", exported).ok()
    for stale, holder in [(scope, ""), (child, "an ancestor of "), (untouched, "")]:
        with pytest.raises(ServerError, match=f"409 {holder}scope '{stale.id}'.*rebase"):
            stale.run(model, {"x": 1})
    assert child.request("PUT", f"/variables/{model}/w", 5).status == 409
    assert child.get(f"{model}/b") == 100
    scope.post("rebase", model=model)
    assert child.run(model, {"x": 1})["y"] == 103

    scope.put(f"{model}/w", 5)
    server.upload(model, affine(3.0, [1.0, 2.0]))
    with pytest.raises(ServerError, match=f"409 '{model}/b' does not fit"):
        scope.post("rebase")
    scope.post("rebase", drop=True)
    assert child.run(model, {"x": 1})["y"].tolist() == [6, 7]


def test_a_scope_runs_its_own_version_while_that_is_served(start, tmp_path):
    folder = tmp_path / "affine"
    for version, weight in [(1, 2.0), (2, 3.0)]:
        (folder / str(version)).mkdir(parents=True)
        (folder / str(version) / "model.json").write_text(json.dumps(affine(weight)))
    (folder / "config.pbtxt").write_text("version_policy { all {} }")
    scope = Scope(start(folder), "s").create()
    scope.put("affine/b", 100)
    assert scope.run("affine", {"x": 1})["y"] == 103
    scope.post("rebase", model="affine", version=1)
    assert (scope.run("affine", {"x": 1})["y"], scope.find("affine/w")) == (102, (2, None))
    latest = scope.client.request("POST", "/api/v1/models/affine/versions/2/run", {"feeds": {"x": 1}}, {"X-Scope": "s"})
    assert latest.status == 409
    partial = scope.client.call("POST", "/api/v1/models/affine/partial-runs", None, {"X-Scope": "s"})["id"]
    scope.client.call("POST", f"/api/v1/partial-runs/{partial}/feed", {"feeds": {"x": 1}})
    with pytest.raises(ServerError, match=r"^409 .*another version of the model"):
        scope.client.call("POST", f"/api/v1/partial-runs/{partial}/compute")


def test_a_few_changed_rows_do_not_cost_a_table(start):
    rows, width = 4096, 64
    nodes = [
        {"name": "ids", "op": "Input", "dtype": "int64", "shape": ["n", 1]},
        {"name": "values", "op": "Input", "dtype": "float32", "shape": ["n", width]},
        {"name": "table", "op": "Variable", "shape": [rows, width]},
        {"name": "changed", "op": "ScatterND", "inputs": ["table", "ids", "values"]},
        {"name": "store", "op": "Assign", "inputs": ["table", "changed"]},
        {"name": "done", "op": "Group", "inputs": ["store"]},
    ]
    daemon = start()
    daemon.upload("m", {"nodes": nodes, "outputs": ["done", "table"]})
    original = daemon.infer("m", {}, ["table"])["table"]
    scope, random, expected = Scope(daemon, "s").create(), np.random.default_rng(3), original.copy()
    for _ in range(3):
        ids, values = random.choice(rows, (2, 1), replace=False), random.standard_normal((2, width), np.float32)
        scope.run("m", {"ids": ids, "values": values}, ["done"])
        expected[ids[:, 0]] = values
    assert scope.describe()["bytes"] < 7 * 4096
    daemon.restart()
    np.testing.assert_array_equal(daemon.infer("m", {}, ["table"], scope="s")["table"], expected)
    np.testing.assert_array_equal(daemon.infer("m", {}, ["table"])["table"], original)
