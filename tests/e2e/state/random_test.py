"""Random calls from concurrent clients, against a plain model of the tree.

Each client has a subtree of its own, which it can predict exactly. All hang from one root that they all write to; there
the versions in the replies put the writes in one order, and every read must fit it.
"""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from tests.support.scopes import Scope

NAMES = ["a", "b", "counter/count", "counter/mirror"]


@dataclass
class Node:
    parent: str | None
    durable: bool
    values: dict = field(default_factory=dict)


class Player:
    def __init__(self, client, number):
        self.client, self.chance = client, random.Random(number)
        self.ids = [f"{number}-{letter}" for letter in "pqrstuv"]
        self.tree, self.root_writes, self.root_reads = {}, [], []

    def lineage(self, scope_id):
        while scope_id in self.tree:
            yield scope_id
            scope_id = self.tree[scope_id].parent

    def find(self, scope_id, name):
        holder = next((at for at in self.lineage(scope_id) if name in self.tree[at].values), None)
        return (self.tree[holder].values[name], holder) if holder else (0 if "/" in name else None, None)

    def expect(self, scope, status, *request):
        reply = scope.request(*request)
        assert reply.status == (status if scope.id in self.tree else 404), (scope.id, request, reply.body)
        return reply.json() if reply.status == 200 else None

    def create(self, scope):
        parent, durable = self.chance.choice(["root", *self.ids]), self.chance.random() < 0.7
        status = scope.request("PUT", "", {"parent": parent, "durable": durable}).status
        if parent != "root" and parent not in self.tree:
            assert status == 404
        elif known := self.tree.get(scope.id):
            assert status == (200 if (known.parent, known.durable) == (parent, durable) else 409)
        elif durable and parent != "root" and not self.tree[parent].durable:
            assert status == 400
        else:
            assert status == 200
            self.tree[scope.id] = Node(parent, durable)

    def put(self, scope):
        name, value = self.chance.choice(NAMES), self.chance.randrange(1000)
        if self.expect(scope, 200, "PUT", f"/variables/{name}", value):
            self.tree[scope.id].values[name] = value

    def get(self, scope):
        name = self.chance.choice(NAMES)
        value, holder = self.find(scope.id, name)
        if found := self.expect(scope, 404 if value is None else 200, "GET", f"/variables/{name}"):
            assert (found["data"], found["scope"]) == (value, holder)

    def erase(self, scope):
        names = self.chance.sample(NAMES, 2)
        if self.expect(scope, 200, "POST", "/erase", {"names": names}):
            for name in names:
                self.tree[scope.id].values.pop(name, None)

    def rename(self, scope):
        old, new = self.chance.sample(NAMES, 2)
        values = self.tree[scope.id].values if scope.id in self.tree else {}
        status = 404 if old not in values else 409 if new in values else 200
        if self.expect(scope, status, "POST", "/rename", {"from": old, "to": new}):
            values[new] = values.pop(old)

    def add(self, scope):
        reply = scope.try_add(3, self.chance.choice([None, str(self.chance.random())]))
        assert reply.status == (200 if scope.id in self.tree else 404)
        if reply.status == 200:
            count, mirror = self.find(scope.id, NAMES[2])[0] + 3, self.find(scope.id, NAMES[3])[0] - 3
            self.tree[scope.id].values |= {NAMES[2]: count, NAMES[3]: mirror}
            assert [output["data"] for output in reply.json()["outputs"].values()] == [count, mirror]

    def fork(self, scope):
        target = self.chance.choice(self.ids)
        if self.expect(scope, 409 if target in self.tree else 200, "POST", "/fork", {"id": target}):
            seen = {name: self.find(scope.id, name) for name in NAMES}
            values = {name: value for name, (value, holder) in seen.items() if holder}
            self.tree[target] = Node(None, self.tree[scope.id].durable, values)

    def delete(self, scope):
        path = self.chance.choice(["", "/children"])
        if self.expect(scope, 200, "DELETE", path) is not None:
            below = {at for at in self.tree if scope.id in list(self.lineage(at))[1 if path else 0 :]}
            self.tree = {at: node for at, node in self.tree.items() if at not in below}

    def describe(self, scope):
        if found := self.expect(scope, 200, "GET"):
            node = self.tree[scope.id]
            local = [name for name in found["variables"] if name != "stamp"]
            assert (found["parent"], found["durable"], local) == (node.parent, node.durable, sorted(node.values))

    def list_children(self, scope):
        after = self.chance.choice(["", *self.ids])
        if page := self.expect(scope, 200, "GET", f"/children?limit=2&after={after}"):
            children = sorted(at for at, node in self.tree.items() if node.parent == scope.id and at > after)
            assert [item["id"] for item in page["scopes"]] == children[:2]

    def write_root(self, _):
        stamp = self.chance.randrange(2**60)
        reply = Scope(self.client, "root").request("PUT", "/variables/stamp", stamp).ok()
        self.root_writes.append((reply.json()["version"], stamp))

    def read_root(self, scope):
        if scope.id in self.tree and self.tree[list(self.lineage(scope.id))[-1]].parent == "root":
            self.root_reads.append((self.root_writes[-1][0], int(scope.get("stamp"))))

    def play(self, turns):
        moves = [self.create, self.put, self.get, self.add] * 3 + [self.write_root, self.read_root] * 2
        moves += [self.erase, self.rename, self.fork, self.delete, self.describe, self.list_children]
        self.write_root(None)
        for _ in range(turns):
            self.chance.choice(moves)(Scope(self.client, self.chance.choice(self.ids)))

    def check_after_restart(self):
        self.client.close()
        self.tree = {at: node for at, node in self.tree.items() if node.durable}
        for scope_id in self.ids:
            self.describe(Scope(self.client, scope_id))
            for _ in NAMES:
                self.get(Scope(self.client, scope_id))


@pytest.mark.parametrize(("clients", "turns"), [(4, 200), pytest.param(12, 1000, marks=pytest.mark.full)])
def test_concurrent_clients_agree_with_a_model_of_the_tree(start, clients, turns):
    daemon = start("--scope-cache", "6K", "--threads", 4)
    first = Scope(daemon, "root").create().describe()["version"] + 1
    players = [Player(daemon.client(), number) for number in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda player: player.play(turns), players))

    writes = sorted(write for player in players for write in player.root_writes)
    assert [version for version, _ in writes] == list(range(first, first + len(writes)))
    version_of = {stamp: version for version, stamp in writes}
    for player in players:
        seen = [version_of[stamp] for _, stamp in player.root_reads]
        assert seen == sorted(seen), "a read went back in time"
        assert all(version_of[stamp] >= own for own, stamp in player.root_reads), "a read missed an earlier write"

    daemon.restart()
    assert Scope(daemon, "root").get("stamp") == writes[-1][1]
    for player in players:
        player.check_after_restart()
