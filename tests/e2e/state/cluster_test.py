"""Replicas on one PostgreSQL, some behind HAProxy."""

import contextlib
import http.client
import itertools
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.client import Client, ServerError
from tests.support.daemon import StartError, free_port, tensord, wait_until
from tests.support.paths import ROOT
from tests.support.scopes import COUNTER, Scope, metric

pytestmark = pytest.mark.full
HAPROXY = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")


def constant(value):
    return {"nodes": [{"name": "y", "op": "Variable", "initializer": value}], "outputs": ["y"]}


@pytest.fixture
def address(database_server):
    return database_server.new_store()


@pytest.fixture
def replicas(serve, address):
    daemons = [serve(ROOT / "examples/iris.onnx", "--store", address) for _ in range(3)]
    daemons[0].upload("counter", COUNTER)
    return daemons


@pytest.fixture
def proxy(replicas):
    """The port of HAProxy, with the configuration that is shipped."""
    if not HAPROXY:
        pytest.skip("HAProxy is not installed")
    port = free_port()
    places = {f"TENSORD_{number}": f"127.0.0.1:{daemon.port}" for number, daemon in enumerate(replicas, 1)}
    command = [HAPROXY, "-q", "-db", "-f", ROOT / "deploy/haproxy.cfg"]
    with subprocess.Popen(command, env={**places, "TENSORD_BIND": f"127.0.0.1:{port}"}) as process:
        try:
            wait_until(lambda: process.poll() is not None or attempt(lambda: Client(port).request("GET", "/v2")), "it")
            assert process.poll() is None
            yield port
        finally:
            process.kill()


def attempt(send):
    """The reply, or None where a client would try again."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        if (reply := send()).status not in (502, 503):
            return reply.ok()
    return None


class Customer:
    """Sends each try to a random replica or to the proxy, until one answers."""

    def __init__(self, ports, seed):
        self.clients, self.chance = [Client(port, timeout=60) for port in ports], random.Random(seed)
        self.totals = []

    def insist(self, scope_id, send):
        deadline = time.monotonic() + 120
        while not (reply := attempt(lambda: send(Scope(self.chance.choice(self.clients), scope_id)))):
            assert time.monotonic() < deadline, "no replica answered"
            time.sleep(0.01)
        return reply.json()

    def shop(self, closing):
        for turn in itertools.takewhile(lambda _: not closing.is_set(), itertools.count()):
            key = f"{id(self)}-{turn}"
            total = self.insist("shared", lambda scope, key=key: scope.try_add(1, key))["outputs"]["up"]["data"]
            self.totals.append(total)
            seen = self.insist("child", lambda scope: scope.request("GET", "/variables/counter/count"))
            assert seen["data"] >= total, "a child missed its parent's acknowledged write"


def test_every_update_lands_once_through_kills_and_restarts(replicas, proxy, database_server):
    Scope(replicas[0], "shared").create().child("child")
    customers = [Customer([proxy, *(daemon.port for daemon in replicas)], seed) for seed in range(6)]
    closing = threading.Event()
    with ThreadPoolExecutor(len(customers)) as pool:
        running = [pool.submit(customer.shop, closing) for customer in customers]

        def let_all_progress():
            goals = [len(customer.totals) + 10 for customer in customers]
            wait_until(
                lambda: (
                    any(future.done() for future in running)
                    or all(len(customer.totals) >= goal for customer, goal in zip(customers, goals, strict=True))
                ),
                "every client to get on",
            )

        try:
            for daemon in replicas:
                let_all_progress()
                daemon.kill()
                let_all_progress()
                daemon.start()
            for daemon in replicas:
                daemon.restart()
                let_all_progress()
            for _ in range(3):
                database_server.stop()
                database_server.start()
                let_all_progress()
        finally:
            closing.set()
        for future in running:
            future.result()
    totals = sorted(total for customer in customers for total in customer.totals)
    assert totals == list(range(1, len(totals) + 1))
    assert [Scope(daemon.client(), "child").count() for daemon in replicas] == [len(totals)] * 3


def test_the_proxy_keeps_a_scope_on_one_replica(replicas, proxy):
    for number in range(30):
        scope = Scope(Client(proxy), f"user/{number} é").create(durable=False)
        assert [scope.add(), scope.add(), scope.get("counter/count")] == [1, 2, 2]
    assert all(metric(daemon, "tensord_scopes_in_memory") > 0 for daemon in replicas)


def test_what_is_in_memory_is_an_error_elsewhere(replicas):
    here, there, _ = replicas
    parent = Scope(there, "parent").create()
    child = Scope(here, "child").create(parent="parent", durable=False)
    here.infer("counter", {"step": np.int64(1)}, sequence_id=1, sequence_start=True)
    with pytest.raises(ServerError, match=r"404 .*only on the replica that made it"):
        Scope(there, "child").add()
    with pytest.raises(ServerError, match=r"400 .*START.*another replica"):
        there.infer("counter", {"step": np.int64(1)}, sequence_id=1)
    parent.add(5)
    assert child.count() == 5
    parent.delete()
    parent.create()
    assert not child.exists()
    child.create(parent="parent", durable=False)
    parent.delete()
    wait_until(lambda: metric(here, "tensord_scopes_in_memory") == 0, "the child that nobody asks for to go")


def test_a_scope_made_again_elsewhere_starts_clean(replicas):
    first, second, third = (Scope(daemon, "s") for daemon in replicas)
    first.create().add(5)
    tag = second.request("GET").headers["ETag"]
    third.add(1)
    assert second.try_add(1, headers={"If-Match": tag}).status == 412
    third.delete()
    third.create().add(100)
    assert (first.count(), second.count()) == (100, 100)


def test_an_acknowledged_upload_is_on_every_replica(replicas):
    for turn in range(6):
        assert replicas[turn % 3].upload("m", constant(turn))["version"] == turn + 1
        assert [daemon.run("m")["y"] for daemon in replicas] == [turn] * 3
    replicas[1].call("DELETE", "/api/v1/models/m")
    assert [daemon.request("POST", "/api/v1/models/m/run", {}).status for daemon in replicas] == [404] * 3


def test_stateless_inference_goes_on_while_the_database_is_down(replicas, database_server):
    daemon = replicas[0]
    daemon.upload("m", constant(3))
    scope = Scope(daemon, "s").create()
    scope.add()
    database_server.stop()
    try:
        time.sleep(0.3)  # the replica's reading of the uploads runs out
        assert (daemon.run("m")["y"], daemon.request("GET", "/v2/models/iris/ready").status) == (3, 200)
        assert daemon.infer("counter", {"step": np.int64(2)}, sequence_id=1, sequence_start=True)["up"] == 2
        refused = scope.try_add()
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert scope.request("GET").status == 503
    finally:
        database_server.start()
    wait_until(lambda: scope.request("GET").status == 200, "the replica to reconnect")
    assert scope.add() == 2


def test_a_frozen_database_holds_nothing_up_for_ever(serve, address, database_server):
    daemon = serve("--store", address + "&application_name=frozen")
    daemon.upload("counter", COUNTER)
    scope = Scope(daemon, "s").create()
    backend = int(database_server.query(address, "SELECT pid FROM pg_stat_activity WHERE application_name = 'frozen'"))
    os.kill(backend, signal.SIGSTOP)
    try:
        time.sleep(0.3)
        assert Client(daemon.port, timeout=20).run("counter", fetches=["count"])["count"] == 0
        assert scope.add(1, "k") == 1  # on a new connection
    finally:
        os.kill(backend, signal.SIGCONT)


def test_one_command_moves_the_embedded_store(serve, address, tmp_path):
    old = serve("--data", tmp_path)
    table = {"nodes": [{"name": "t", "op": "Variable", "shape": [512, 256]}], "outputs": ["t"]}
    old.upload("counter", COUNTER)
    old.upload("table", table)
    child = Scope(old, "parent").create(ttl_seconds=1000).child("child")
    child.add(5, "k")
    values = old.infer("table", {})["t"].copy()
    values[7] = 1
    child.put("table/t", values)
    child.put("words", ["a", "b"])
    child.put("slabs", np.arange(40000))
    described = child.describe()
    assert "in use" in tensord("move-store", "--data", tmp_path, "--to", address).stderr
    old.stop()
    assert tensord("move-store", "--data", tmp_path, "--to", address).stdout == "Copied 2 scopes and 2 models.\n"
    assert "already holds" in tensord("move-store", "--data", tmp_path, "--to", address).stderr

    moved = Scope(serve("--store", address), "child")
    assert (moved.describe(), moved.add(5, "k"), moved.add(5)) == (described, 5, 10)
    np.testing.assert_array_equal(moved.get("table/t"), values)
    np.testing.assert_array_equal(moved.get("slabs"), np.arange(40000))


def test_a_database_that_cannot_be_used_stops_the_start(serve, address, database_server):
    serve("--store", address).stop()
    database_server.query(address, "UPDATE tensord_store SET format = 99")
    with pytest.raises(StartError, match="from a newer tensord"):
        serve("--store", address)
    database_server.query(address, "DROP TABLE tensord_store")
    with pytest.raises(StartError, match="no released format"):
        serve("--store", address)
    with pytest.raises(StartError, match='database "absent" does not exist') as refusal:
        serve("--store", database_server.address("absent").replace("tensord@", "tensord:hunter2@"))
    assert "hunter2" not in str(refusal.value)
