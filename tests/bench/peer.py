"""Starts and stops the servers that tensord is compared with."""

import os
import signal
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import onnxruntime
import psutil

from tests.bench.load import family
from tests.support.client import Client
from tests.support.daemon import START_SECONDS, StartError, free_port, wait_until
from tests.support.paths import CACHE, ROOT

BASELINE = "asgi"
STOP_SECONDS = 5
# Each gets an environment of its own, since their pins clash with the tests'.
REAL_SERVERS = {
    "kserve": ["kserve", "uvloop", "httptools"],
    "mlserver": ["mlserver", "httptools"],
    "pytriton": ["nvidia-pytriton"],
}


def _python_of(server: str) -> Path:
    if server == BASELINE:
        return Path(sys.executable)
    folder = CACHE / "peers" / server
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True, symlinks=True)
        packages = [*REAL_SERVERS[server], f"onnxruntime=={onnxruntime.__version__}"]
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *packages], check=True, stdout=sys.stderr)
        (folder / "installed").touch()
    return folder / "bin" / "python"


class Peer(Client):
    """A server of one ONNX file, named by its stem, ready once constructed. Use it in a `with` block."""

    def __init__(
        self, model: Path, server: str = BASELINE, workers: int = 1, threads: int = 1, prefix: Sequence[str] = ()
    ) -> None:
        super().__init__(free_port())
        module = "tests.bench.peers." + (server if server == BASELINE else f"{server}_model")
        command = [*prefix, _python_of(server), "-m", module, model, self.port, workers, threads]
        self._folder = tempfile.TemporaryDirectory(prefix="peer-")
        self._log = Path(self._folder.name) / "log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self._folder.name,
                env={**os.environ, "PYTHONPATH": str(ROOT), "PYTRITON_HOME": self._folder.name},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            wait_until(lambda: self._is_ready(model.stem), f"{server} to be ready", START_SECONDS)
        except BaseException:
            self.stop()
            raise

    def _is_ready(self, model: str) -> bool:
        if self.process.poll() is not None:
            raise StartError(self._log.read_text()[-4000:])
        try:
            return self.request("GET", f"/v2/models/{model}/ready").status == 200
        except OSError:
            return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.close()
        if self.process.poll() is None:
            processes = family(self.process.pid)
            # Asked first, since Triton leaves shared memory behind when it is killed.
            os.killpg(self.process.pid, signal.SIGINT)
            for survivor in psutil.wait_procs(processes, STOP_SECONDS)[1]:
                survivor.kill()
        self._folder.cleanup()
