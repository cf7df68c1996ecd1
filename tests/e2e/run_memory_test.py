"""A run's memory is bounded alone, and together with the other runs."""

import concurrent.futures

import pytest

from tests.support.client import ServerError
from tests.support.daemon import wait_until
from tests.support.graphs import graph, node

# Holds `size` floats for `trips` trips of a loop.
HOARD = {
    "nodes": [
        {"name": "size", "op": "Input", "dtype": "int64", "shape": [1]},
        {"name": "trips", "op": "Input", "dtype": "int64", "shape": []},
        {"name": "hoard", "op": "Expand", "inputs": [1.0, "size"]},
        {
            "name": "wait",
            "op": "While",
            "inputs": [0],
            "cond": {
                "inputs": ["i"],
                "nodes": [{"name": "more", "op": "Less", "inputs": ["i", "trips"]}],
                "outputs": ["more"],
            },
            "body": {"inputs": ["i"], "nodes": [{"name": "j", "op": "Add", "inputs": ["i", 1]}], "outputs": ["j"]},
            "after": ["hoard"],
        },
        {"name": "y", "op": "Gather", "inputs": ["hoard", "wait"]},
    ],
    "outputs": ["y"],
}
MILLION = 1_000_000


def test_a_run_is_refused_past_its_own_limit_or_while_others_hold_the_rest(serve, tmp_path):
    daemon = serve(tmp_path, "--threads", "2", "--run-memory", "32M", "--all-runs-memory", "32M")
    daemon.upload("hoard", HOARD)
    with pytest.raises(ServerError, match=r"413 .*'hoard'.*memory limit"):
        daemon.run("hoard", {"size": [10 * MILLION], "trips": 0})

    def status():
        return daemon.request("POST", "/api/v1/models/hoard/run", {"feeds": {"size": [5 * MILLION], "trips": 0}}).status

    def hold():
        """Ends only by its timeout, unless the other run got there first."""
        feeds = {"size": [5 * MILLION], "trips": 1 << 60}
        return daemon.client().request("POST", "/api/v1/models/hoard/run", {"feeds": feeds, "timeout": 200_000}).status

    def one_is_refused():
        with concurrent.futures.ThreadPoolExecutor() as pool:
            return 429 in [future.result() for future in (pool.submit(hold), pool.submit(hold))]

    wait_until(one_is_refused, "a run to be refused")
    assert status() == 200


def test_results_count_though_they_are_reshaped(serve, tmp_path):
    daemon = serve(tmp_path, "--run-memory", "1M")
    nodes = [node("x", "Input", shape=[None, 1]), node("row", "Transpose", "x")]
    for op in ("Add", "Sub", "Mul"):
        nodes += [node(f"{op}_table", op, "x", "row"), node(op, "Reshape", f"{op}_table", [-1])]
    daemon.upload("tables", graph(*nodes))
    assert len(daemon.run("tables", {"x": [[1]] * 320}, ["Add", "Sub"])["Sub"]) == 320 * 320
    with pytest.raises(ServerError, match=r"413 .*memory limit"):
        daemon.run("tables", {"x": [[1]] * 320}, ["Add", "Sub", "Mul"])
