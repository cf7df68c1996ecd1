"""How tensord behaves under pressure: beside a neighbour that saturates it, and at ten times the usual load."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tests.bench.load import Load, http_request, run_load
from tests.bench.report import figure
from tests.bench.scenario import CORES, Row, Settings, pinned_to, scenario
from tests.support import zoo
from tests.support.client import encode_v2
from tests.support.daemon import Daemon

ON_FIRST_CORE, ON_LAST_CORE = pinned_to(CORES[:1]), pinned_to(CORES[-1:])


def load(daemon: Daemon, model: str, connections: int, seconds: float, **sizes: int) -> Load:
    request = http_request(f"/v2/models/{model}/infer", *encode_v2(zoo.feeds(model, **sizes), binary=True))
    return run_load(daemon.port, daemon.process.pid, [request], connections, seconds, ON_LAST_CORE)


@scenario("pressure/neighbour")
def neighbour(settings: Settings) -> Iterator[Row]:
    small = {"mlp-small": "MLP 32-64-2", "mlp-large": "MLP 256-1024-1024-10"}
    with Daemon(*map(zoo.path, [*small, "resnet50"]), prefix=ON_FIRST_CORE) as daemon, ThreadPoolExecutor() as pool:
        for model, label in small.items():
            alone = load(daemon, model, 1, settings.seconds)
            large = pool.submit(load, daemon, "resnet50", 16, settings.seconds)
            beside = load(daemon, model, 1, settings.seconds)
            cells: dict[str, str | float] = {
                "Alone: p50, p99, ms": f"{figure(alone.p50_ms)}, {figure(alone.p99_ms)}",
                "Beside it": f"{figure(beside.p50_ms)}, {figure(beside.p99_ms)}",
                "ResNet-50's p50, ms": large.result().p50_ms,
            }
            yield Row("One client of a small model, while 16 of ResNet-50 share its core", label, cells)


@scenario("pressure/tenfold")
def tenfold(settings: Settings) -> Iterator[Row]:
    cases: list[tuple[str, str, dict[str, int], str]] = [
        ("MLP 32-64-2, 64 to 640 connections", "mlp-small", {"connections": 64}, "connections"),
        ("MLP 256-1024-1024-10, 64 to 640 connections", "mlp-large", {"connections": 64}, "connections"),
        ("MLP 256-1024-1024-10, 100 to 1,000 rows", "mlp-large", {"connections": 2, "batch": 100}, "batch"),
        ("MobileNetV2, 1 to 10 images", "mobilenetv2", {"connections": 2, "batch": 1}, "batch"),
        ("MiniLM-L6, 50 to 500 tokens", "minilm", {"connections": 1, "tokens": 50}, "tokens"),
    ]
    for label, model, sizes, grown in cases:
        with Daemon(zoo.path(model), prefix=ON_FIRST_CORE) as daemon:
            usual, large = (
                load(daemon, model, seconds=settings.seconds, **sizes | {grown: sizes[grown] * factor})
                for factor in (1, 10)
            )
        cells: dict[str, str | float] = {
            "CPU, ms/request": f"{figure(usual.cpu_ms)} to {figure(large.cpu_ms)}",
            "Growth": f"{large.cpu_ms / usual.cpu_ms:.1f}x",
            "Memory, MB": f"{figure(usual.megabytes)} to {figure(large.megabytes)}",
        }
        yield Row("At ten times the load", label, cells)
