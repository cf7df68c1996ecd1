"""What each way in costs, on a small tensor and a large one. The model only copies, so this is the interface alone."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from tests.bench.scenario import Row, Settings, scenario
from tests.support.client import HEADER_LENGTH, encode_v2
from tests.support.daemon import Daemon, tensord

GRAPH = {"nodes": [{"name": "x", "op": "Input", "shape": [None, 100]}, {"name": "y", "op": "Neg", "inputs": ["x"]}]}
GRAPH_TEXT = json.dumps({**GRAPH, "outputs": ["y"]})
SCOPE = "/api/v1/scopes/timed"
Call = Callable[[], object]


def best_milliseconds(call: Call) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def calls(daemon: Daemon, x: np.ndarray, folder: Path) -> dict[str, Call]:
    def send(method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Call:
        return lambda: daemon.request(method, path, body, headers).ok()

    def put_changed() -> None:
        """The store skips what has not changed."""
        daemon.request("PUT", f"{SCOPE}/variables/free", versions.pop()).ok()

    text = json.dumps(x.tolist())
    versions = [json.dumps({"dtype": "float32", "shape": x.shape, "data": (x + n).tolist()}).encode() for n in range(5)]
    feed = {"shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    head = json.dumps({"feeds": {"x": feed}, "parameters": {"binary_data_output": True}}).encode()
    put_changed()
    exported = daemon.request("GET", f"{SCOPE}/export").ok().body
    np.save(folder / "x.npy", x)
    run = "/api/v1/models/copy/run"
    return {
        "v2, JSON": send("POST", "/v2/models/copy/infer", *encode_v2({"x": x}, False)),
        "v2, binary": send("POST", "/v2/models/copy/infer", *encode_v2({"x": x}, True)),
        "TF Serving, rows": send("POST", "/v1/models/copy:predict", f'{{"instances": {text}}}'.encode()),
        "TF Serving, columns": send("POST", "/v1/models/copy:predict", f'{{"inputs": {text}}}'.encode()),
        "/api/v1, JSON": send("POST", run, f'{{"feeds": {{"x": {text}}}}}'.encode()),
        "/api/v1, binary": send("POST", run, head + x.tobytes(), {HEADER_LENGTH: str(len(head))}),
        "Set a durable variable, JSON": put_changed,
        "Read it, JSON": send("GET", f"{SCOPE}/variables/free"),
        "Export the scope": send("GET", f"{SCOPE}/export"),
        "Import the same again": send("POST", f"{SCOPE}/import", exported),
        "tensord run, .npy in and out": lambda: tensord(
            "run", folder / "copy.json", f"--feed=x={folder}/x.npy", f"--save=y={folder}/y.npy"
        ).check_returncode(),
    }


@scenario("interfaces/each")
def each_interface(_: Settings) -> Iterator[Row]:
    rows: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "copy.json").write_text(GRAPH_TEXT)
        with Daemon(folder / "copy.json") as daemon:
            daemon.call("PUT", SCOPE)
            for count in (1, 1000, 10000):
                x = np.random.default_rng(0).standard_normal((count, 100), np.float32)
                for label, call in calls(daemon, x, folder).items():
                    row = rows.setdefault(label, Row("One call from Python, in ms", label))
                    row.cells[f"{x.size:,} floats"] = best_milliseconds(call)
    yield from rows.values()
