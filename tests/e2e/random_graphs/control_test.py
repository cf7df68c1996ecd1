"""Random Ifs, Whiles, Switches, lists and assignments against NumPy, and their gradients against differences."""

import itertools
import random

import numpy as np

from tests.support.client import ServerError
from tests.support.graphs import node
from tests.support.random_graphs.graph import many_seeds
from tests.support.random_graphs.judge import answer
from tests.support.training import gradients, new_scope

HEAD = [
    *(node(name, "Input", dtype="float64", shape=["size"]) for name in "xy"),
    node("flag", "Input", dtype="bool", shape=[]),
    node("trips", "Input", dtype="int64", shape=[]),
    node("w", "Variable", dtype="float64", initializer=0.7),
    node("total", "Variable", dtype="float64", initializer=0),
]


class Block:
    """A graph or a subgraph, with what each node means in NumPy. Every tensor has the shape of `x`."""

    def __init__(self, draw, names, assigns, depth, tensors, lists, length):
        self.draw, self.names, self.assigns, self.depth = draw, names, assigns, depth
        self.tensors, self.lists = list(tensors), list(lists)
        self.nodes, self.meanings, self.targets = [], [], []
        for _ in range(length):
            kinds = [self.arithmetic] * 4 + [self.reshape, self.switch, self.make_list]
            kinds += [self.branch, self.loop] * 2 * (depth > 0) + [self.insert, self.read] * bool(self.lists)
            draw.choice(kinds + [self.assign] * 2 * assigns)()

    def evaluate(self, outer, outputs):
        values = dict(outer)
        for name, meaning in self.meanings:
            values[name] = meaning(values)
        return [values[name] for name in outputs]

    def add(self, op, *inputs, **keys):
        self.nodes.append(node(f"v{next(self.names)}", op, *inputs, **keys))
        return self.nodes[-1]["name"]

    def define(self, among, name, meaning):
        among.append(name)
        self.meanings.append((name, meaning))

    def recent(self, among):
        return self.draw.choice(among[-3:] if self.draw.random() < 0.6 else among)

    def nested(self, tensors=(), lists=()):
        tensors, lists = [*self.tensors, *tensors], [*self.lists, *lists]
        return Block(self.draw, self.names, self.assigns, self.depth - 1, tensors, lists, self.draw.randrange(4))

    def results(self, with_list):
        return [self.recent(self.tensors), self.recent(self.tensors)] + ([self.recent(self.lists)] if with_list else [])

    def define_results(self, name, first, count, meaning):
        """Two tensors and perhaps a list, from the node's output `first` on."""
        self.meanings.append((f"{name} results", meaning))
        for at in range(count):
            among = self.lists if at == 2 else self.tensors
            self.define(among, f"{name}:{first + at}", lambda v, at=at: v[f"{name} results"][at])

    def condition(self):
        """It is known when the plan is compiled, when it is bound, or only in the run."""
        x, fixed = self.recent(self.tensors), self.draw.random() < 0.5
        match self.draw.randrange(4):
            case 0:
                return self.add("Identity", fixed), lambda v: fixed
            case 1:
                return self.add("Greater", self.add("Size", x), 2), lambda v: v[x].size > 2
            case 2:
                return "flag", lambda v: v["flag"]
        return self.add("Greater", self.add("ReduceSum", x, keepdims=0), 0.123), lambda v: v[x].sum() > 0.123

    def arithmetic(self):
        binary = [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply)]
        op, function = self.draw.choice([*binary, ("Tanh", np.tanh), ("Sin", np.sin), ("Identity", np.positive)])
        inputs = [self.recent(self.tensors), self.recent([*self.tensors, "w"])][: function.nin]
        self.define(self.tensors, self.add(op, *inputs), lambda v: function(*(v[name] for name in inputs)))

    def reshape(self):
        x, like = self.results(False)
        name = self.add("Reshape", self.add("Reshape", x, [-1, 1]), self.add("Shape", like))
        self.define(self.tensors, name, lambda v: v[x])

    def switch(self):
        (x, y), (condition, holds) = self.results(False), self.condition()
        fork = self.add("Switch", x, condition)
        name = self.add("Merge", self.add("Cos", f"{fork}:0"), self.add("Mul", f"{fork}:1", y))
        self.define(self.tensors, name, lambda v: v[x] * v[y] if holds(v) else np.cos(v[x]))

    def branch(self):
        condition, holds = self.condition()
        no, yes = self.nested(), self.nested()
        outputs = {block: block.results(bool(self.lists)) for block in (no, yes)}
        no_graph, yes_graph = ({"nodes": b.nodes, "outputs": outputs[b], "targets": b.targets} for b in (no, yes))
        name = self.add("If", condition, then_branch=yes_graph, else_branch=no_graph)
        self.targets += [name] * bool(no.targets or yes.targets)

        def meaning(v):
            taken = yes if holds(v) else no
            return taken.evaluate(v, outputs[taken])

        self.define_results(name, 0, len(outputs[no]), meaning)

    def loop(self):
        initial = self.results(self.lists and self.draw.random() < 0.6)
        count, *carried = (f"v{next(self.names)}" for _ in range(1 + len(initial)))
        body, limit = self.nested(carried[:2], carried[2:]), self.draw.choice([0, 1, 3, "trips"])
        outputs, more = body.results(len(initial) > 2), body.add("Add", count, 1)
        test = {"nodes": [node(f"{count}_left", "Less", count, limit)], "outputs": [f"{count}_left"]}
        trip = {"nodes": body.nodes, "outputs": [more, *outputs], "targets": body.targets}
        inputs = {"inputs": [count, *carried]}
        name = self.add("While", 0, *initial, cond=inputs | test, body=inputs | trip)
        self.targets += [name] * bool(body.targets)

        def meaning(v):
            values = [v[name] for name in initial]
            for _ in range(v.get(limit, limit)):
                values = body.evaluate(v | dict(zip(carried, values, strict=True)), outputs)
            return values

        self.define_results(name, 1, len(initial), meaning)

    def make_list(self):
        x, y = self.results(False)
        self.define(self.lists, self.add("SequenceConstruct", x, y), lambda v: [v[x], v[y]])

    def insert(self):
        items, x, front = self.recent(self.lists), self.recent(self.tensors), self.draw.random() < 0.5
        name = self.add("SequenceInsert", items, x, *[0] * front)
        self.define(self.lists, name, lambda v: [v[x], *v[items]] if front else [*v[items], v[x]])

    def read(self):
        items, at = self.recent(self.lists), self.draw.choice([0, 1, -1, None, None])
        if at is None:
            name = self.add("ReduceMean", self.add("ConcatFromSequence", items, axis=0, new_axis=1), [0], keepdims=0)
            self.define(self.tensors, name, lambda v: np.mean(v[items], 0))
        else:
            self.define(self.tensors, self.add("SequenceAt", items, at), lambda v: v[items][at])

    def assign(self):
        x = self.recent(self.tensors)
        name = self.add("AssignAdd", "total", self.add("ReduceMean", x, keepdims=0))
        self.define(self.targets, name, lambda v: v["added"].append(v[x].mean()))


def check_gradients(daemon, block, feeds, output, seed):
    values = feeds | {"w": np.array(0.7)}
    found = answer(gradients, daemon, "random", feeds, of=output, wrt=["x", "w"])
    if isinstance(found, ServerError):
        assert "every past state of a list" in found.message, f"seed {seed}"
        return
    for name, actual in found.items():
        steps = 1e-6 * np.eye(actual.size).reshape(-1, *actual.shape)
        ends = [[block.evaluate(values | {name: values[name] + d}, [output])[0].sum() for d in (s, -s)] for s in steps]
        expected = [(after - before) / 2e-6 for after, before in ends]
        np.testing.assert_allclose(actual.ravel(), expected, 1e-4, 1e-5, err_msg=f"seed {seed}, by {name}")


def check_graph(daemon, seed):
    block = Block(random.Random(seed), itertools.count(), seed % 2, 2, ["x", "y"], [], 9)
    outputs = list(dict.fromkeys([block.tensors[-1], *block.results(False)]))
    seen = node("seen", "Read", "total", after=block.targets)
    daemon.upload("random", {"nodes": [*HEAD, *block.nodes, seen], "outputs": [*outputs, "seen"]})
    noise = np.random.default_rng(seed)
    for size in (2, 3, 200 if seed % 8 else 2600):
        feeds = {name: noise.uniform(-1, 1, size) for name in "xy"}
        feeds |= {"flag": bool(noise.integers(2)), "trips": int(noise.integers(4))}
        added = []
        expected = block.evaluate(feeds | {"w": 0.7, "added": added}, outputs)
        actual = daemon.run("random", feeds, scope=new_scope(daemon, durable=False) if block.targets else None)
        for name, value in zip([*outputs, "seen"], [*expected, sum(added)], strict=True):
            np.testing.assert_allclose(actual[name], value, 1e-7, 1e-9, err_msg=f"seed {seed}, {name}")
        if size == 3 and not block.targets:
            check_gradients(daemon, block, feeds, outputs[0], seed)


@many_seeds(30, 2000)
def test_control_flow_matches_numpy(daemon, seeds):
    for seed in seeds:
        check_graph(daemon, seed)
