"""Callers who may only run a model get its declared outputs and their own state, and no road leads to its weights."""

import json

import numpy as np
import pytest
from onnx import helper
from safetensors.numpy import load, save

from tests.support import graphdef, oracle
from tests.support.client import ServerError, encode_v2
from tests.support.daemon import Daemon
from tests.support.graphs import graph, node
from tests.support.scopes import COUNTER, Scope
from tests.support.serving import write_model

X = np.float32([[1, 0]])
WEIGHT = np.float32([[7654, 2], [3, 4]])
FEEDS = {"x": X.tolist()}
NET = "/api/v1/models/net"

# Its weight is assigned, and not marked as trainable, as in a TensorFlow graph that trains itself.
LEARNER = graph(
    node("x", "Input", shape=[]),
    node("secret", "Variable", initializer=[7654.0, 1.0], trainable=False),
    node("tuned", "Variable", initializer=0.0),
    node("sum", "Variable", initializer=0.0, trainable=False),
    node("learn", "AssignAdd", "secret", "x"),
    node("tune", "AssignAdd", "tuned", "x"),
    node("total", "AssignAdd", "sum", "x"),
    targets=["tune"],
)
# It fails with a message that quotes an element of its table.
LOOKUP = graph(
    node("at", "Input", dtype="int64", shape=[]),
    node("table", "Variable", dtype="int64", initializer=[0, 7654]),
    node("index", "Gather", "table", "at"),
    node("secret_step", "Gather", "table", "index"),
    outputs={"y": "secret_step"},
)


def net():
    """It lists its weight among its inputs, as older exporters do."""
    nodes = [
        helper.make_node("MatMul", ["x", "secret_w"], ["secret_h"]),
        helper.make_node("Sign", ["secret_h"], ["y"]),
        helper.make_node("Add", ["memory", "y"], ["next"]),
    ]
    inputs = {"x": (np.float32, ["n", 2]), "memory": X, "secret_w": WEIGHT}
    return oracle.make_model(nodes, inputs, ["y", "next"], {"secret_w": WEIGHT})


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    (folder / "keys").write_text("runner-key acme run\nwriter-key acme write\nadmin-key acme admin")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["embedding"]), helper.make_node("Sign", ["embedding"], ["y"])]
    listed = oracle.make_model(nodes, {"x": X}, ["y", "embedding"], {"w": WEIGHT})
    write_model(folder / "models/listed", {1: listed}, 'output [{name: "y"}]')
    write_model(folder / "models/net", {1: net()})
    options = ["--keys", folder / "keys", "--allow-anonymous", "--state", "memory=next", "--default-scope", "shared"]
    with Daemon(folder / "models", *options) as daemon:
        daemon.admin, daemon.writer = (daemon.client({"X-API-Key": f"{role}-key"}) for role in ("admin", "writer"))
        for name, model in {"counter": COUNTER, "learner": LEARNER, "lookup": LOOKUP}.items():
            daemon.admin.upload(name, model)
        yield daemon


def new_scope(client, **settings):
    return Scope(client, client.call("POST", "/api/v1/scopes", {"durable": False, **settings})["id"])


@pytest.fixture(params=["anonymous", "run"])
def scope(request, daemon):
    """A new scope, held by a caller to whom models are sealed."""
    if request.param == "anonymous":
        return new_scope(daemon)
    return Scope(daemon.client({"X-API-Key": "runner-key"}), new_scope(daemon.writer).id)


def refused(reply):
    return reply.status in (401, 403) and b"7654" not in reply.body


def test_each_road_into_a_model_needs_the_role_write(daemon, scope):
    loss = {"kind": "squared_error", "output": "y", "labels": [[0, 0]]}
    roads = [
        ("POST", f"{NET}/run", {"fetches": ["secret_w"]}),
        ("POST", f"{NET}/run", {"feeds": FEEDS, "fetches": ["y", "secret_h"]}),
        ("POST", f"{NET}/versions/1/run", {"feeds": {"secret_h": [[1, 2]]}}),
        ("POST", f"{NET}/run", {"feeds": {**FEEDS, "secret_w": [[1, 0], [0, 1]]}}),
        ("POST", f"{NET}/run", {"feeds": FEEDS, "targets": ["secret_h"]}),
        ("POST", f"{NET}/run", {"feeds": FEEDS, "profile": True}),
        ("POST", f"{NET}/gradients", {"feeds": FEEDS, "of": "secret_h", "wrt": ["x"]}),
        ("POST", f"{NET}/partial-runs", {}),
        ("POST", f"{NET}/train", {"feeds": FEEDS, "loss": "secret_h", "fetches": ["secret_w"]}),
        ("GET", f"{NET}/graph", None),
        ("GET", f"{NET}/export", None),
        ("POST", "/api/v1/models/listed/run", {"feeds": FEEDS, "fetches": ["embedding"]}),
        ("POST", "/api/v1/models/learner/run", {"feeds": {"x": 0}, "fetches": ["learn"]}),
        ("POST", "/api/v1/models/learner/run", {"feeds": {"x": 0}, "fetches": ["tune"]}),
    ]
    own = {"X-Scope": new_scope(daemon.writer).id}
    for road in roads:
        assert refused(scope.client.request(*road, {"X-Scope": scope.id})), road
        daemon.writer.request(*road, own).ok()
    assert refused(scope.client.request("POST", f"{NET}/train", {"feeds": FEEDS, "loss": loss}, {"X-Scope": scope.id}))
    partial = "/api/v1/partial-runs/" + daemon.writer.call("POST", f"{NET}/partial-runs")["id"]
    for call in ("feed", "step", "compute", "take", "reset"):
        assert refused(scope.client.request("POST", f"{partial}/{call}", {"fetches": ["secret_w"]})), call


def test_no_protocol_takes_a_weight_as_an_input_or_gives_an_unlisted_output(scope):
    client = scope.client
    assert client.request("POST", "/v2/models/net/infer", *encode_v2({"x": X, "secret_w": WEIGHT})).status == 400
    assert client.request("POST", "/v1/models/net:predict", {"instances": [{"x": [1, 0], "secret_w": 1}]}).status == 400
    assert list(client.run("listed", FEEDS)) == list(client.infer("listed", {"x": X})) == ["y"]
    assert client.call("POST", "/v1/models/listed:predict", {"inputs": FEEDS}) == {"outputs": [[1, 1]]}


def test_a_stray_read_of_a_weight_is_no_output_of_a_graphdef(daemon, scope):
    nodes = [
        graphdef.placeholder("x", np.float32, [1, 2]),
        graphdef.constant("w", WEIGHT, np.float32),
        graphdef.node("stray", "Identity", "w", T=np.float32),
        graphdef.node("y", "Neg", "x", T=np.float32),
    ]
    daemon.admin.upload("bare", b"".join(graphdef.field(1, item) for item in nodes))
    assert set(daemon.writer.run("bare", FEEDS)) == {"stray", "y"}
    assert list(scope.client.run("bare", {"x:0": FEEDS["x"]})) == list(scope.client.infer("bare", {"x": X})) == ["y"]
    assert refused(scope.client.request("POST", "/api/v1/models/bare/run", {"fetches": ["stray"]}))


def test_descriptions_and_errors_name_nothing_inside(daemon, scope):
    described = scope.client.call("GET", NET)
    assert (described["sealed"], [variable["name"] for variable in described["variables"]]) == (True, ["memory"])
    for path in (NET, "/v2/models/net", "/v2/models/net/config", "/v1/models/net/metadata"):
        assert b"secret" not in scope.client.request("GET", path).ok().body
    for ask in (
        lambda name: scope.client.request("POST", f"{NET}/run", {"fetches": [name]}),
        lambda name: scope.request("GET", f"/variables/net/{name}"),
        lambda name: scope.request("PUT", f"/variables/net/{name}", "1"),
    ):
        assert ask("secret_w").body.replace(b"secret_w", b"secret_v") == ask("secret_v").body

    with pytest.raises(ServerError, match=r"400 .*secret_step.*7654"):
        daemon.writer.run("lookup", {"at": 1})
    for path, body in [
        ("/api/v1/models/lookup/run", {"feeds": {"at": 1}}),
        ("/v2/models/lookup/infer", {"inputs": [{"name": "at", "shape": [], "data": [1]}]}),
        ("/v1/models/lookup:predict", {"inputs": 1}),
    ]:
        reply = scope.client.request("POST", path, body, {"X-Request-Id": "traced"})
        assert reply.status == 400 and b"7654" not in reply.body and b"secret" not in reply.body
    assert any("request_id=traced" in line and "7654" in line for line in daemon.log.splitlines())
    with pytest.raises(ServerError, match=r"400 input 'x': expected float32 \[-1, 2\], got float32 \[1, 3\]"):
        scope.run("net", {"x": [[1, 2, 3]]})
    with pytest.raises(ServerError, match=r"400 .*lacks the input 'x'"):
        scope.run("net")


def test_streams_work_and_their_state_can_be_read(scope):
    client = scope.client
    assert scope.run("net", FEEDS)["y"].tolist() == client.infer("net", {"x": X}, scope=scope.id)["y"].tolist()
    client.call("POST", "/v1/models/net:predict", {"instances": FEEDS["x"]}, {"X-Scope": scope.id})
    assert client.infer("net", {"x": X}, sequence_id=1, sequence_start=True)["y"].tolist() == [[1, 1]]
    assert (scope.add(5), scope.get("counter/count"), scope.get("net/memory").tolist()) == (5, 5, [[3, 3]])
    assert set(load(scope.request("GET", "/export").ok().body)) == {"counter/count", "counter/mirror", "net/memory"}
    assert (scope.run("learner", {"x": 2})["total"], scope.get("learner/sum")) == (2, 2)
    for name in ("net/secret_w", "learner/secret", "learner/tuned", "lookup/table"):
        assert refused(scope.request("GET", f"/variables/{name}")), name


def test_a_run_key_uses_tuned_weights_and_cannot_read_them(daemon):
    tuned = new_scope(daemon.writer)
    tuned.put("net/secret_w", -WEIGHT)
    tuned.put("net/secret_w:adam_m", WEIGHT)
    runner = daemon.client({"X-API-Key": "runner-key"})
    for scope in (Scope(runner, tuned.id), Scope(runner, new_scope(daemon.writer, parent=tuned.id).id)):
        assert scope.run("net", FEEDS)["y"].tolist() == [[-1, -1]]
        assert refused(scope.request("GET", "/variables/net/secret_w"))
    for path in ("/variables/net/secret_w:adam_m", "/export", "/export?model=net"):
        assert refused(Scope(runner, tuned.id).request("GET", path)), path

    daemon.admin.upload("retired", LOOKUP)
    tuned.put("retired/table", [0, 7654])
    daemon.admin.call("DELETE", "/api/v1/models/retired")
    assert refused(Scope(runner, tuned.id).request("GET", "/variables/retired/table"))
    assert tuned.get("retired/table").tolist() == [0, 7654]


def test_a_reply_to_a_write_key_is_not_replayed_to_a_run_key(daemon):
    scope = new_scope(daemon.writer)
    assert scope.add(1, "once") == scope.add(1, "once") == 1
    assert Scope(daemon.client({"X-API-Key": "runner-key"}), scope.id).try_add(1, "once").status == 422


def test_an_anonymous_caller_sets_its_state_and_never_a_weight(daemon):
    scope, identity = new_scope(daemon), np.eye(2, dtype=np.float32)
    scope.put("net/memory", [[8, 9]])
    scope.put("note", identity)
    copy = Scope(daemon, scope.post("fork")["id"])
    scope.post("initialize", model="net")
    assert (scope.describe()["variables"], scope.get("net/memory").tolist()) == (["net/memory", "note"], [[0, 0]])
    scope.request("POST", "/import", copy.request("GET", "/export").ok().body).ok()
    assert scope.get("net/memory").tolist() == [[8, 9]]

    files = [save({"net/secret_w": identity})]
    for pin in (daemon.call("GET", NET)["hash"], "1" * 32):
        files.append(save({"net/secret_w": identity}, {"tensord.model.net": pin}))
    assert all(refused(scope.request("POST", "/import", file)) for file in files)
    assert refused(scope.request("PUT", "/variables/net/secret_w", json.dumps(identity.tolist())))
    assert refused(scope.request("POST", "/rename", {"from": "note", "to": "net/secret_w"}))

    scope.put("later/table", [0, 0])
    daemon.admin.upload("later", LOOKUP)
    assert scope.request("POST", "/rebase", {"model": "later"}).status == 409
    with pytest.raises(ServerError, match=r"^409"):
        scope.run("later", {"at": 1})


def test_anonymous_callers_cannot_make_calls_on_the_scope_that_they_share(daemon):
    assert daemon.run("counter", {"step": 1})["up"] == 1
    shared = Scope(daemon, "shared")
    calls = [("DELETE",), ("PUT", "/variables/counter/count", "9"), ("POST", "/fork"), ("GET", "/export")]
    assert all(refused(shared.request(*call)) for call in calls)
    assert daemon.run("counter", {"step": 1})["up"] == 2
