"""Runs the tensord binary: as a daemon on a free loopback port, or for one command."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tests.support.client import Client, Headers, Reply
from tests.support.paths import BINARY

Argument = str | int | Path
START_SECONDS = 300
STOP_SECONDS = 60


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.05, 0.1)


def environment(more: Mapping[str, str] | None = None) -> dict[str, str]:
    """Without the options that the user has set for a daemon of their own, which may name its store."""
    ours = {
        name: value for name, value in os.environ.items() if name == "TENSORD_ISA" or not name.startswith("TENSORD_")
    }
    return {**ours, **(more or {})}


def tensord(*arguments: Argument, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. The caller judges the exit status, but a crash raises."""
    command = [str(word) for word in (BINARY, *arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=environment(env), timeout=START_SECONDS)
    if result.returncode < 0:
        raise RuntimeError(f"tensord died of signal {-result.returncode}:\n{result.stderr}")
    return result


class StartError(Exception):
    """The daemon exited instead of serving. The text holds its log."""


class Daemon(Client):
    """`tensord serve ARGUMENTS`, ready once constructed, and a client of it.

    Its default data folder is temporary and lasts across `restart`. `prefix` goes before the command, as for taskset.
    Leaving a `with` block stops it, and raises if it had crashed or a sanitizer had found a fault.
    """

    def __init__(
        self,
        *arguments: Argument,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        port: int | None = None,
    ) -> None:
        super().__init__(port or free_port())
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="tensord-")
        self.folder = Path(self._folder.name)
        self.command = [str(word) for word in (*prefix, BINARY, "serve", "--port", self.port, *arguments)]
        self.env = environment({"XDG_DATA_HOME": str(self.folder), **(env or {})})
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder:
            self.stop()

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def client(self, headers: Mapping[str, str] | None = None) -> Client:
        """Another connection, as for another thread."""
        return Client(self.port, headers)

    def volley(self, path: str, requests: Sequence[tuple[Any, Headers]]) -> list[Reply]:
        """Posts every body, with its headers, before the daemon reads any. They must fit the sockets' buffers."""
        clients = [self.client() for _ in requests]
        self.process.send_signal(signal.SIGSTOP)
        try:
            for client, (body, headers) in zip(clients, requests, strict=True):
                client.send("POST", path, body, headers)
        finally:
            self.process.send_signal(signal.SIGCONT)
        replies = [client.receive() for client in clients]
        for client in clients:
            client.close()
        return replies

    def runs_saved(self, model: str) -> int:
        """By batching."""
        counts = self.call("GET", f"/v2/models/{model}/stats")["model_stats"][0]
        return counts["inference_stats"]["success"]["count"] - counts["execution_count"]

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_ready, "tensord to be ready", START_SECONDS)
        except BaseException:
            self.kill()
            raise

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise StartError(f"tensord exited with status {self.process.returncode}:\n{self.log}")
        try:
            return self.request("GET", "/v2/health/ready").status == 200
        except OSError:
            return False

    def stop(self) -> None:
        """Drains it with SIGTERM, and raises unless it exits cleanly. Does nothing once its end has been seen."""
        self.close()
        if self.process.returncode is not None:
            return
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(STOP_SECONDS)
        finally:
            self.kill()
        if status != 0:
            raise RuntimeError(f"tensord exited with status {status}:\n{self.log[-8000:]}")

    def kill(self) -> None:
        self.close()
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def resident_bytes(self) -> int:
        return resident_bytes(self.process.pid)


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
