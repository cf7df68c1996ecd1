"""Each member of a batch gets what it would alone, whatever the graph."""

import numpy as np
from onnx import TensorProto

from tests.support.client import decode_v2, encode_v2
from tests.support.random_graphs import ops, patterns
from tests.support.random_graphs.graph import ROWS, RandomGraph, Unfit, many_seeds
from tests.support.random_graphs.judge import answer, assert_agree
from tests.support.random_graphs.streams import STATE, add_state, keep, sequence

INFER = "/v2/models/random/infer"
STEPS = 3
# At least three, since that many runs of a shape go singly before any batch.
MEMBERS = 4


def remember(g, x):
    add_state(g, x)
    y = g.Add(x, STATE)
    kept = g.attempt(g.pick(*ops.STEPS), y) if g.chance(0.3) else g.Tanh(y)
    if not kept or g.shape(kept) != g.shape(x):
        raise Unfit
    keep(g, kept)
    return y


def make_graph(seed):
    g = RandomGraph(seed, slips=(0, 0.03)[seed % 2], openness=(0, 0, 0.1)[seed % 3])
    steps = g.pick(ops.STEPS, ops.STEPS, ops.STEPS + patterns.STEPS)
    x = g.grow(steps, g.integer(1, 3))
    if g.chance(0.3) and (y := g.attempt(remember, x)):
        g.grow(steps, 1, y)
    if g.chance(0.15):
        g.hide_a_rank()
    g.slips = 0
    # Too much work for the event loop, which does not batch.
    g.fetch(g.ReduceSum(g.Sin(g.Cast(g.Mul(g.feed(g.normal(1, 1), [0]), g.normal(2000)), to=TensorProto.DOUBLE)), [1]))
    return g


def check_graph(server, seed):
    """How many runs batching saved."""
    g = make_graph(seed)
    server.upload("random", g.model())
    streams = STATE in g.inputs

    def request(feeds, member, step):
        return encode_v2(feeds, parameters=sequence(member, step, STEPS) if streams else {})

    def read(reply):
        return answer(lambda: decode_v2(reply.ok()))

    for rows in (1, g.pick(2, 3, ROWS)):
        rounds = [[g.other_feeds(rows) for _ in range(MEMBERS)] for _ in range(STEPS if streams else 1)]
        if g.chance(0.3):
            rounds[0][0]["x0"].flat[0] = np.nan
        requests = [[request(feeds, k, step) for k, feeds in enumerate(each)] for step, each in enumerate(rounds)]
        alone = [[read(server.request("POST", INFER, *one)) for one in each] for each in requests]
        # With one row, the number of members is a size that some other axis may have by chance.
        for members in range(2, MEMBERS + 1) if rows == 1 else [g.integer(2, MEMBERS)]:
            for step, each in enumerate(requests):
                for k, reply in enumerate(server.volley(INFER, each[:members])):
                    assert_agree(g, rounds[step][k], read(reply), alone[step][k], f"seed {seed}, {members} of {rows}")
    saved = server.runs_saved("random")
    server.call("DELETE", "/api/v1/models/random")
    return saved


@many_seeds(40, 3000)
def test_members_get_what_they_would_alone(server, seeds):
    assert sum(check_graph(server, seed) for seed in seeds), "nothing was batched"
