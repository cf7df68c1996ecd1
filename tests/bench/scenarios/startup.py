"""The time from starting a server to its being ready, and its memory once it has answered, beside the baseline peer."""

import time
from collections.abc import Callable, Iterator

from tests.bench.load import resident_megabytes
from tests.bench.peer import Peer
from tests.bench.scenario import CORES, Row, Settings, pinned_to, scenario
from tests.support import zoo
from tests.support.daemon import Daemon

# A label, and the goals for time and memory.
MODELS = {"mlp-small": ("MLP 32-64-2", 10, 4), "minilm": ("MiniLM-L6", None, None), "resnet50": ("ResNet-50", None, 2)}


def _start(server: Callable[..., Daemon | Peer], model: str) -> tuple[float, float]:
    """Milliseconds and megabytes."""
    path, started = zoo.path(model), time.perf_counter()
    with server(path, prefix=pinned_to(CORES[:1])) as running:
        milliseconds = (time.perf_counter() - started) * 1e3
        for _ in range(3):
            running.infer(model, zoo.feeds(model))
        return milliseconds, resident_megabytes(running.process.pid)


@scenario("startup/time-and-memory")
def measure(settings: Settings) -> Iterator[Row]:
    for model, (label, *goals) in MODELS.items():
        rounds = [(_start(Daemon, model), _start(Peer, model)) for _ in range(settings.rounds + 1)]
        for index, (table, unit) in enumerate([("Time to ready", "ms"), ("Memory", "MB")]):
            ours, theirs = (min(result[index] for result in results) for results in zip(*rounds, strict=True))
            yield Row(table, label, {f"tensord, {unit}": ours, f"Peer, {unit}": theirs}, theirs / ours, goals[index])
