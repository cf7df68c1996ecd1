"""Large values: slabs, which the embedded store writes once, and the sheets that scopes lay their rows over."""

import fcntl
import resource
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support.client import ServerError
from tests.support.daemon import StartError, tensord, wait_until
from tests.support.scopes import Scope, metric
from tests.support.training import labelled, train

BLOCK, SLAB = 1024, 32 * 1024  # in float32s
MEGABYTE = 2**20
HEADER = 4 * SLAB  # the bytes of state.slabs before its first slab


def store(scope, name, value):
    scope.request("POST", "/import", safetensors.numpy.save({name: value})).ok()


def held(scope):
    return safetensors.numpy.load(scope.request("GET", "/export").ok().body)


def filled(number, count=8 * SLAB):
    return np.arange(number, number + count, dtype=np.float32)


@pytest.mark.parametrize("turns", [60, pytest.param(600, marks=pytest.mark.full)])
def test_any_run_of_rewrites_reads_back_from_the_store(start, turns):
    """A value moves between slabs, blocks, a sheet and its own row, as more or less of it changes."""
    daemon, random = start("--scope-cache", "1"), np.random.default_rng(5)
    daemon.upload(
        "m", {"nodes": [{"name": "v", "op": "Variable", "shape": [None], "initializer": [0.0] * 2}], "outputs": ["v"]}
    )
    daemon.upload("t", {"nodes": [{"name": "v", "op": "Variable", "shape": [3 * SLAB + 5]}], "outputs": ["v"]})
    initial = daemon.infer("t", {})["v"]
    scopes, expected = [Scope(daemon, name).create() for name in "ab"], [{}, {}]
    for turn in range(turns):
        scope, values, name = scopes[turn % 2], expected[turn % 2], random.choice(["m/v", "t/v"])
        np.testing.assert_equal(held(scope), values)
        value = values.get(name, initial).copy()
        if name == "t/v" and random.random() < 0.3:
            value = initial.copy()
        if name == "m/v" and random.random() < 0.5:
            value = np.resize(value, random.choice([1, BLOCK + 1, SLAB - 1, SLAB, SLAB + 1, 3 * SLAB, 4 * SLAB + 9]))
        first, length = random.integers(len(value)), random.choice([1, 3 * BLOCK, SLAB // 2, 2 * SLAB])
        value[first : first + length] = turn
        store(scope, name, value)
        values[name] = value
        if random.random() < 0.1:
            scope.post("erase", names=[name])
            del values[name]
    assert metric(daemon, "tensord_scope_loads_total") > turns / 2
    scopes[0].put("words", words := np.array([letter * 70_000 for letter in "abcde"], object))
    daemon.restart()
    assert (scopes[0].get("words") == words).all()
    np.testing.assert_equal(held(scopes[1]), expected[1])


@pytest.fixture
def scope(serve, tmp_path):
    """It holds a megabyte, in an embedded store in `tmp_path`."""
    scope = Scope(serve("--data", tmp_path), "s").create()
    store(scope, "v", filled(0))
    return scope


def test_slabs_are_written_once_and_their_room_is_used_again(scope, tmp_path):
    slabs = tmp_path / "state.slabs"
    with slabs.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # as a backup does
        for number in range(1, 20):
            store(scope, "v", filled(number))
        assert file.read(HEADER + MEGABYTE)[HEADER:] == filled(0).tobytes()
    for number in range(20, 60):
        store(scope, "v", filled(number))
    assert slabs.stat().st_size == HEADER + 20 * MEGABYTE
    assert sum(file.stat().st_size for file in tmp_path.glob("state.db*")) < 2 * MEGABYTE
    scope.client.kill()
    scope.client.start()
    np.testing.assert_equal(held(scope), {"v": filled(59)})


def test_a_full_disk_takes_no_slab_and_deleting_makes_room(scope, tmp_path):
    limit = HEADER + 2 * MEGABYTE + 200_000
    resource.prlimit(scope.client.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    store(scope, "w", filled(1))
    with pytest.raises(ServerError, match=r"507 .*disk is full"):
        store(scope, "v", filled(2))
    assert (tmp_path / "state.slabs").stat().st_size == HEADER + 2 * MEGABYTE
    scope.delete("/variables/w")
    store(scope, "x", filled(3))
    scope.client.kill()
    scope.client.start()
    np.testing.assert_equal(held(scope), {"v": filled(0), "x": filled(3)})


def test_damaged_slabs_are_an_error_in_the_store_and_in_its_backup(scope, serve, tmp_path):
    daemon, slabs, restored = scope.client, tmp_path / "state.slabs", tmp_path / "restored"
    store(Scope(daemon, "sound").create(), "v", filled(1))
    daemon.stop()
    whole = slabs.read_bytes()
    for spoil in (lambda: slabs.write_bytes(whole[:-1]), slabs.unlink):
        spoil()
        with pytest.raises(StartError, match=r"state\.slabs is missing or cut short"):
            daemon.start()
    slabs.write_bytes(whole[:HEADER] + b"\1" + whole[HEADER + 1 :])
    daemon.start()
    restored.mkdir()
    backup = tensord("backup", "--data", tmp_path, "--to", restored / "state.db")
    assert backup.returncode == 1 and "128 KB of values in state.slabs are damaged" in backup.stderr
    for each in (daemon, serve("--data", restored)):
        with pytest.raises(ServerError, match=r"507 .*damaged"):
            held(Scope(each, "s"))
        np.testing.assert_equal(held(Scope(each, "sound")), {"v": filled(1)})


LOOKUP = {
    "nodes": [
        {"name": "ids", "op": "Input", "dtype": "int64", "shape": ["n"]},
        {"name": "table", "op": "Variable", "shape": [8 * SLAB // 16, 16]},
        {"name": "y", "op": "Gather", "inputs": ["table", "ids"]},
    ],
    "outputs": ["y"],
}


def tune_child(parent, name, durable, table=None):
    """A child that changes one row, over a sheet of its parent's megabyte."""
    if table is not None:
        store(parent, "m/table", filled(table).reshape(-1, 16))
    child, loss = parent.child(name, durable=durable), labelled("squared_error", np.ones((1, 16)))
    train(parent.client, "m", child.id, {"ids": [1]}, loss, optimizer={"kind": "sgd", "sparse": True})
    return child


@pytest.mark.parametrize(
    ("durable", "option"), [(True, "--max-tenant-bytes"), (False, "--max-tenant-bytes"), (False, "--max-state-memory")]
)
def test_each_sheet_counts_once_against_a_limit(start, durable, option):
    daemon = start(option, 7 * MEGABYTE // 2)
    daemon.upload("m", LOOKUP)
    parent = Scope(daemon, "parent").create(durable=durable)
    first = tune_child(parent, "first", durable, table=1)
    for number in range(4):
        tune_child(parent, f"second{number}", durable, table=2)
    with pytest.raises(ServerError, match=f"429 .*{option}"):
        tune_child(parent, "refused", durable, table=3)
    with pytest.raises(ServerError, match=f"429 .*{option}"):
        store(first, "more", filled(0, 4 * SLAB))
    first.delete()
    tune_child(parent, "third", durable)


def test_sheets_take_neither_all_memory_nor_all_descriptors(serve):
    daemon = serve("--max-state-memory", 12 * MEGABYTE, prefix=["prlimit", "--nofile=80"])
    daemon.upload("m", LOOKUP)
    parent = Scope(daemon, "parent").create()
    children = [tune_child(parent, str(number), True, table=number) for number in range(16)]
    wait_until(lambda: metric(daemon, "tensord_scopes_cached") <= 1 + 12, "the coldest sheets to leave")
    for number, child in enumerate(children):
        assert child.run("m", {"ids": [2]})["y"][0, 0] == number + 32
    descriptors = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    assert sum("memfd" in str(file.resolve()) for file in descriptors) <= 80 // 8
