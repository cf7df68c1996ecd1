"""Each spelling that exporters use becomes one step, near misses do not, and both give ONNX Runtime's answer."""

import numpy as np
import pytest
from numpy import float32

from tests.support import oracle
from tests.support.network import Network
from tests.support.plans import planned_ops

ROOT_TWO, ROOT_TWO_OVER_PI = float32(2**0.5), float32((2 / np.pi) ** 0.5)
ONE, HALF = float32(1), float32(0.5)


def tokens(net, *shape):
    """Each such feed has open sizes of its own."""
    return net.feed(net.normal(*shape), range(len(shape) - 1))


def check(check_onnx, net):
    check_onnx(net.model(), net.feeds, 1e-5)
    return planned_ops(net.model(), net.feeds)


def gelu_tanh(net, x, cube, factor=0.044715):
    inner = net.Mul(net.Add(x, net.Mul(float32(factor), cube)), ROOT_TWO_OVER_PI)
    return net.Mul(net.Mul(HALF, x), net.Add(ONE, net.Tanh(inner)))


ACTIVATIONS = [
    lambda net, x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, ROOT_TWO)), ONE)), HALF),
    lambda net, x: net.Mul(x, net.Mul(HALF, net.Add(ONE, net.Erf(net.Mul(x, 1 / ROOT_TWO))))),
    lambda net, x: gelu_tanh(net, x, net.Pow(x, float32(3))),
    lambda net, x: gelu_tanh(net, x, net.Mul(x, net.Mul(x, x))),
    lambda net, x: net.Mul(x, net.Sigmoid(x)),
    lambda net, x: net.Mul(net.Sigmoid(net.Mul(float32(1.702), x)), x),
    lambda net, x: net.Mul(x, net.HardSigmoid(x, alpha=1 / 6)),
    lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, float32(3)), float32(0), float32(6))), float32(6)),
    lambda net, x: net.Clip(x, -ONE, HALF),
    lambda net, x: net.LeakyRelu(x, alpha=0.3),
    lambda net, x: net.Tanh(x),
    lambda net, x: net.Relu(x),
]


def test_a_product_takes_in_its_scale_bias_residual_and_activation(check_onnx):
    net = Network()
    for activation in ACTIVATIONS:
        depth, columns = net.integers(2, 2, 70)
        product = net.MatMul(tokens(net, 2, 7, depth), net.normal(depth, columns) / 4)
        product = net.Div(net.Add(net.normal(columns), product), float32(3))
        net.fetch(activation(net, net.Add(tokens(net, 2, 7, columns), product)))
    assert check(check_onnx, net) == {"Dense": len(ACTIVATIONS)}


def test_near_misses_keep_their_own_arithmetic(check_onnx):
    net = Network()
    x, other = tokens(net, 3, 20), tokens(net, 3, 20)
    net.fetch(
        net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, float32(1.4))), ONE)), HALF),
        net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(other, ROOT_TWO)), ONE)), HALF),
        gelu_tanh(net, x, net.Pow(x, float32(3)), factor=0.05),
        net.Mul(x, net.HardSigmoid(x)),
        net.Div(net.Sub(x, net.ReduceMean(x, [0])), net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [0]), HALF))),
        net.Div(other, net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [-1]), ONE))),
        net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(other)), axis=0), other),
    )
    fused = {"Gelu", "HardSwish", "LayerNormalization", "RMSNormalization", "FusedAttention"}
    assert not fused & check(check_onnx, net).keys()


@pytest.mark.parametrize("shapes", [((1, 5), (4, 5)), ((4, 5), (4, 1)), ((4, 1), (1, 5)), ((1, 5), (0, 5))])
def test_a_residual_may_turn_out_to_broadcast(check_onnx, shapes):
    net = Network()
    product = net.MatMul(tokens(net, *shapes[0], 9), net.normal(9, 20))
    net.fetch(net.Sigmoid(net.Add(product, tokens(net, *shapes[1], 20))))
    assert set(check(check_onnx, net)) <= {"Dense"}


def test_a_flattened_gemm_is_one_step(check_onnx):
    net = Network()
    x = tokens(net, 2, 5, 3, 4)
    flat = net.Gemm(net.Reshape(x, [-1, 12]), net.normal(8, 12), net.normal(8), transB=1, alpha=0.5, beta=2.0)
    shape = net.Concat(net.Shape(x, end=2), [8], axis=0)
    net.fetch(net.Add(net.Relu(net.Reshape(flat, shape)), ONE))
    rows = net.Gemm(net.Reshape(tokens(net, 4, 1, 6), [-1, 6]), net.normal(6, 10))
    net.fetch(net.Reshape(rows, [0, 0, 1]))
    assert check(check_onnx, net) == {"Dense": 2, "Add": 1, "Reshape": 2}


def test_transposes_become_strides(check_onnx):
    net = Network()
    for perm in ([0, 2, 1, 3], [1, 0, 3, 2], [2, 0, 3, 1], [0, 1, 3, 2]):
        a, b = (net.normal(*np.array(shape)[np.argsort(perm)]) for shape in ([2, 3, 17, 20], [2, 3, 20, 5]))
        net.fetch(net.Mul(net.MatMul(*(net.Transpose(net.feed(x), perm=perm) for x in (a, b))), HALF))
    assert check(check_onnx, net) == {"StridedMatMul": 4}


def mean(net, x):
    return net.ReduceMean(x, net.pick([-1], [2]))


def pytorch_layer_norm(net, x, scale, bias):
    offset = net.Sub(x, mean(net, x))
    deviation = net.Sqrt(net.Add(mean(net, net.Pow(offset, float32(2))), float32(0.01)))
    return net.Add(net.Mul(net.Div(offset, deviation), scale), bias)


def tensorflow_layer_norm(net, x, scale, bias):
    average = mean(net, x)
    offset = net.Sub(x, average)
    factor = net.Mul(net.Reciprocal(net.Sqrt(net.Add(mean(net, net.Mul(offset, offset)), float32(0.01)))), scale)
    return net.Add(net.Mul(x, factor), net.Sub(bias, net.Mul(average, factor)))


def llama_rms_norm(net, x, scale, _):
    return net.Mul(scale, net.Mul(x, net.Div(ONE, net.Sqrt(net.Add(mean(net, net.Pow(x, float32(2))), HALF)))))


def test_spelt_out_normalizations_are_one_step(check_onnx):
    net = Network()
    for normalization in (pytorch_layer_norm, tensorflow_layer_norm, llama_rms_norm):
        net.fetch(normalization(net, tokens(net, 2, 5, 37), net.normal(37), net.normal(37)))
    assert check(check_onnx, net) == {"LayerNormalization": 2, "RMSNormalization": 1}


def masked(net, scores, visible, style):
    lowest = np.finfo(float32).min
    if style == "add":
        return net.Add(scores, net.feed(np.where(visible, 0, lowest).astype(float32), range(4)))
    if style == "bias":
        bias = net.normal(*visible.shape[-2:])
        return net.Add(net.feed(np.where(visible, 0, -1e4).astype(float32)), net.Add(scores, bias))
    if style == "where":
        return net.Where(net.feed(visible), scores, lowest)
    if style == "fill":
        return net.Where(net.feed(~visible, range(4)), float32(-1e9), scores)
    return net.Add(scores, net.Where(net.feed(visible), float32(0), float32(-np.inf))) if style == "guard" else scores


@pytest.mark.parametrize("style", ["none", "add", "bias", "where", "fill", "guard"])
def test_spelt_out_attention_is_one_step(check_onnx, style):
    """The second sequence has no key to see."""
    net = Network()
    lengths = [(1, 40), (21, 21), (70, 150)]
    for queries, keys in lengths:
        q, k, v = (tokens(net, 2, time, 3, 8) for time in (queries, keys, keys))
        q, k = net.Mul(net.Transpose(q, perm=[0, 2, 1, 3]), HALF), net.Transpose(k, perm=[0, 2, 3, 1])
        visible = net.random.random((2, 1, net.pick(1, queries), keys)) < 0.7
        visible[1] = style == "bias"
        weights = net.Softmax(masked(net, net.Div(net.MatMul(q, k), ROOT_TWO), visible, style))
        if style == "guard":
            weights = net.Where(net.IsNaN(weights), float32(0), weights)
        mixed = net.Transpose(net.MatMul(weights, net.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
        net.fetch(net.Reshape(mixed, net.Concat(net.Shape(mixed, end=2), [24], axis=0)))
    steps = check(check_onnx, net)
    assert steps["FusedAttention"] == len(lengths)
    assert not steps.keys() & {"Transpose", "Softmax", "StridedMatMul"}


@pytest.mark.parametrize("fill", [-1e4, -np.inf])
def test_a_where_hides_keys_that_are_not_numbers(check_onnx, fill):
    net = Network()
    sizes = [(2, 2), (40, 1), (40, 40)]
    for queries, mask_rows in sizes:
        keys, visible = net.normal(8, 20), net.random.random((mask_rows, 20)) < 0.7
        keys[0, 3], keys[0, 18], visible[:, [3, 18]] = np.nan, np.inf, False
        scores = net.Where(net.feed(visible), net.MatMul(tokens(net, queries, 8), net.feed(keys)), float32(fill))
        net.fetch(net.MatMul(net.Softmax(scores), net.feed(net.normal(20, 4))))
    assert check(check_onnx, net)["FusedAttention"] == len(sizes)


def test_repeating_heads_may_broadcast_the_batch_too(check_onnx):
    net = Network()
    batch = net.Shape(tokens(net, 3, 1), end=1)

    def repeated():
        x = net.feed(net.normal(1, 2, 5, 8), (0, 2))
        time = net.Shape(x, start=2, end=3)
        wide = net.Expand(net.Unsqueeze(x, [2]), net.Concat(batch, [2], [2], time, [8], axis=0))
        return net.Reshape(wide, net.Concat(batch, [4], time, [8], axis=0))

    scores = net.MatMul(net.feed(net.normal(1, 4, 6, 8)), net.Transpose(repeated(), perm=[0, 1, 3, 2]))
    net.fetch(net.MatMul(net.Softmax(scores), repeated()))
    assert check(check_onnx, net) == {"FusedAttention": 1}


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_weight_shows_even_where_its_input_is_zero(run_onnx, poison):
    net = Network()
    x, weights = np.maximum(net.normal(1, 200), 0), net.normal(200, 512)
    weights[x.argmin(), 3] = poison
    net.fetch(net.MatMul(net.feed(x), weights))
    (y,) = run_onnx(net.model(), net.feeds).values()
    assert np.flatnonzero(np.isnan(y)).tolist() == [3]


@pytest.mark.kernels
def test_reduced_precision_is_within_its_stated_error(serve, tmp_path):
    net = Network()
    x = tokens(net, 2, 9, 100)
    hidden = net.Gelu(net.Add(net.MatMul(x, net.normal(100, 900) / 10), net.normal(900)))
    net.fetch(net.Add(net.MatMul(hidden, net.normal(900, 100) / 30), x))
    server = serve(tmp_path, "--precision", "bf16")
    server.upload("m", net.model())
    oracle.assert_outputs_close(server.infer("m", net.feeds), oracle.run_reference(net.model(), net.feeds), 1e-3)
