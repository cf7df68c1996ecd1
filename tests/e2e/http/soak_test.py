"""Mixed traffic, reloads and dropped connections beside many idle ones: no wrong answer, and flat memory.

TENSORD_SOAK_SECONDS shortens the full run, as for a build with -DTD_SANITIZE=thread. That also needs
TSAN_OPTIONS=suppressions=tests/tsan.supp.
"""

import collections
import concurrent.futures
import contextlib
import itertools
import os
import random
import resource
import shutil
import time

import numpy as np
import pytest

from tests.support.client import decode_v2, encode_v2
from tests.support.daemon import wait_until
from tests.support.scopes import COUNTER, Scope, metric
from tests.support.serving import FOR_EVER, SPIN, Wire, adder, request_bytes, spin_request, write_model

LIVE = request_bytes("GET", "/v2/health/live")


class Visitor:
    """Each action checks its own answer."""

    def __init__(self, daemon, number):
        self.port, self.client, self.random = daemon.port, daemon.client(), random.Random(number)
        self.scope = Scope(self.client, f"visitor{number}").create(durable=number % 2 == 0)
        self.count = 0

    def _rows(self, most):
        return np.full((self.random.randint(1, most), 2), self.random.randrange(1000), np.float32)

    def _check(self, reply, x):
        version = int(reply.ok().body.split(b'"model_version":"')[1].split(b'"')[0])
        np.testing.assert_array_equal(decode_v2(reply)["y"], x + version)

    def infer(self):
        x = self._rows(self.random.choice([1, 1, 30, 8000]))
        self._check(
            self.client.request("POST", "/v2/models/m/infer", *encode_v2({"x": x}, self.random.random() < 0.5)), x
        )

    def pipeline(self):
        feeds = [self._rows(3) for _ in range(8)]
        requests = (request_bytes("POST", "/v2/models/m/infer", encode_v2({"x": x}, False)[0]) for x in feeds)
        with Wire(self.port, b"".join(requests)) as wire:
            for x in feeds:
                self._check(wire.reply(), x)

    def count_up(self):
        self.count += 1
        assert self.scope.add() == self.count

    def stream(self):
        for step in range(1, 4):
            flags = {"sequence_id": self.scope.id, "sequence_start": step == 1, "sequence_end": step == 3}
            assert self.client.infer("counter", {"step": np.int64(2)}, **flags)["up"] == 2 * step

    def leave(self):
        request = spin_request(
            self.random.choice([1, 500, 500, FOR_EVER]), self.random.choice([1, 20_000]), timeout=3000
        )
        Wire(self.port, request[: self.random.choice([None, self.random.randrange(len(request))])]).close()

    def err(self):
        assert self.client.request("POST", "/v2/models/m/infer", '{"inputs": [{"name": "x", "data": [1,').status == 400
        assert self.client.request("GET", "/metrics").status == 200

    def visit(self, until):
        actions, done = [self.infer, self.pipeline, self.count_up, self.stream, self.leave, self.err], []
        for action in itertools.chain(actions, iter(lambda: self.random.choice(actions), None)):
            action()
            done.append(action.__name__)
            if len(done) >= len(actions) and time.monotonic() > until:
                break
            time.sleep(0.01)
        assert self.scope.count() == self.count
        return collections.Counter(done)


FULL = pytest.param(float(os.environ.get("TENSORD_SOAK_SECONDS", 600)), 5000, marks=pytest.mark.full)


@pytest.mark.parametrize(("seconds", "idle_count"), [(0.5, 50), FULL])
def test_soak(serve, tmp_path, seconds, idle_count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    folder = write_model(tmp_path / "m", {1: adder(1)})
    daemon = serve(tmp_path, "--poll", "50ms", "--threads", "2", "--idle-timeout", "1h")
    daemon.upload("spin", SPIN)
    daemon.upload("counter", COUNTER)
    with contextlib.ExitStack() as stack, concurrent.futures.ThreadPoolExecutor(6) as pool:
        idle = [stack.enter_context(Wire(daemon.port)) for _ in range(idle_count)]
        until, sizes, version = time.monotonic() + seconds, [], 1
        visits = [pool.submit(Visitor(daemon, number).visit, until) for number in range(6)]
        while not all(visit.done() for visit in visits):
            write_model(folder, {(version := version + 1): adder(version)})
            wait_until(
                lambda now=version: daemon.request("GET", f"/v2/models/m/versions/{now}").status == 200, "a reload"
            )
            shutil.rmtree(folder / str(version - 1))
            sizes.append(daemon.resident_bytes())
            time.sleep(0.1)
        actions = sum((visit.result() for visit in visits), collections.Counter())
        for wire in idle:
            wire.send(LIVE)
            assert wire.reply().status == 200
    wait_until(
        lambda: metric(daemon, "tensord_requests_in_flight") + metric(daemon, "tensord_buffered_bytes") == 0, "rest"
    )
    assert "level=error" not in daemon.log
    if seconds >= 300:
        quarters = [float(np.median(quarter)) / 1e6 for quarter in np.array_split(sizes, 4)]
        print(f"{dict(actions)}, {version} reloads; resident MB by quarter: {quarters}")
        assert quarters[3] < quarters[1] * 1.05 + 1
