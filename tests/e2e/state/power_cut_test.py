"""A power cut before every sync, on a simulated disk whose syncs sometimes fail."""

import random
import shutil
import socketserver
import subprocess
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support.daemon import Daemon
from tests.support.scopes import Scope

PAGE, SLAB = 4096, 32 * 1024  # in bytes, and in int32s
FILES = ["state.db", "state.db-wal", "state.slabs"]


def mix(old, new, takes_new):
    """As long as `new`, with the pages of `old` that `takes_new` declines."""
    old = old.ljust(len(new), b"\0")[: len(new)]
    return b"".join((new if takes_new(at // PAGE) else old)[at : at + PAGE] for at in range(0, len(new), PAGE))


class Disk:
    """What is unsynced may reach it in any part. As on Linux, a sync that fails gives its pages up for good."""

    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.synced = self.cached()
        self.named = set(self.synced)
        self.dirty, self.abandoned = defaultdict(set), defaultdict(set)
        self.allowed, self.cuts, self.failures = [{}], [], 0

    def cached(self):
        return {name: (self.folder / name).read_bytes() for name in FILES if (self.folder / name).exists()}

    def cut(self, shares=(0, 0.5, 1)):
        files = {}
        for name, new in self.cached().items():
            old, share = self.synced.get(name, b""), self.chance.choice(shares)
            if share:
                files[name] = mix(old, new, lambda _, share=share: self.chance.random() < share)
            elif name in self.named:
                files[name] = old
        self.cuts.append((files, list(self.allowed)))

    def write(self, path, offset, size):
        pages = set(range(offset // PAGE, (offset + size - 1) // PAGE + 1))
        self.dirty[path.name] |= pages
        self.abandoned[path.name] -= pages
        return True

    def sync(self, path, *_):
        self.cut()
        if path == self.folder:
            self.named = set(self.cached())
            self.synced = {name: self.synced.get(name, b"") for name in self.named}
            return True
        dirty, abandoned = self.dirty.pop(path.name, set()), self.abandoned[path.name]
        if self.chance.random() < 0.1:
            abandoned |= dirty
            self.failures += 1
            return False
        self.synced[path.name] = mix(self.synced.get(path.name, b""), path.read_bytes(), lambda at: at not in abandoned)
        return True

    def __call__(self, link, *_):
        with link.makefile() as lines:
            call, descriptor, offset, size = lines.readline().split()
        link.send(b"y" if getattr(self, call)(Path(descriptor).resolve(), int(offset), int(size)) else b"n")


def rewrite(daemon, disk, turns):
    scope, values = Scope(daemon, "s"), {}
    for turn in range(1, turns):
        # Small values first, since with slabs a failed commit is often written over at once.
        sizes = [9, SLAB + 2000, 2 * SLAB, 2 * SLAB] if turn > turns / 2 else [9, 2000]
        value = np.resize(values.get("v", np.int32(0)), disk.chance.choice(sizes))
        value[: disk.chance.choice([1, SLAB, 2 * SLAB])] = turn
        wanted = {"v": value, "turn": np.array([turn], np.int32)}
        disk.allowed.append(wanted)
        reply = scope.request("POST", "/import", safetensors.numpy.save(wanted))
        if reply.status == 200:
            values, disk.allowed = wanted, [wanted]
        elif reply.status == 507:
            disk.allowed.pop()
        else:
            assert reply.status == 503 and b"may or may not" in reply.body
        disk.cut([0] if reply.status == 200 else [1])
        if turn % 8 == 0:
            disk.chance.choice([daemon.stop, daemon.kill])()
            daemon.start()


@pytest.mark.full
@pytest.mark.parametrize("seed", [1, 2])
def test_a_power_cut_leaves_what_was_acknowledged_and_nothing_that_was_refused(serve, tmp_path, seed):
    folder, library, address = tmp_path / "data", tmp_path / "report_syncs.so", str(tmp_path / "disk")
    source = Path(__file__).with_name("report_syncs.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    survivor = serve("--data", folder)
    Scope(survivor, "s").create()
    survivor.stop()
    (folder / "state.slabs").unlink()
    disk = Disk(folder, seed)
    with socketserver.UnixStreamServer(address, disk) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        preload = {"LD_PRELOAD": str(library), "DISK": address, "ASAN_OPTIONS": "verify_asan_link_order=0"}
        with Daemon("--data", folder, env=preload) as daemon:
            rewrite(daemon, disk, 60)
        server.shutdown()
    assert disk.failures > 3

    for files, allowed in disk.cuts:
        shutil.rmtree(folder)
        folder.mkdir()
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
        survivor.start()
        found = safetensors.numpy.load(Scope(survivor, "s").request("GET", "/export").ok().body)
        assert safetensors.numpy.save(found) in map(safetensors.numpy.save, allowed)
        survivor.kill()
