"""The tree of scopes, through its calls."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pytest

from tests.support.client import ServerError
from tests.support.daemon import wait_until
from tests.support.scopes import Scope, metric

both_kinds = pytest.mark.parametrize("durable", [True, False], ids=["durable", "in-memory"])


def test_a_run_that_writes_needs_a_scope_that_exists(server):
    with pytest.raises(ServerError, match=r"400 .*X-Scope.*sequence_id.*--default-scope"):
        server.run("counter", {"step": 1})
    with pytest.raises(ServerError, match="404 there is no scope 'nowhere'"):
        Scope(server, "nowhere").add()
    assert server.run("counter", fetches=["count"])["count"] == 0


def test_creation_is_idempotent_and_never_changes_settings(scope, server, unique):
    first = scope.describe()["version"]
    scope.add(3)
    before = scope.describe()
    assert before["variables"] == ["counter/count", "counter/mirror"]
    assert (before["parent"], before["durable"], before["version"]) == (None, True, first + 1)
    assert scope.request("PUT").json() == before
    other = Scope(server, unique("other")).create()
    for settings in ({"durable": False}, {"ttl_seconds": 60}, {"parent": other.id}):
        assert scope.request("PUT", "", settings).status == 409
    assert scope.describe() == before


@pytest.mark.parametrize("text", ["a/b", "空 白", "%2F?x=#", "'; DROP TABLE tensord_scopes; --", "é" * 120])
def test_an_id_is_any_text(server, unique, text):
    scope = Scope(server, unique(text)).create()
    assert scope.add(2) == 2
    assert scope.describe()["id"] == scope.id


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"parent": "nobody"}, 404, "no scope 'nobody'"),
        ({"parent": ""}, 400, "1 to 256 bytes"),
        ({"parnet": "x"}, 400, "parent"),
        ({"durable": "yes"}, 400, "durable"),
        ({"ttl_seconds": 0}, 400, "ttl_seconds"),
        ({"ttl_seconds": 1e300}, 400, "ttl_seconds"),
    ],
)
def test_bad_settings_are_refused(server, body, status, words):
    with pytest.raises(ServerError, match=f"{status} .*{words}"):
        Scope(server, "refused").create(**body)
    assert not Scope(server, "refused").exists()


def test_the_server_makes_ids_up(server):
    ids = {server.call("POST", "/api/v1/scopes")["id"] for _ in range(3)}
    assert len(ids) == 3
    assert all(len(text) == 32 and Scope(server, text).add() == 1 for text in ids)


@both_kinds
def test_inheritance_is_live_and_writes_stay_local(scope, unique, durable):
    child = scope.child(unique("child"), durable=durable)
    leaf = child.child(unique("leaf"), durable=durable)
    assert leaf.find("counter/count") == (0, None)
    scope.add(5)
    assert leaf.find("counter/count") == (5, scope.id)
    assert child.add(1) == 6
    scope.add(100)
    assert (scope.count(), child.count(), leaf.count()) == (105, 6, 6)
    child.post("erase", names=["counter/count", "counter/mirror", "never there"])
    assert (leaf.count(), child.describe()["variables"]) == (105, [])


def test_a_child_cannot_outlast_its_parent(server, unique):
    parent = Scope(server, unique("parent")).create(durable=False, ttl_seconds=1000)
    with pytest.raises(ServerError, match=r"400 .*not durable"):
        parent.child(unique("child"))
    with pytest.raises(ServerError, match=r"400 .*outlive"):
        parent.child(unique("child"), durable=False, ttl_seconds=2000)
    child = parent.child(unique("child"), durable=False)
    assert child.describe()["expires_at"] == parent.describe()["expires_at"]
    with pytest.raises(ServerError, match=r"400 .*outlive"):
        child.post("expire", ttl_seconds=2000)


@both_kinds
def test_an_expired_scope_is_gone_with_its_subtree_and_its_id_is_free(server, unique, durable):
    parent = Scope(server, unique("parent")).create(durable=durable, ttl_seconds=1000)
    child = parent.child(unique("child"), durable=durable)
    child.add(7)
    parent.post("expire", ttl_seconds=0.001)
    time.sleep(0.003)
    assert not parent.exists()
    assert child.try_add().status == 404
    assert child.create().count() == parent.create(durable=False).count() == 0


def test_an_expiry_can_be_put_off_or_lifted(server, unique):
    scope = Scope(server, unique("lease")).create(ttl_seconds=1000)
    first = scope.describe()["expires_at"]
    time.sleep(0.003)
    scope.post("expire")
    assert first < scope.describe()["expires_at"] < first + 500
    scope.post("expire", ttl_seconds=None)
    assert scope.describe()["expires_at"] is None


@both_kinds
def test_deleting_takes_the_subtree(scope, unique, durable):
    child = scope.child(unique("child"), durable=durable)
    leaf = child.child(unique("leaf"), durable=False)
    scope.add(1)
    scope.delete("/children")
    assert (scope.count(), child.exists(), leaf.exists()) == (1, False, False)
    child.create(parent=scope.id, durable=durable)
    scope.delete()
    assert (scope.exists(), child.exists(), scope.request("DELETE").status) == (False, False, 404)
    assert scope.create().count() == 0


def test_a_fork_is_a_frozen_copy(scope, server, unique):
    child = scope.child(unique("child"))
    scope.put("note", "kept")
    child.add(4)
    copy = Scope(server, child.post("fork", id=unique("copy"))["id"])
    scope.put("note", "changed")
    child.add(1)
    scope.delete()
    assert (copy.count(), copy.find("note"), copy.describe()["parent"]) == (4, ("kept", copy.id), None)
    assert copy.request("POST", "/fork", {"id": copy.id}).status == 409


def test_listing_pages_through_both_kinds_in_order(scope, server, unique):
    ids = sorted(scope.child(unique(f"c{number}"), durable=number % 3 > 0).id for number in range(8))
    seen, after = [], ""
    while after is not None:
        page = server.call("GET", f"/api/v1/scopes?parent={scope.id}&limit=3&after={quote(after)}")
        assert len(page["scopes"]) <= 3
        seen += [(item["id"], item["parent"]) for item in page["scopes"]]
        after = page["next"]
    assert seen == [(text, scope.id) for text in ids]
    assert {scope.id, *ids} <= {item["id"] for item in server.call("GET", "/api/v1/scopes?limit=10000")["scopes"]}
    assert server.request("GET", "/api/v1/scopes?limit=0").status == 400


def test_listing_follows_scopes_in_memory_as_they_come_and_go(serve):
    daemon, chance, parent_of = serve(), random.Random(7), {}
    parents = [Scope(daemon, name).create(durable=name == "a") for name in "ab"]
    for turn in range(400):
        name = str(chance.randrange(150))
        if parent_of.pop(name, None):
            Scope(daemon, name).delete()
        else:
            parent_of[name] = chance.choice(parents)
            parent_of[name].child(name, durable=False)
        if turn % 4 == 0:
            parent = chance.choice([None, *parents])
            ids = [at for at, its in parent_of.items() if parent in (None, its)] + ([] if parent else ["a", "b"])
            page = daemon.call(
                "GET", f"{parent.path + '/children' if parent else '/api/v1/scopes'}?limit=20&after={name}"
            )
            assert [item["id"] for item in page["scopes"]] == sorted(at for at in ids if at > name)[:20]


@both_kinds
def test_a_tag_never_matches_a_later_scope_with_the_same_id(start, durable):
    daemon, tags = start(), []
    scope = Scope(daemon, "again")
    for between in (lambda: None, daemon.restart, lambda: None):
        made = scope.request("PUT", "", {"durable": durable}).ok()
        assert made.headers["ETag"] == f'"{made.json()["version"]}"'
        assert all(scope.try_add(headers={"If-Match": tag}).status == 412 for tag in tags)
        tags += [made.headers["ETag"], scope.try_add().ok().headers["ETag"]]
        scope.delete()
        between()
    assert len(set(tags)) == len(tags)


@both_kinds
def test_if_match_guards_runs_and_calls(server, unique, durable):
    scope = Scope(server, unique("guarded")).create(durable=durable)
    tag = scope.request("GET").headers["ETag"]
    newer = scope.try_add(1, headers={"If-Match": tag}).ok().headers["ETag"]
    assert newer != tag
    assert scope.try_add(1, headers={"If-Match": tag}).status == 412
    assert scope.request("PUT", "/variables/x", 1, {"If-Match": tag}).status == 412
    assert scope.request("DELETE", "", None, {"If-Match": tag}).status == 412
    assert (scope.count(), scope.request("GET").headers["ETag"]) == (1, newer)


@both_kinds
def test_a_retry_gets_the_first_reply_again(server, unique, durable):
    scope = Scope(server, unique("retried")).create(durable=durable)
    first = scope.try_add(5, "k").ok()
    scope.add(1)
    again = scope.try_add(5, "k").ok()
    assert (again.body, again.headers["ETag"]) == (first.body, first.headers["ETag"])
    assert scope.try_add(6, "k").status == 422
    assert scope.count() == 6
    assert scope.child(unique("child"), durable=durable).add(5, "k") == 11

    scope.put("old", 1)
    renames = [scope.request("POST", "/rename", {"from": "old", "to": "new"}, {"Idempotency-Key": "r"}) for _ in "12"]
    assert renames[0].ok().body == renames[1].ok().body


@both_kinds
def test_writers_to_one_scope_lose_nothing(server, unique, durable):
    scope = Scope(server, unique("shared")).create(durable=durable)

    def write(_):
        own = Scope(server.client(), scope.id)
        return [own.add() for _ in range(20)] + [own.add(1000, "once") * 0]

    with ThreadPoolExecutor(6) as pool:
        totals = [total for part in pool.map(write, range(6)) for total in part if total]
    assert (len(set(totals)), scope.count()) == (120, 1120)


def test_limits_give_clear_refusals(start):
    daemon = start("--max-scopes", 70, "--max-tenant-bytes", "20K")
    scope = Scope(daemon, "0").create()
    for depth in range(1, 64):
        scope = scope.child(str(depth))
    with pytest.raises(ServerError, match=r"413 .*64 deep"):
        scope.child("deeper")
    with pytest.raises(ServerError, match=r"400 .*256 bytes"):
        Scope(daemon, "x" * 257).create()
    with pytest.raises(ServerError, match=r"413 .*2048 bytes"):
        scope.put("n" * 2049, 1)
    for durable in (True, False):
        with pytest.raises(ServerError, match=r"429 .*70 scopes.*--max-scopes"):
            for number in range(71):
                last = Scope(daemon, f"{durable}{number}").create(durable=durable)
        last.put("a", np.zeros(4000, np.float32))
        with pytest.raises(ServerError, match=r"429 .*--max-tenant-bytes"):
            last.put("b", np.zeros(4000, np.float32))
        last.delete()
        last.create(durable=durable).put("b", np.zeros(4000, np.float32))


def test_tenants_and_anonymous_callers_are_kept_apart(start, tmp_path):
    keys = {name: name * 20 for name in ("ada", "bob", "root")}
    (tmp_path / "keys").write_text(f"{keys['ada']} ada write\n{keys['bob']} bob write\n{keys['root']} ada admin\n")
    daemon = start("--keys", tmp_path / "keys", "--allow-anonymous", key=keys["root"])
    ada, bob, anyone = (daemon.client({"X-API-Key": keys[name]} if name else {}) for name in ("ada", "bob", ""))
    Scope(ada, "secret").create().add(5, "k")
    Scope(ada, "fleeting").create(durable=False)
    assert bob.call("GET", "/api/v1/scopes")["scopes"] == []
    for stranger in (bob, anyone):
        assert Scope(stranger, "secret").try_add().status == 404
        assert stranger.request("POST", "/api/v1/scopes", {"parent": "secret"}).status == 404
    assert Scope(bob, "secret").create().add(1, "k") == 1
    ada.infer("counter", {"step": np.int64(1)}, sequence_id=1, sequence_start=True)
    with pytest.raises(ServerError, match="START"):
        bob.infer("counter", {"step": np.int64(1)}, sequence_id=1)

    parent = Scope(anyone, anyone.call("POST", "/api/v1/scopes")["id"])
    parent.add(2)
    child = Scope(anyone, anyone.call("POST", "/api/v1/scopes", {"parent": parent.id})["id"])
    assert parent.id not in str([child.describe(), child.find("counter/count")])
    assert child.request("POST", "/fork", {"id": "chosen"}).status == 403
    assert (child.request("PUT").status, anyone.request("GET", "/api/v1/scopes").status) == (401, 401)
    assert [b"did you mean" in each.request("GET", "/v2/models/countre").body for each in (bob, anyone)] == [
        True,
        False,
    ]


def test_the_default_scope_serves_requests_that_name_none(start):
    daemon = start("--default-scope", "main")
    assert [daemon.run("counter", {"step": 2})["up"] for _ in "12"] == [2, 4]
    daemon.restart()
    assert Scope(daemon, "main").count() == 4
    Scope(daemon, "main").delete()
    assert daemon.run("counter", {"step": 1})["up"] == 1


def test_cold_scopes_leave_memory_and_come_back(start):
    daemon = start("--scope-cache", "8K")
    root = Scope(daemon, "root").create()
    root.put("shared", 7)
    scopes = [root.child(str(number)) for number in range(30)]
    for _ in "12":
        for number, scope in enumerate(scopes):
            scope.add(number)
    assert [(scope.count(), scope.get("shared")) for scope in scopes] == [(2 * number, 7) for number in range(30)]
    wait_until(lambda: metric(daemon, "tensord_scopes_cached_bytes") <= 8192, "the cache to fit its budget")
    assert metric(daemon, "tensord_scope_loads_total") >= 30

    root.put("larger than the cache", np.zeros(4000))
    loads = metric(daemon, "tensord_scope_loads_total")
    assert [root.add() for _ in range(3)] == [1, 2, 3]
    assert metric(daemon, "tensord_scope_loads_total") == loads


@pytest.mark.full
def test_what_expires_gives_its_room_back(start):
    daemon = start("--max-scopes", 1, "--idempotency-ttl", "1ms", "--sequence-idle", "1ms")
    daemon.infer("counter", {"step": np.int64(1)}, sequence_id=1, sequence_start=True)
    for durable in (True, False):
        Scope(daemon, f"brief{durable}").create(durable=durable, ttl_seconds=0.001)
        scope = Scope(daemon, f"next{durable}")
        wait_until(lambda s=scope, d=durable: s.request("PUT", "", {"durable": d}).status == 200, "the sweep")
        scope.add(1, "k")
        wait_until(lambda s=scope: s.add(1, "k") > 1, "the key to be forgotten")
    assert metric(daemon, "tensord_sequences") == 0


def test_an_expired_parent_takes_its_children_in_memory_and_the_default_scope_starts_again(start):
    daemon = start("--default-scope", "main")
    parent, main = Scope(daemon, "parent").create(), Scope(daemon, "main")
    parent.child("child", durable=False).add()
    main.add(5)
    for scope in (main, parent):
        scope.post("expire", ttl_seconds=0.001)
    wait_until(lambda: not parent.exists(), "the expiry")
    assert "child" not in [item["id"] for item in daemon.call("GET", "/api/v1/scopes")["scopes"]]
    wait_until(lambda: metric(daemon, "tensord_scopes_in_memory") == 0, "the child's room to come back", 20)
    assert main.add(1) == 1
