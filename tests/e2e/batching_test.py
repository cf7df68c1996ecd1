"""Requests that wait together run together, and nobody can tell but by the clock."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.client import from_native, scope_header, to_native
from tests.support.daemon import wait_until

CLIENTS = 12
# Heavy enough to be handed to a worker.
LAYER = [
    {"name": "x", "op": "Input", "shape": ["batch", 8]},
    {"name": "w1", "op": "Variable", "shape": [8, 768]},
    {"name": "w2", "op": "Variable", "shape": [768, 768]},
    {"name": "w3", "op": "Variable", "shape": [768, 4]},
    {"name": "h1", "op": "MatMul", "inputs": ["x", "w1"]},
    {"name": "a1", "op": "Tanh", "inputs": ["h1"]},
    {"name": "h2", "op": "MatMul", "inputs": ["a1", "w2"]},
    {"name": "a2", "op": "Tanh", "inputs": ["h2"]},
    {"name": "h", "op": "MatMul", "inputs": ["a2", "w3"]},
]


@pytest.fixture
def server(serve, tmp_path):
    return serve(tmp_path, "--threads", "1")


def volley(server, feeds, scopes=None):
    """Gives each request's `y`, or its error."""
    bodies = [{"feeds": {name: to_native(value) for name, value in one.items()}} for one in feeds]
    requests = [(body, scope_header(scopes and scopes[index])) for index, body in enumerate(bodies)]
    replies = [reply.json() for reply in server.volley("/api/v1/models/m/run", requests)]
    return [reply.get("error") or from_native(reply["outputs"]["y"]) for reply in replies]


def rows(count=1):
    return [{"x": x} for x in np.random.default_rng(0).standard_normal((CLIENTS, count, 8), np.float32)]


def check_volley(server, feeds, expected, scopes=None):
    for actual, wanted in zip(volley(server, feeds, scopes), expected, strict=True):
        oracle.assert_close(actual, wanted)
    return server.runs_saved("m")


def test_waiting_requests_share_a_run(server):
    server.upload("m", {"nodes": [*LAYER, {"name": "y", "op": "Softmax", "inputs": ["h"]}], "outputs": ["y"]})
    feeds = rows(2)
    alone = [server.run("m", one)["y"] for one in feeds]
    wait_until(lambda: check_volley(server, feeds, alone), "a batch")


@pytest.mark.parametrize(
    "tail",
    [
        [{"name": "y", "op": "Softmax", "inputs": ["h"], "axis": 0}],
        [
            {"name": "q", "op": "DynamicQuantizeLinear", "inputs": ["h"]},
            {"name": "y", "op": "Cast", "inputs": ["q"], "to": "float32"},
        ],
        [
            {"name": "size", "op": "Shape", "inputs": ["h"]},
            {"name": "stretched", "op": "Resize", "inputs": ["w3", None, None, "size"]},
            {"name": "y", "op": "Add", "inputs": ["h", "stretched"]},
        ],
    ],
)
def test_an_op_that_would_mix_clients_is_never_batched(server, tail):
    server.upload("m", {"nodes": LAYER + tail, "outputs": ["y"]})
    feeds = rows(2)
    alone = [server.run("m", one)["y"] for one in feeds]
    assert [check_volley(server, feeds, alone) for _ in range(3)] == [0, 0, 0]


def test_one_bad_request_fails_alone(server):
    tail = [
        {"name": "pick", "op": "Input", "dtype": "int64", "shape": ["batch"]},
        {"name": "row", "op": "Gather", "inputs": ["w3", "pick"]},
        {"name": "y", "op": "Add", "inputs": ["h", "row"]},
    ]
    server.upload("m", {"nodes": LAYER + tail, "outputs": ["y"]})
    feeds = [{**one, "pick": [index]} for index, one in enumerate(rows())]
    alone = [server.run("m", one)["y"] for one in feeds]
    wait_until(lambda: check_volley(server, feeds, alone), "a batch")
    feeds[5]["pick"] = [9999]
    answers = volley(server, feeds)
    assert "9999" in answers.pop(5)
    oracle.assert_close(np.array(answers), np.delete(alone, 5, axis=0))


def test_scopes_with_their_own_state_stack_and_those_with_their_own_weights_do_not_mix(server):
    tail = [
        {"name": "total", "op": "Variable", "shape": [None, 4], "initializer": [[0, 0, 0, 0]]},
        {"name": "y", "op": "AssignAdd", "inputs": ["total", "h"]},
    ]
    server.upload("m", {"nodes": LAYER + tail, "outputs": ["y"]})
    scopes = [server.call("POST", "/api/v1/scopes", {"durable": False})["id"] for _ in range(CLIENTS)]
    for scope, value in ((scopes[3], 0.5), (scopes[7], -0.25)):
        server.call("PUT", f"/api/v1/scopes/{scope}/variables/m/w3", to_native(np.full((768, 4), value, np.float32)))
    feeds = rows()
    step = np.array([server.run("m", one, scope=scope)["y"] for one, scope in zip(feeds, scopes, strict=True)])
    totals = step.copy()

    def add_once():
        totals[:] += step
        return check_volley(server, feeds, totals, scopes)

    wait_until(add_once, "a batch")
    add_once()
