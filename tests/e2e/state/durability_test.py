"""What is acknowledged survives: kills, a full disk, a backup. What cannot be trusted is refused and left alone."""

import contextlib
import http.client
import itertools
import random
import resource
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import pytest
import safetensors.numpy

from tests.support.client import ServerError
from tests.support.daemon import StartError, tensord, wait_until
from tests.support.scopes import COUNTER, Scope

CUT_OFF = (OSError, http.client.HTTPException)
WIDTH = 18000  # a slab and several blocks of the store, which a torn write would leave unequal
WIDE_COUNTER = {
    "nodes": [
        *COUNTER["nodes"],
        {"name": "wide", "op": "Variable", "dtype": "int64", "shape": [WIDTH], "initializer": 0},
        {"name": "widen", "op": "AssignAdd", "inputs": ["wide", "step"]},
        {"name": "done", "op": "Group", "inputs": ["widen"]},
    ],
    "outputs": ["up", "down", "done"],
}


class Writer:
    """Adds one at a time until the daemon dies. With keys it retries what was cut off, and so knows the exact count."""

    def __init__(self, daemon, scope_id, keyed):
        self.scope, self.keyed = Scope(daemon.client(), scope_id).create(), keyed
        self.acknowledged = 0

    def add(self):
        self.scope.add(1, f"{id(self)}-{self.acknowledged}" if self.keyed else None)
        self.acknowledged += 1

    def write_until_cut_off(self, started):
        with contextlib.suppress(*CUT_OFF):
            while True:
                self.add()
                started.set()


@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.full)])
def test_no_acknowledged_write_is_lost_torn_or_doubled_by_a_kill(start, kills):
    daemon, chance = start(), random.Random(4)
    daemon.upload("counter", WIDE_COUNTER)
    plain = [Writer(daemon, f"own{number}", keyed=False) for number in range(3)]
    keyed = [Writer(daemon, "shared", keyed=True) for _ in range(3)]
    crowd = [Writer(daemon, "crowded", keyed=False) for _ in range(3)]
    writers = plain + keyed + crowd
    with ThreadPoolExecutor(len(writers)) as pool:
        for _ in range(kills):
            started = threading.Event()
            running = [pool.submit(writer.write_until_cut_off, started) for writer in writers]
            assert started.wait(60)
            time.sleep(chance.uniform(0, 0.04))
            daemon.kill()
            for future in running:
                future.result()
            daemon.start()
            for writer in writers:  # this also waits out a commit that the database is still finishing
                writer.add()
            assert keyed[0].scope.count() == sum(writer.acknowledged for writer in keyed)
            for sharers in [crowd, *([writer] for writer in plain)]:
                unanswered = sharers[0].scope.count() - sum(writer.acknowledged for writer in sharers)
                assert 0 <= unanswered <= len(sharers)
                sharers[0].acknowledged += unanswered
            for writer in [*plain, keyed[0], crowd[0]]:
                assert (writer.scope.get("counter/wide") == writer.scope.count()).all()
    if "--store" not in daemon.command:
        with contextlib.closing(sqlite3.connect(daemon.folder / "tensord/state.db")) as database:
            assert database.execute("SELECT count(*) FROM tensord_slabs").fetchone() == (len(plain) + 2,)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def embedded(serve, data):
    daemon = serve("--data", data)
    daemon.upload("counter", COUNTER)
    return daemon


def test_a_full_disk_refuses_writes_loses_nothing_and_recovers(embedded):
    scope, block = Scope(embedded, "s").create(), np.arange(8000)
    scope.add(1)
    resource.prlimit(embedded.process.pid, resource.RLIMIT_FSIZE, (600_000, resource.RLIM_INFINITY))
    stored = []
    with pytest.raises(ServerError, match=r"507 .*disk is full"):
        for number in range(100):
            scope.put(f"v{number}", block + number)
            stored.append(number)
    assert stored
    assert (scope.count(), scope.request("GET", f"/variables/v{len(stored)}").status) == (1, 404)

    resource.prlimit(embedded.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert scope.add(1) == 2
    embedded.kill()
    embedded.start()
    assert len(scope.describe()["variables"]) == len(stored) + 2
    assert all((scope.get(f"v{number}") == block + number).all() for number in stored)


def test_deleting_makes_room_on_a_disk_that_the_store_has_filled(embedded):
    resource.prlimit(embedded.process.pid, resource.RLIMIT_FSIZE, (1_000_000, resource.RLIM_INFINITY))
    scope, refusals = Scope(embedded, "s").create(), 0
    for number in range(60):
        refusals += scope.request("POST", "/import", safetensors.numpy.save({str(number): np.ones(8000)})).status == 507
    assert refusals > 30
    scope.delete()
    scope.create().put("v", np.ones(8000))


def test_writers_that_built_on_a_failed_write_leave_no_trace(embedded):
    first = int(Scope(embedded, "s").create().try_add(0).ok().headers["ETag"].strip('"'))
    answers = {200: [], 507: []}

    def write(step):
        scope = Scope(embedded.client(), "s")
        for _ in range(60):
            reply = scope.try_add(step)
            answers[reply.status].append((int(reply.headers.get("ETag", '"0"').strip('"')), step, reply.json()))

    with ThreadPoolExecutor(6) as pool:
        running = [pool.submit(write, 10**power) for power in range(6)]
        for limit, status in itertools.cycle([(1, 507), (resource.RLIM_INFINITY, 200)]):
            resource.prlimit(embedded.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            goal = len(answers[status]) + 10
            wait_until(lambda s=status, g=goal: len(answers[s]) >= g or all(f.done() for f in running), "replies")
            if status == 200 and all(future.done() for future in running):
                break
    assert all(future.result() is None for future in running) and answers[507]
    total = 0
    for expected, (version, step, reply) in enumerate(sorted(answers[200]), first + 1):
        total += step
        assert (version, reply["outputs"]["up"]["data"]) == (expected, total)
    embedded.kill()
    embedded.start()
    assert Scope(embedded, "s").count() == total


def test_a_call_that_waits_behind_a_stuck_commit_has_a_deadline(embedded, data):
    scope = Scope(embedded, "s").create()
    embedded.env["TENSORD_TIMEOUT"] = "100ms"
    embedded.restart()
    with ThreadPoolExecutor(2) as pool, contextlib.closing(sqlite3.connect(data / "state.db")) as database:
        database.execute("BEGIN IMMEDIATE")
        calls = {
            name: pool.submit(embedded.client().request, "PUT", f"{scope.path}/variables/{name}", 1) for name in "ab"
        }
        assert next(as_completed(calls.values())).result().status == 504
    del embedded.env["TENSORD_TIMEOUT"]
    embedded.restart()
    assert scope.describe()["variables"] == [name for name, call in calls.items() if call.result().status == 200]


def test_a_second_daemon_is_locked_out(embedded, serve, data):
    with pytest.raises(StartError, match="in use by another tensord"):
        serve("--data", data)
    assert Scope(embedded, "s").create().add() == 1


def change_database(file, statement):
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute(statement)


def overwrite(file, offset, size):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(b"\xa5" * size)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: change_database(file, "UPDATE tensord_store SET format = 2"), "format 2, from a newer"),
        (lambda file: change_database(file, "DROP TABLE tensord_store"), "no released format"),
        (lambda file: change_database(file, "PRAGMA application_id = 1"), "not a tensord store"),
        (lambda file: overwrite(file, 0, 64), "damaged"),
        (lambda file: overwrite(file, 8192, 8192), "damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:20000]), "damaged"),
        (lambda file: file.write_bytes(b""), "damaged.*empty"),
    ],
    ids=["newer", "unreleased", "foreign", "header", "pages", "cut-short", "emptied"],
)
def test_a_store_that_cannot_be_trusted_is_refused_untouched(embedded, data, spoil, words):
    Scope(embedded, "s").create().add()
    embedded.stop()
    spoil(data / "state.db")
    before = (data / "state.db").read_bytes()
    with pytest.raises(StartError, match=words):
        embedded.start()
    assert (data / "state.db").read_bytes() == before


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE tensord_variables SET data = zeroblob(8) WHERE size = 8",
        "UPDATE tensord_blocks SET data = zeroblob(4096) WHERE number = 1",
        "DELETE FROM tensord_blocks WHERE number = 2",
        "DELETE FROM tensord_variables WHERE size = 8",
    ],
)
def test_a_damaged_value_is_an_error_and_never_an_answer(embedded, data, statement):
    spoilt, sound = Scope(embedded, "spoilt").create(), Scope(embedded, "sound").create()
    spoilt.add(5)
    spoilt.put("large", np.arange(2000))
    sound.put("small", np.int32(3))
    embedded.stop()
    change_database(data / "state.db", statement)
    embedded.start()
    with pytest.raises(ServerError, match=r"507 .*damaged"):
        spoilt.count()
    assert sound.get("small") == 3
    assert spoilt.request("DELETE", "", None, {"If-Match": '"1"'}).status == 507
    spoilt.delete()
    assert not spoilt.exists() and spoilt.create().add() == 1


def test_a_log_without_its_store_is_no_fresh_start(embedded, data):
    embedded.kill()
    (data / "state.db").unlink()
    with pytest.raises(StartError, match=r"state\.db is missing"):
        embedded.start()


def test_files_of_different_ages_are_refused_untouched_or_whole(embedded, data, tmp_path):
    def files():
        found = {name: data / name for name in ("state.db", "state.db-wal", "state.slabs")}
        return {name: file.read_bytes() for name, file in found.items() if file.exists() and file.stat().st_size}

    def lay_out(wanted):
        for file in data.iterdir():
            file.unlink()
        for name, contents in wanted.items():
            (data / name).write_bytes(contents)

    def age(end):
        scope.add()
        end()
        found = files()
        embedded.start()
        return found

    scope = Scope(embedded, "s").create()
    stopped, killed, later = age(embedded.stop), age(embedded.kill), age(embedded.kill)
    assert tensord("backup", "--data", data, "--to", tmp_path / "copy").returncode == 0
    embedded.kill()
    backup = {"state.db": (tmp_path / "copy").read_bytes()}
    for mixed, words in [
        ({"state.db": killed["state.db"]}, "without the files beside it"),
        ({name: killed[name] for name in ("state.db", "state.slabs")}, "state.db-wal is missing"),
        (killed | backup, "log of another state.db"),
        (killed | stopped, "log of another state.db"),
        (later | {"state.db": killed["state.db"]}, "log of another state.db"),
        (stopped | backup, "different ages"),
        (later | {"state.slabs": stopped["state.slabs"]}, "different ages"),
    ]:
        lay_out(mixed)
        with pytest.raises(StartError, match=rf"{words}[^\n]*\n$"):
            embedded.start()
        assert files() == mixed
    checkpointed = killed | {"state.db": later["state.db"]}
    for whole, count in [({"state.db": stopped["state.db"]}, 1), (killed, 2), (checkpointed, 2), (backup, 3)]:
        lay_out(whole)
        embedded.start()
        assert scope.count() == count
        embedded.kill()


def test_a_log_is_missed_after_any_number_of_checkpoints(embedded, data):
    scope = Scope(embedded, "s").create()
    for number in range(3):  # too small for slabs, and enough to fill the log
        values = {f"v{index}": np.full(15_000, number) for index in range(80)}
        scope.request("POST", "/import", safetensors.numpy.save(values)).ok()
    embedded.kill()
    log = (data / "state.db-wal").rename(data / "aside")
    assert log.stat().st_size < 25 << 20
    with pytest.raises(StartError, match=r"state\.db-wal is missing"):
        embedded.start()
    log.replace(data / "state.db-wal")
    embedded.start()
    assert (scope.get("v79") == 2).all()


def test_a_backup_taken_under_load_restores(embedded, serve, data, tmp_path):
    embedded.upload("counter", WIDE_COUNTER)
    writer, restored = Writer(embedded, "s", keyed=False), tmp_path / "restored"
    restored.mkdir()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(writer.write_until_cut_off, threading.Event())
        try:
            wait_until(lambda: writer.acknowledged > 3, "some writes")
            before = writer.acknowledged
            backup = tensord("backup", "--data", data, "--to", restored / "state.db")
        finally:
            embedded.kill()
    assert backup.returncode == 0, backup.stderr
    scope = Scope(serve("--data", restored), "s")
    assert before <= scope.count() <= writer.acknowledged + 1
    assert (scope.get("counter/wide") == scope.count()).all()
    assert "exists already" in tensord("backup", "--data", data, "--to", restored / "state.db").stderr
    assert "cannot read a store" in tensord("backup", "--data", tmp_path, "--to", tmp_path / "copy").stderr
