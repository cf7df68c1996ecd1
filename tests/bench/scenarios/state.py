"""What scopes cost: durable updates a second, memory, a start on a large store, and streams with their state kept."""

import contextlib
import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from tests.bench.load import Load, http_request, run_load
from tests.bench.scenario import CORES, Row, Settings, note, scenario
from tests.bench.served import Workload, add
from tests.support import oracle, postgres, streams, zoo
from tests.support.client import Arrays, encode_v2
from tests.support.daemon import Daemon
from tests.support.scopes import COUNTER, Scope, metric

CLIENTS = 64
UPDATES = "Updates of a counter, from 64 clients"
FOOTPRINT = "What scopes cost"


def step_request(scope_id: str, fetch: bool = False) -> bytes:
    body = {"fetches": ["count"]} if fetch else {"feeds": {"step": 1}}
    return http_request("/api/v1/models/counter/run", json.dumps(body).encode(), {"X-Scope": scope_id})


def best_load(daemon: Daemon, requests: Sequence[bytes], settings: Settings) -> Load:
    loads = [run_load(daemon.port, daemon.process.pid, requests, CLIENTS, settings.seconds) for _ in range(2)]
    return max(loads, key=lambda load: load.rate)


def update_row(daemon: Daemon, label: str, ids: list[str], settings: Settings, fetch: bool = False) -> Row:
    commits, groups = (metric(daemon, f"tensord_store_{name}_total") for name in ("commits", "groups"))
    load = best_load(daemon, [step_request(scope_id, fetch) for scope_id in ids], settings)
    cells: dict[str, str | float] = {"Requests/s": load.rate, "p50, ms": load.p50_ms, "p99, ms": load.p99_ms}
    cells["tensord's CPU, ms/request"] = load.cpu_ms
    if new_groups := metric(daemon, "tensord_store_groups_total") - groups:
        cells["Updates per sync"] = (metric(daemon, "tensord_store_commits_total") - commits) / new_groups
    return Row(UPDATES, label, cells)


def durable_rows(store: str, daemon: Daemon, settings: Settings) -> Iterator[Row]:
    daemon.upload("counter", COUNTER)
    ids = [Scope(daemon, f"client{number}").create().id for number in range(CLIENTS)]
    yield update_row(daemon, f"{store}, a scope each", ids, settings)
    yield update_row(daemon, f"{store}, all in one scope", ids[:1], settings)
    yield update_row(daemon, f"{store}, reads only", ids, settings, fetch=True)


@scenario("state/sqlite")
def on_sqlite(settings: Settings) -> Iterator[Row]:
    with Daemon() as daemon:
        yield from durable_rows("SQLite", daemon, settings)
        ids = [Scope(daemon, f"memory{number}").create(durable=False).id for number in range(CLIENTS)]
        yield update_row(daemon, "Not durable, a scope each", ids, settings)


@scenario("state/postgres")
def on_postgres(settings: Settings) -> Iterator[Row]:
    if not postgres.is_installed():
        note("  PostgreSQL is not installed")
        return
    with postgres.Postgres() as server, Daemon("--store", server.new_store()) as daemon:
        yield from durable_rows(f"PostgreSQL on the same {len(CORES)} cores", daemon, settings)


def footprint(label: str, value: float, unit: str) -> Row:
    return Row(FOOTPRINT, label, {"Measured": value, "Unit": unit})


@scenario("state/empty-scopes")
def empty_scopes(settings: Settings) -> Iterator[Row]:
    for durable, kind in [(False, "in_memory"), (True, "cached")]:
        with Daemon() as daemon:
            request = http_request("/api/v1/scopes", json.dumps({"durable": durable}).encode())
            totals = []
            for seconds in (1, 3):  # the first round brings the connections' and SQLite's memory up
                run_load(daemon.port, daemon.process.pid, [request], CLIENTS, seconds)
                totals.append(np.array([daemon.resident_bytes(), metric(daemon, f"tensord_scopes_{kind}")]))
            grown, count = totals[1] - totals[0]
            yield footprint(
                f"An empty scope, {'durable' if durable else 'not durable'}", grown / count, "bytes resident"
            )


@scenario("state/resnet50-biases")
def resnet_biases(settings: Settings) -> Iterator[Row]:
    count, path, feeds = 1000, zoo.path("resnet50"), zoo.feeds("resnet50")
    graph = onnx.load(path).graph
    bias = graph.node[-1].input[2]
    with Daemon(path) as daemon:
        original = Scope(daemon, "plain").create().get(f"resnet50/{bias}")
        plain = daemon.infer("resnet50", feeds, scope="plain")[graph.output[0].name]
        before = daemon.resident_bytes()
        for number in range(count):
            Scope(daemon, str(number)).create().put(f"resnet50/{bias}", original + np.float32(number))
        for number in range(0, count, 1 if settings.rounds > 1 else 10):
            tuned = daemon.infer("resnet50", feeds, scope=str(number))[graph.output[0].name]
            oracle.assert_close(tuned, plain + np.float32(number))
        grown = daemon.resident_bytes() - before
    yield footprint(f"1,000 scopes with their own ResNet-50 bias ({original.nbytes:,} bytes), run", grown / 1e6, "MB")


def multiply_scopes(file: Path, count: int) -> None:
    """Copies the store's one scope, which is far quicker than making each through the daemon."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute(
            f"{numbers} INSERT INTO tensord_variables SELECT i, name, model, flags, dtype, shape, outer_axis, sheet,"
            " size, checksum, data, tenant FROM n CROSS JOIN tensord_variables"
        )
        database.execute(
            f"{numbers} INSERT INTO tensord_scopes SELECT i, tenant, CAST(printf('%07d', i) AS BLOB), parent, version,"
            " ttl, expires, bytes FROM n CROSS JOIN tensord_scopes"
        )


def start_milliseconds(daemon: Daemon) -> float:
    times = []
    for _ in range(5):
        daemon.stop()
        started = time.perf_counter()
        daemon.start()
        times.append((time.perf_counter() - started) * 1e3)
    return min(times)


@scenario("state/million-scopes")
def million_scopes(settings: Settings) -> Iterator[Row]:
    count = 1_000_000
    with Daemon() as daemon:
        daemon.upload("counter", COUNTER)
        Scope(daemon, "first").create().add(1)
        yield footprint("Start, with one stored scope", start_milliseconds(daemon), "ms")
        daemon.stop()
        file = daemon.folder / "tensord/state.db"
        multiply_scopes(file, count)
        yield footprint("Start, with a million", start_milliseconds(daemon), "ms")
        yield footprint("Each of them on disk, with two variables", file.stat().st_size / count, "bytes")
        requests = [step_request(f"{number + 1:07}", True) for number in np.random.default_rng(0).permutation(count)]
        load = run_load(daemon.port, daemon.process.pid, requests, CLIENTS, 25)
        yield footprint("Runs on them in random order, each loading its scope", load.rate, "requests/s")
        loads, cached = metric(daemon, "tensord_scope_loads_total"), metric(daemon, "tensord_scopes_cached")
        label = f"The daemon, after loading {loads:,.0f} and keeping {cached:,.0f} in the default cache"
        yield footprint(label, load.megabytes, "MB")


def open_streams(daemon: Daemon, feeds: Arrays) -> list[bytes]:
    """200 sequences, kept in memory, that send only their audio. The peer's clients carry the state there and back."""
    audio = {name: value for name, value in feeds.items() if name != "state"}
    expected = oracle.run_reference(zoo.path("silero-vad"), feeds | {"state": np.zeros_like(feeds["state"])})
    requests = []
    for stream in range(1, 201):
        heard = daemon.infer("silero-vad", audio, sequence_id=stream, sequence_start=True)
        oracle.assert_close(heard["output"], expected["output"])
        requests.append(
            http_request("/v2/models/silero-vad/infer", *encode_v2(audio, True, parameters={"sequence_id": stream}))
        )
    return requests


STREAM_OPTIONS = [*streams.SILERO_STATE, "--sequence-idle", "0"]
add(
    "silero-streams",
    Workload(
        "Silero VAD, 200 streams, binary",
        "silero-vad",
        goal=8,
        binary=True,
        options=STREAM_OPTIONS,
        prepare=open_streams,
    ),
)


@scenario("state/distilgpt2")
def cached_decoding(settings: Settings) -> Iterator[Row]:
    """tensord is timed over HTTP, and ONNX Runtime inside this process, which favours it."""
    decoder, steps = streams.Decoder(zoo.path("distilgpt2")), 24
    with Daemon(zoo.path("distilgpt2"), "--threads", 1, *decoder.state_options()) as daemon:
        for past in (16, 900):
            cells: dict[str, str | float] = {}
            contenders = {"ONNX Runtime, no HTTP": decoder.reference()}
            for label, durable in [("Not durable", False), ("Durable", True)]:
                contenders[label] = decoder.served(Scope(daemon, f"{past}{label}").create(durable=durable))
            times: dict[str, list[float]] = {label: [] for label in contenders}
            for total in range(past, past + steps):
                for label, step in contenders.items():
                    feeds = streams.step_feeds(list(range(past)) if total == past else [total], total)
                    started = time.perf_counter()
                    step(feeds)
                    times[label].append((time.perf_counter() - started) * 1e3)
            cells |= {label: float(np.median(each)) for label, each in times.items()}
            yield Row("distilgpt2 with its cache in a scope, ms a token on one core", f"After {past} tokens", cells)
