"""The Attention op with every optional input, against ONNX's own reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support import oracle
from tests.support.client import ServerError
from tests.support.network import Network


def add_attention(net, dtype):
    batch, shared_heads, group = net.integers(3, 1, 3)
    heads, (size, value_size) = shared_heads * group, net.integers(2, 1, 20)
    queries, keys, past = net.pick(1, 3, 18, 70), net.pick(1, 7, 140), net.pick(0, 0, 5)
    open_axes = net.pick((), (0, 2))
    attributes = {"is_causal": net.integer(0, 1), **net.pick({}, {"scale": 0.3})}

    def stack(count, time, features, flat=False):
        x = net.normal(batch, count, time, features).astype(dtype)
        return net.feed(x.swapaxes(1, 2).reshape(batch, time, -1), (0, 1)) if flat else net.feed(x, open_axes)

    flat = net.pick(False, True)
    if flat:
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared_heads}
    inputs = [stack(heads, queries, size, flat), *(stack(shared_heads, keys, n, flat) for n in (size, value_size))]
    shape = net.pick((queries, past + keys), (batch, 1, queries, past + keys), (batch, heads, queries, past + keys))
    visible = net.random.random(shape) < 0.7
    visible[..., 0] = True
    # The reference turns a boolean mask into NaN when the op is also causal.
    masks = [None, np.where(visible, net.normal(*shape), -np.inf).astype(dtype)] + [visible] * (
        1 - attributes["is_causal"]
    )
    mask = net.pick(*masks)
    inputs.append(None if mask is None else net.feed(mask))
    if past:
        net.fetch(
            *net.Attention(
                *inputs, *(stack(shared_heads, past, n) for n in (size, value_size)), outputs=3, **attributes
            )
        )
    else:
        net.fetch(net.Attention(*inputs, **attributes))


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dtype", "cases", "tolerance"), [("float32", 40, 1e-5), ("float64", 6, 1e-7), ("float16", 6, 2e-3)]
)
def test_matches_the_reference(run_onnx, dtype, cases, tolerance):
    net = Network(opset=23)
    for _ in range(cases):
        add_attention(net, dtype)
    expected = ReferenceEvaluator(net.model()).run(None, net.feeds)
    oracle.assert_outputs_close(
        run_onnx(net.model(), net.feeds), dict(zip(net.outputs, expected, strict=True)), tolerance
    )


@pytest.mark.parametrize("queries", [2, 20])
def test_nan_stays_in_its_own_query_and_no_keys_give_zeros(run_onnx, queries):
    net = Network(opset=23)
    q = net.normal(1, 1, queries, 4)
    q[0, 0, 1, 2] = np.nan
    for keys in (6, 0):
        net.fetch(net.Attention(net.feed(q), *(net.feed(net.normal(1, 1, keys, 4), (2,)) for _ in "kv")))
    poisoned, empty = run_onnx(net.model(), net.feeds).values()
    np.testing.assert_array_equal(np.isnan(poisoned), np.broadcast_to(np.isnan(q).any(-1, keepdims=True), q.shape))
    np.testing.assert_array_equal(empty, np.zeros_like(q))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_query_that_may_see_no_key_gives_zeros(run_onnx, dtype):
    net = Network(opset=24)
    x = net.normal(2, 1, 3, 4).astype(dtype)
    net.fetch(net.Attention(*(net.feed(x) for _ in "qkv"), net.feed(np.diag([False, True, True]))))
    net.fetch(net.Attention(*(net.feed(x) for _ in "qkv"), None, None, None, net.feed(np.array([0, 1]))))
    masked, padded = run_onnx(net.model(), net.feeds).values()
    oracle.assert_close(masked, x * np.array([[0], [1], [1]], dtype))
    oracle.assert_close(padded, np.stack([np.zeros_like(x[0]), x[1][:, [0, 0, 0]]]))


@pytest.mark.parametrize("queries", [1, 20])
def test_a_long_sequence_averages_exactly(run_onnx, queries):
    net = Network(opset=23)
    keys = np.zeros((1, 1, 200_000, 1), np.float32)
    net.fetch(net.Attention(net.feed(net.normal(1, 1, queries, 1)), net.feed(keys), net.feed(keys + 0.1)))
    np.testing.assert_allclose(*run_onnx(net.model(), net.feeds).values(), 0.1, rtol=5e-5)


def test_keys_and_values_of_different_lengths_are_refused(run_onnx):
    net = Network(opset=23)
    net.fetch(net.Attention(*(net.feed(net.normal(1, 2, time, 4), (2,)) for time in (3, 5, 6))))
    with pytest.raises(ServerError, match=r"\[1, 2, 3, 5\].*\[1, 2, 6, 4\]"):
        run_onnx(net.model(), net.feeds)
