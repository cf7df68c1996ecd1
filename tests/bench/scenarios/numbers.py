"""Numbers to and from JSON, through the tensor reader and writer, beside the fastest C++ routines."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tests.bench.scenario import CORES, Row, Settings, pinned_to, scenario
from tests.support.paths import BINARY, ROOT

COUNT = 224 * 224 * 3


def _build(folder: Path) -> Path:
    source, flags = ROOT / "tests/bench/peers/numbers", ["-O3", "-march=native", "-DNDEBUG", f"-I{ROOT}"]
    libraries = [BINARY.parent / f"libtensord_{part}.a" for part in ("server", "api", "engine")]
    subprocess.run(["cc", *flags, "-D_GNU_SOURCE", "-c", f"{source}.c", "-o", folder / "ours.o"], check=True)
    headers = [f"-I{path}" for path in Path("/usr/include").glob("dragonbox-*")]
    peers = ["-luv", "-lsimdjson", "-ldragonbox_to_chars", "-o", f"{folder}/numbers"]
    subprocess.run(["c++", *flags, *headers, f"{source}.cpp", folder / "ours.o", *libraries, *peers], check=True)
    return folder / "numbers"


def _cases() -> Iterator[tuple[str, str, str, str]]:
    """(task, dtype, label, text)"""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(COUNT, np.float32)
    scores = np.exp(3 * normal).reshape(-1, 1024)
    probabilities = (scores / scores.sum(1, keepdims=True)).ravel()
    ids = json.dumps(rng.integers(0, 30522, COUNT).tolist())
    yield "read", "float32", "floats from Python, 17 digits", json.dumps(normal.tolist())
    yield "read", "float32", "floats in their shortest form", f"[{','.join(map(str, normal))}]"
    yield "read", "float32", "floats of 3 decimals", json.dumps((100 * normal.astype(float)).round(3).tolist())
    yield "read", "float32", "probabilities, most with exponents", json.dumps(probabilities.tolist())
    yield "read", "float32", "pixels, 0 to 255", json.dumps(rng.integers(0, 256, COUNT).tolist(), separators=(",", ":"))
    yield "read", "int64", "token ids", ids
    yield "write", "float32", "activations", json.dumps(normal.tolist())
    yield "write", "float32", "probabilities, most with exponents", json.dumps(probabilities.tolist())
    yield "write", "int64", "token ids", ids


@scenario("codec/numbers")
def measure(_: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        program, file = _build(Path(name)), Path(name) / "numbers.json"
        for task, dtype, label, text in _cases():
            file.write_text(text)
            command = [*pinned_to(CORES[:1]), str(program), task, dtype, str(file)]
            lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
            times = {line.split()[0]: float(line.split()[1]) for line in lines}
            ours, best = times.pop("tensord"), min(times, key=times.__getitem__)
            cells: dict[str, str | float] = {"tensord, ns a number": ours, "Peer": times[best], "Best peer": best}
            yield Row("Numbers in JSON", f"{task.title()} {label}", cells, times[best] / ours, 2)
