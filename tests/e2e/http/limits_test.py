"""Overload, slow clients, deadlines, and clients that leave."""

import contextlib
import select

import pytest

from tests.support.client import ServerError
from tests.support.daemon import wait_until
from tests.support.graphs import graph, node
from tests.support.scopes import Scope, metric
from tests.support.serving import FOR_EVER, SPIN, Wire, request_bytes, spin_request

LIVE = request_bytes("GET", "/v2/health/live")
LARGE = 50_000  # numbers, which make a body that no loop decodes
HUGE = 1_500_000  # and these one that waits for a worker


def wait_for(daemon, name, value):
    wait_until(lambda: metric(daemon, f"tensord_{name}") == value, f"{name} to be {value}")


@contextlib.contextmanager
def blocked(daemon):
    """Holds the daemon's one worker."""
    with Wire(daemon.port, spin_request(FOR_EVER)):
        wait_for(daemon, "requests_in_flight", 1)
        wait_for(daemon, "queue_length", 0)
        yield
    wait_for(daemon, "requests_in_flight", 0)


def assert_told_to_retry(reply, status, words):
    assert (reply.status, reply.headers["Retry-After"]) == (status, "1")
    assert words in reply.json()["error"]


def test_a_timeout_fires_while_the_request_is_still_waiting(start):
    daemon = start("--threads", "1")
    with blocked(daemon):
        for size in (1, LARGE):
            with Wire(daemon.port, spin_request(1, size, timeout=30_000)) as wire:
                assert wire.reply().status == 504
    assert daemon.call("GET", "/v2/models/spin/stats")["model_stats"][0]["execution_count"] == 0


def test_every_run_has_a_deadline(start):
    with pytest.raises(ServerError, match=r"^504 .*deadline"):
        start("--timeout", "50ms").run("spin", {"trips": FOR_EVER, "x": []}, timeout=FOR_EVER)


def test_work_stops_when_its_client_leaves_and_changes_nothing(start):
    daemon = start("--threads", "1")
    variable = node("total", "Variable", dtype="int64", initializer=0)
    tick = node("tick", "AssignAdd", "total", 1)
    daemon.upload("spin", {"nodes": [*SPIN["nodes"], variable, tick], "outputs": ["count", "tick"]})
    scope = Scope(daemon, "s").create()
    with contextlib.ExitStack() as stack:
        for count, size in enumerate((1, 1, LARGE, HUGE), 1):
            stack.enter_context(
                Wire(daemon.port, spin_request(FOR_EVER, size).replace(b"\r\n", b"\r\nX-Scope: s\r\n", 1))
            )
            wait_for(daemon, "requests_in_flight", count)
    wait_for(daemon, "requests_in_flight", 0)
    assert scope.run("spin", {"trips": 1})["tick"] == 1
    wait_for(daemon, "buffered_bytes", 0)


def test_a_full_queue_refuses_at_once_and_health_still_answers(start):
    daemon = start("--threads", "1", "--max-queue", "2")
    with blocked(daemon):
        waiting = [Wire(daemon.port, spin_request(3)) for _ in range(2)]
        wait_for(daemon, "queue_length", 2)
        for size in (1, LARGE):
            with Wire(daemon.port, spin_request(3, size)) as wire:
                assert_told_to_retry(wire.reply(), 429, "waiting")
        assert daemon.request("GET", "/v2/health/ready").status == 200
    for wire in waiting:
        with wire:
            assert wire.reply().status == 200


def test_connections_past_the_limit_are_told_so(start):
    daemon = start("--max-connections", "3")
    wait_for(daemon, "connections", 1)
    with Wire(daemon.port), Wire(daemon.port), Wire(daemon.port, LIVE) as extra:
        assert_told_to_retry(extra.reply(), 503, "--max-connections")
    wait_for(daemon, "connections", 1)
    assert daemon.client().request("GET", "/v2/health/live").status == 200


def test_bodies_in_flight_are_bounded_together_by_what_has_come(start):
    daemon, request = start("--max-buffered", "200K"), spin_request(1, LARGE)
    with Wire(daemon.port, request[:200]), Wire(daemon.port, request[:-1]) as first:
        wait_until(lambda: metric(daemon, "tensord_buffered_bytes") > 150_000, "the first body")
        with Wire(daemon.port, request) as second:
            assert_told_to_retry(second.reply(), 503, "--max-buffered")
        first.send(request[-1:])
        assert first.reply().status == 200
    with Wire(daemon.port, spin_request(1, 2 * LARGE)) as hopeless:
        assert hopeless.reply().status == 413
    wait_for(daemon, "buffered_bytes", 0)


def test_slow_and_idle_clients_are_let_go(serve):
    daemon = serve("--client-timeout", "200ms", "--idle-timeout", "200ms")
    request = spin_request(1)
    with Wire(daemon.port, request[:20]) as head, Wire(daemon.port, request[:-1]) as body, Wire(daemon.port) as idle:
        for wire, part in ((head, "head"), (body, "body")):
            reply = wire.reply()
            assert reply.status == 408 and f"{part} came too slowly" in reply.json()["error"]
        assert idle.has_ended()


def ask_for_much(daemon):
    """A connection with twenty requests for 18 MB each."""
    fill = [node("size", "Input", dtype="int64", shape=[1]), node("y", "Expand", 0.123456, "size")]
    daemon.upload("fill", {"nodes": fill, "outputs": ["y"]})
    return Wire(daemon.port, request_bytes("POST", "/api/v1/models/fill/run", {"feeds": {"size": [2_000_000]}}) * 20)


def test_unread_replies_hold_off_new_work(start):
    daemon = start("--max-buffered", "1M")
    with ask_for_much(daemon):
        wait_until(lambda: metric(daemon, "tensord_buffered_bytes"), "a reply")
        with Wire(daemon.port, spin_request(1)) as other:
            assert_told_to_retry(other.reply(), 503, "--max-buffered")
    wait_for(daemon, "buffered_bytes", 0)


def test_a_client_that_never_reads_is_let_go(start):
    daemon = start("--client-timeout", "1s")

    def runs():
        return daemon.call("GET", "/v2/models/fill/stats")["model_stats"][0]["execution_count"]

    with ask_for_much(daemon):
        wait_until(runs, "a run")
        wait_for(daemon, "connections", 1)
    assert (runs(), metric(daemon, "tensord_buffered_bytes")) == (1, 0)


def test_idle_connections_make_way_when_there_is_no_room(serve):
    daemon = serve("--max-connections", "2", "--client-timeout", "200ms", "--idle-timeout", "1h")
    daemon.close()
    with Wire(daemon.port) as first, Wire(daemon.port) as second, Wire(daemon.port) as third:
        ended, _, _ = select.select([wire.socket for wire in (first, second, third)], [], [], 60)
        assert ended[0].recv(1) == b""


def test_repeating_a_name_does_not_multiply_the_reply_or_the_feeds(server):
    path, feeds = "/api/v1/models/add/run", '"feeds": {"x": [[1, 2]]}'
    once = server.request("POST", path, f"{{{feeds}}}").ok().body
    for repeated in ('"fetches": ["y"' + ', "y"' * 99 + "]", '"fetches": ["y"], "fetches": ["y"]', '"signature": null'):
        assert server.request("POST", path, f"{{{feeds}, {repeated}}}").body == once
    unfinished = '{"feeds": {' + '"x": 1, ' * 99
    assert "'x' is given twice" in server.request("POST", path, unfinished).json()["error"]


def test_a_context_that_is_copied_into_each_example_counts_as_body(start):
    daemon = start("--max-body", "64K")
    daemon.upload("echo", graph(node("inputs", "Input", dtype="string", shape=["n"]), outputs={"outputs": "inputs"}))
    with pytest.raises(ServerError, match=r"^413 .*--max-body"):
        daemon.call("POST", "/v1/models/echo:regress", {"context": {"text": "a" * 1000}, "examples": [{}] * 100})
