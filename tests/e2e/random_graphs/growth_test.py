"""A state that grows in place, and its near misses, against ONNX Runtime with the state passed by hand."""

import numpy as np

from tests.support import oracle
from tests.support.random_graphs import ops, patterns
from tests.support.random_graphs.graph import REFUSALS, ROWS, RandomGraph, Unfit, many_seeds
from tests.support.random_graphs.judge import answer, assert_agree
from tests.support.random_graphs.streams import NEXT, STATE, add_state, keep, sequence

STEPS = 4
# ONNX Runtime lets these two run on sizes that they were not made for.
USES = [step for step in ops.STEPS if step not in (ops.rearrange_image, ops.classical)]


def attend_to(g, cache):
    cache = g.ranked(cache, 2, 5)
    swapped = [*range(g.rank(cache) - 2), g.rank(cache) - 1, g.rank(cache) - 2]
    scores = g.MatMul(g.normal(2, g.shape(cache)[-1]), g.Transpose(cache, perm=swapped))
    return g.MatMul(g.Softmax(scores), cache)


def use(g, x):
    """Any step that needs no feed of the state's own size."""
    feeds = len(g.feeds)
    y = g.pick(attend_to, g.pick(*USES), g.pick(*patterns.STEPS))(g, x)
    if len(g.feeds) > feeds:
        raise Unfit
    return y


def make_graph(seed):
    g = RandomGraph(seed, slips=0, openness=0)
    shape = g.integers(g.integer(0, 3), 2, 4)
    shape.insert(g.integer(0, len(shape)), ROWS)
    x = g.feed(g.normal(*shape), [shape.index(ROWS)])
    axis = add_state(g, x) - g.pick(0, len(shape))
    old = g.pick(STATE, STATE, STATE, g.Identity(STATE), g.Neg(STATE))
    whole = g.Concat(*g.pick(*[(old, x)] * 4, (x, old), (old, x, x), (old, old), (old, g.Tanh(old))), axis=axis)
    rival = g.Concat(old, g.Neg(x), axis=axis)
    g.fetch(g.Neg(x))
    for source in (whole, g.pick(whole, old, rival)):
        g.grow([use], 1, source) if g.chance(0.7) else g.fetch(source)
    keep(g, g.pick(*[whole] * 4, g.Slice(whole, [-3], [99], [axis]), g.Neg(whole)))
    return g, axis


def check_graph(server, seed):
    g, axis = make_graph(seed)
    server.upload("random", g.model())
    session = oracle.open_session(g.model(), optimise=False)
    state = np.take(g.values[STATE], [0], axis)
    for step in range(STEPS):
        feeds = g.other_feeds(g.integer(1, 3))
        try:
            expected = oracle.run_reference(session, feeds | {STATE: state})
        except REFUSALS:
            break
        actual = answer(server.infer, "random", feeds, **sequence(seed, step, STEPS))
        feeds[STATE], state = state, expected.pop(NEXT)
        assert_agree(g, feeds, actual, expected, f"seed {seed}, step {step}")
    server.call("DELETE", "/api/v1/models/random")


@many_seeds(12, 500)
def test_streams_match_onnx_runtime(server, seeds):
    for seed in seeds:
        check_graph(server, seed)
