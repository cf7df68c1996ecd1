"""The time of one run with no HTTP, beside ONNX Runtime and OpenVINO, on one thread and on two."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from tests.bench.scenario import CORES, Row, Settings, note, scenario
from tests.support import oracle, zoo
from tests.support.client import Arrays
from tests.support.daemon import tensord

ROUND_SHARE = 0.15  # of a served round: with no queue to fill, a median settles sooner


def add(name: str, model: str, tolerance: float = oracle.TOLERANCE, **sizes: int) -> None:
    """`model` is in the zoo, and `sizes` are for zoo.feeds."""

    @scenario(f"engine/{name}")
    def measure(settings: Settings) -> Iterator[Row]:
        path, feeds = zoo.path(model), zoo.feeds(model, **sizes)
        with tempfile.TemporaryDirectory() as folder:
            arguments = [str(path), *feed_arguments(feeds, Path(folder))]
            expected = oracle.run_reference(path, feeds)
            oracle.assert_outputs_close(answers(arguments, expected, Path(folder)), expected, tolerance)
            for threads in [1] if settings.quick or len(CORES) == 1 else [1, 2]:
                # Before pinning: OpenVINO keeps to the cores that it first sees, and puts this process back on them.
                peers = _open_peers(path, feeds, threads)
                os.sched_setaffinity(0, CORES[:threads])
                try:
                    row = _compare(name, arguments, peers, threads, settings)
                finally:
                    os.sched_setaffinity(0, CORES)
                yield row


def feed_arguments(feeds: Arrays, folder: Path) -> list[str]:
    arguments = []
    for index, (name, value) in enumerate(feeds.items()):
        np.save(folder / f"feed{index}.npy", value)
        arguments += ["--feed", f"{name}={folder}/feed{index}.npy"]
    return arguments


def median_microseconds(run: Callable[[], object], seconds: float) -> float:
    run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 3:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def tensord_microseconds(arguments: list[str], seconds: float, threads: int = 1) -> float:
    """The median that `tensord bench ARGUMENTS` measures."""
    result = tensord("bench", *arguments, "--threads", threads, "--seconds", f"{seconds:.3f}", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["microseconds"]["p50"]


def answers(arguments: list[str], names: Iterable[str], folder: Path) -> Arrays:
    """The outputs of `tensord run ARGUMENTS`."""
    files = {name: folder / f"output{index}.npy" for index, name in enumerate(names)}
    result = tensord("run", *arguments, *(f"--save={name}={file}" for name, file in files.items()))
    assert result.returncode == 0, result.stderr
    return {name: np.load(file) for name, file in files.items()}


def _open_peers(path: Path, feeds: Arrays, threads: int) -> dict[str, Callable[[], object]]:
    # OpenVINO would also import its model converter, which reports usage over the network.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    session = oracle.open_session(path, threads)
    names = [output.name for output in session.get_outputs()]
    peers: dict[str, Callable[[], object]] = {"ONNX Runtime": lambda: session.run(names, feeds)}
    # Left alone, OpenVINO picks bfloat16 where the CPU has that.
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    try:
        core = openvino.Core()
        model = core.read_model(path)
        model.reshape({name: list(value.shape) for name, value in feeds.items() if value.ndim})
        request = core.compile_model(model, "CPU", options).create_infer_request()
        request.infer(feeds)
        peers["OpenVINO"] = lambda: request.infer(share_outputs=True)
    except RuntimeError as error:
        note(f"  OpenVINO cannot run this model: {str(error).strip().splitlines()[-1][:100]}")
    return peers


def _compare(
    name: str, arguments: list[str], peers: dict[str, Callable[[], object]], threads: int, settings: Settings
) -> Row:
    seconds = settings.seconds * ROUND_SHARE
    times: dict[str, list[float]] = {engine: [] for engine in ("tensord", *peers)}
    for _ in range(settings.rounds):
        times["tensord"].append(tensord_microseconds(arguments, seconds, threads))
        for engine, run in peers.items():
            times[engine].append(median_microseconds(run, seconds))
            # Their idle threads spin for a while, on the cores that the next contender needs.
            time.sleep(0.1 if threads > 1 else 0)
    best = {engine: min(values) for engine, values in times.items()}
    table = f"Engine alone, {threads} thread{'s' * (threads > 1)}"
    if isa := os.environ.get("TENSORD_ISA"):
        table += f"; {isa}, though ONNX Runtime uses all that the CPU has"
    ratio = min(best[engine] for engine in peers) / best["tensord"]
    return Row(table, name, {f"{engine}, µs": value for engine, value in best.items()}, ratio)
