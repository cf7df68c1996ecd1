"""A PostgreSQL server of the tests' own, on a free loopback port and in a temporary folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

from tests.support.daemon import free_port, wait_until

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=Path("/initdb")).parent


def is_installed() -> bool:
    return (PROGRAMS / "initdb").exists()


class Postgres:
    """Ready once constructed. Use it in a `with` block."""

    def __init__(self) -> None:
        self.port = free_port()
        self._names = (f"store{number}" for number in itertools.count())
        self._folder = tempfile.TemporaryDirectory(prefix="postgres-")
        self.folder = Path(self._folder.name)
        self._as_owner: dict[str, Any] = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "nobody")
            self._as_owner["user"] = "nobody"
        command = [str(PROGRAMS / "initdb"), "--no-sync", "--auth=trust", "--username=tensord", "data"]
        subprocess.run(command, check=True, capture_output=True, **self._as_owner)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder:
            self.stop()

    def address(self, database: str) -> str:
        return f"postgresql://tensord@127.0.0.1:{self.port}/{database}"

    def new_store(self) -> str:
        """The address of an empty schema, which is much quicker to make than a database."""
        name = next(self._names)
        self.query(self.address("postgres"), f"CREATE SCHEMA {name}")
        return self.address(f"postgres?options=-csearch_path%3D{name}")

    def query(self, address: str, statement: str) -> str:
        command = [str(PROGRAMS / "psql"), "--no-psqlrc", "--tuples-only", "--no-align", "-c", statement, address]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def start(self) -> None:
        command = [str(PROGRAMS / "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_owner)
        wait_until(self._is_ready, "PostgreSQL to be ready")

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "log").read_text())
        probe = [str(PROGRAMS / "pg_isready"), "--quiet", "--dbname", self.address("postgres")]
        return subprocess.run(probe).returncode == 0

    def stop(self) -> None:
        """As a crash would: with no checkpoint, so the next start recovers from its log."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
