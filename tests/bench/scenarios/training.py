"""One Adam step of a perceptron under cross-entropy, beside eager PyTorch with fused Adam, each on one thread.

"Engine alone" is a call of many steps, divided by their number. Served, one client asks for one step a call.
"""

import itertools
import json
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper

from tests.bench.load import http_request, run_load
from tests.bench.scenario import CORES, Row, Settings, pinned_to, scenario
from tests.support.client import HEADER_LENGTH
from tests.support.daemon import Daemon
from tests.support.scopes import Scope
from tests.support.training import labelled, new_scope
from tests.support.zoo.perceptrons import perceptron

PATH = "/api/v1/models/mlp/train"
Batch = tuple[np.ndarray, np.ndarray]


def request(batch: Batch, scope: str, steps: int = 1) -> tuple[bytes, dict[str, str]]:
    x, labels = batch
    feed = {"shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    head = json.dumps({"feeds": {"x": feed}, "loss": labelled("cross_entropy", labels), "steps": steps}).encode()
    return head + x.tobytes(), {HEADER_LENGTH: str(len(head)), "X-Scope": scope}


def tensord_steps(daemon: Daemon, batch: Batch, steps: int) -> tuple[float, list[float]]:
    """The milliseconds of a step, and the losses."""
    scope = new_scope(daemon, durable=False)
    body, headers = request(batch, scope, steps)
    start = time.perf_counter()
    reply = daemon.request("POST", PATH, body, headers)
    seconds = time.perf_counter() - start
    Scope(daemon, scope).delete()
    return seconds / steps * 1e3, reply.ok().json()["losses"]


def pytorch_steps(model: Any, batch: Batch, steps: int) -> tuple[float, list[float]]:
    import torch

    torch.set_num_threads(1)
    weights = [torch.tensor(numpy_helper.to_array(each), requires_grad=True) for each in model.graph.initializer]
    optimizer, losses = torch.optim.Adam(weights, fused=True), []
    x, labels = map(torch.from_numpy, batch)
    start = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        y = torch.nn.functional.linear(x, *weights[:2])
        for layer in range(2, len(weights), 2):
            y = torch.nn.functional.linear(y.relu(), *weights[layer : layer + 2])
        losses.append(torch.nn.functional.cross_entropy(y, labels))
        losses[-1].backward()
        optimizer.step()
    return (time.perf_counter() - start) / steps * 1e3, [loss.item() for loss in losses]


def served(daemon: Daemon, batches: list[Batch], durable: bool, settings: Settings) -> float:
    scope = new_scope(daemon, durable=durable)
    requests = [http_request(PATH, *request(batch, scope)) for batch in batches]
    return run_load(daemon.port, daemon.process.pid, requests, 1, settings.seconds, pinned_to(CORES[-1:])).p50_ms


def add(widths: tuple[int, ...], rows: int, steps: int, goal: float) -> None:
    name = "-".join(map(str, widths))

    @scenario(f"training/{name}")
    def measure(settings: Settings) -> Iterator[Row]:
        random, model = np.random.default_rng(0), perceptron(*widths)
        batches = [
            (random.standard_normal((rows, widths[0]), np.float32), random.integers(0, widths[-1], rows))
            for _ in range(64)
        ]
        with (
            tempfile.TemporaryDirectory() as empty,
            Daemon(empty, "--threads", 1, prefix=pinned_to(CORES[:1])) as daemon,
        ):
            daemon.upload("mlp", model)
            ours, theirs = [], []
            os.sched_setaffinity(0, CORES[:1])
            try:
                for batch in itertools.islice(batches, 1 + 3 * settings.rounds):
                    ours.append(tensord_steps(daemon, batch, steps))
                    theirs.append(pytorch_steps(model, batch, steps))
                    np.testing.assert_allclose(ours[-1][1], theirs[-1][1], rtol=1e-2, atol=1e-4)
            finally:
                os.sched_setaffinity(0, CORES)
            engine, peer = min(ours)[0], min(theirs)[0]
            cells: dict[str, str | float] = {
                "PyTorch, ms": peer,
                "Engine alone, ms": engine,
                "Served in memory, ms": served(daemon, batches, False, settings),
                "Served durably, ms": served(daemon, batches, True, settings),
            }
        yield Row("A training step, 1 thread", f"{name}, batch {rows}", cells, peer / engine, goal)


add((32, 64, 2), rows=8, steps=200, goal=10)
add((784, 256, 10), rows=32, steps=50, goal=2)
add((256, 1024, 1024, 10), rows=32, steps=50, goal=2)
# No kernel was tuned on these.
add((1000, 600, 600, 5), rows=24, steps=50, goal=2)
add((512, 768, 768, 20), rows=128, steps=50, goal=2)
