"""Puts a server on loopback under load with wrk, and measures what that costs it."""

import json
import math
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.daemon import wait_until


@dataclass(frozen=True)
class Load:
    rate: float  # requests a second
    p50_ms: float
    p99_ms: float
    cpu_ms: float  # of the server, per request
    megabytes: float  # resident, at the end


def http_request(path: str, body: bytes = b"", headers: Mapping[str, str] | None = None, method: str = "POST") -> bytes:
    fields = {"Host": "127.0.0.1", "Content-Length": str(len(body)), **(headers or {})}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


def family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    return sum(process.cpu_times().user + process.cpu_times().system for process in family(pid))


def resident_megabytes(pid: int) -> float:
    return sum(process.memory_info().rss for process in family(pid)) / 1e6


def _is_idle(pid: int) -> bool:
    before = cpu_seconds(pid)
    time.sleep(0.1)
    return cpu_seconds(pid) - before < 0.015


def run_load(
    port: int, pid: int, requests: Sequence[bytes], connections: int, seconds: float, prefix: Sequence[str] = ()
) -> Load:
    """Sends `requests` in rotation. Raises if any fails. Returns once the server, process `pid`, has drained."""
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(b"%d\n%s" % (len(request), request) for request in requests)
        file.flush()
        command = [*prefix, "wrk", "--threads=1", f"--connections={connections}", f"--duration={math.ceil(seconds)}s"]
        command += ["--timeout=60s", f"--script={Path(__file__).with_suffix('.lua')}", f"http://127.0.0.1:{port}"]
        before = cpu_seconds(pid)
        output = subprocess.run([*command, "--", file.name], check=True, capture_output=True, text=True).stdout
        spent, megabytes = cpu_seconds(pid) - before, resident_megabytes(pid)
    wait_until(lambda: _is_idle(pid), "the server to drain")
    result = json.loads(output.splitlines()[-1])
    if result["errors"]:
        raise RuntimeError(f"requests failed:\n{output}")
    count = result["requests"]
    rate = count / result["microseconds"] * 1e6
    return Load(rate, result["p50"] / 1e3, result["p99"] / 1e3, spent / max(count, 1) * 1e3, megabytes)
