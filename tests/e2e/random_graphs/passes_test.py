"""Near misses of each pattern: the optimised plan gives what ONNX Runtime does, and what the plain path does."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.support.client import ServerError
from tests.support.daemon import Daemon
from tests.support.random_graphs import ops, patterns
from tests.support.random_graphs.graph import ROWS, RandomGraph, many_seeds
from tests.support.random_graphs.judge import answer, assert_agree
from tests.support.scopes import Scope

# What byte a NaN becomes is not defined, and a ConvTranspose may pass one to its neighbours (docs/kernels.md).
NOT_TO_POISON = {"QuantizeLinear", "DynamicQuantizeLinear", "ConvTranspose"}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("no-models"), "--plain") as daemon:
        yield daemon


def nest(g):
    """Moves all its nodes into both branches of an If, where feeds and weights are captured."""
    results = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(g.outputs)]
    branch = helper.make_graph(g.nodes, "branch", [], results)
    g.outputs = [f"outer_{result.name}" for result in results]
    g.values |= {outer: g.values[inner.name] for outer, inner in zip(g.outputs, results, strict=True)}
    g.nodes = [helper.make_node("If", [g.given(True)], g.outputs, then_branch=branch, else_branch=branch)]


def poisoned(g, poison):
    feeds = {name: value.copy() for name, value in g.feeds.items()}
    victim = g.pick(*(x for name, x in feeds.items() if x.dtype == np.float32 and name not in g.always_finite))
    victim.flat[g.integer(0, victim.size - 1)] = poison
    return feeds


def changed(weight):
    other = weight * 0.75 if weight.dtype.kind == "f" else np.where(weight > 0, weight - 1, weight + 1)
    return np.asarray(other).astype(weight.dtype)


def check_graph(optimised, plain, seed):
    g = RandomGraph(seed, slips=(0, 0.03, 0.1)[seed % 3], openness=(0, 0.3)[seed % 2])
    g.grow(g.pick(patterns.STEPS, patterns.STEPS, patterns.STEPS + ops.STEPS, ops.STEPS), g.integer(1, 3))
    poisons = () if NOT_TO_POISON & {node.op_type for node in g.nodes} else (np.nan, g.pick(np.inf, -np.inf))
    if g.chance(0.15):
        g.hide_a_rank()
    if g.chance(0.1) and not any(node.domain for node in g.nodes):
        nest(g)
    model = g.model()
    for server in (optimised, plain):
        server.upload("random", model)

    def compare(what, feeds, scope=None):
        answers = [answer(server.infer, "random", feeds, scope=scope) for server in (optimised, plain)]
        # Empty feeds and changed sizes can break a Reshape that the optimised plan has no need to run.
        if not (isinstance(answers[1], ServerError) and (scope or what == "0 rows")):
            assert_agree(g, feeds, *answers, f"seed {seed}, {what}")

    reference = {name: g.values[name] for name in g.outputs}
    for what, server in (("plain", plain), ("optimised", optimised)):
        assert_agree(g, g.feeds, answer(server.infer, "random", g.feeds), reference, f"seed {seed}, {what}")
    for rows in (1, g.pick(0, 2, 3, 4)):
        compare(f"{rows} rows", g.other_feeds(rows))
    for poison in poisons:
        compare(f"with {poison}", poisoned(g, poison))

    # A weight that decides a shape is refused.
    scopes = [Scope(server, f"random-{seed}").create(durable=False) for server in (optimised, plain)]
    for name in g.random.permutation(list(g.weights))[:3]:
        value = changed(g.weights[name])
        if all(answer(scope.put, f"random/{name}", value) is None for scope in scopes):
            g.weights[name] = value
            compare(f"{name} overridden", g.other_feeds(ROWS), scopes[0].id)
    for scope in scopes:
        scope.delete()


@many_seeds(60, 4000)
def test_optimised_plans_agree(daemon, plain, seeds):
    for seed in seeds:
        check_graph(daemon, plain, seed)
