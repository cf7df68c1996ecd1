"""The quantised ops, with seeded shapes and dtypes, and quantised models, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.support import oracle, zoo
from tests.support.network import Network
from tests.support.plans import planned_ops

MICROSOFT = {"domain": "com.microsoft"}
# Pairs of dtypes for an input and its weights.
PAIRS = ((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))


def whole(net, dtype, *shape):
    limits = np.iinfo(dtype)
    return net.random.integers(limits.min, limits.max + 1, shape).astype(dtype)


def weights(net, dtype, *shape):
    """Signed ones have 7 bits, which is all that ONNX Runtime multiplies exactly without VNNI."""
    return whole(net, dtype, *shape) // 2 if dtype == np.int8 else whole(net, dtype, *shape)


def scales(net, size, *shape):
    return np.asarray(size * net.random.uniform(0.5, 1.5, shape), np.float32)


def quantised(net, dtype, *shape):
    """A feed with its scale and zero point."""
    return net.feed(whole(net, dtype, *shape), net.pick((), (0,))), scales(net, 0.02), whole(net, dtype)


def quantised_weights(net, dtype, channels, *shape):
    each = net.pick((), (channels,))
    zero = np.full(each, net.integer(100, 150) if dtype == np.uint8 else 0, dtype)
    return weights(net, dtype, *shape), scales(net, 0.002, *each), zero


@pytest.fixture
def check_rounded(run_onnx):
    """Results in bytes may differ by one step, and rarely: where the exact value is next to a tie."""

    def check(net):
        actual, expected = run_onnx(net.model(), net.feeds), oracle.run_reference(net.model(), net.feeds)
        steps = []
        for name, value in expected.items():
            if value.itemsize > 1:
                oracle.assert_close(actual[name], value, name=name)
                continue
            assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape), name
            steps += [np.abs(actual[name].astype(int) - value).ravel()]
            assert steps[-1].max() <= 1, name
        assert np.concatenate(steps).mean() < 1e-3

    return check


def test_conversions(check_onnx):
    net = Network()
    for _ in range(60):
        dtype, axis = net.pick(np.uint8, np.int8, np.uint8, np.int8, np.int16, np.uint16), net.integer(-3, 2)
        shape = net.integers(3, 1, 20)
        blocks = [(size + 3) // 4 if index == axis % 3 else size for index, size in enumerate(shape)]
        each, block = net.pick(((), 0), ((shape[axis],), 0), (blocks, 4 * (np.prod(blocks) > 1)))
        each = each if block or len(each) < 2 else ()
        scale, zero = scales(net, 0.01, *each), whole(net, dtype, *each)
        attributes = {"axis": axis, "block_size": int(block)}
        net.fetch(net.QuantizeLinear(net.feed(net.normal(*shape), (0,)), scale, zero, **attributes))
        net.fetch(net.DequantizeLinear(net.feed(whole(net, dtype, *shape)), scale, zero, **attributes))
        net.fetch(*net.DynamicQuantizeLinear(net.feed(net.normal(*shape) + net.pick(0, 9, -9)), outputs=3))
    edges = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf])
    net.fetch(net.QuantizeLinear(net.feed(edges), np.float32(1), np.int8(3)))
    net.fetch(*net.DynamicQuantizeLinear(net.feed(np.zeros(5, np.float32)), outputs=3))
    check_onnx(net.model(), net.feeds)


def test_integer_sums_are_exact(check_onnx):
    net = Network()
    for case in range(36):
        first, second = PAIRS[case % 3]
        depth, columns = net.integer(1, 400), net.integer(1, 90)
        a = net.feed(whole(net, first, *net.pick((), (2,)), net.integer(1, 20), depth))
        b = net.pick(weights(net, second, depth, columns), None)
        b = net.feed(weights(net, second, *net.pick((), (2,)), depth, columns)) if b is None else b
        zero = net.pick(None, weights(net, second))
        net.fetch(net.MatMulInteger(a, b, net.pick(None, whole(net, first)), zero))
        groups, inputs, outputs = net.pick((1, 3, 20), (1, 17, 5), (2, 4, 3), (20, 1, 1))
        x = net.feed(whole(net, np.uint8, 2, groups * inputs, 7, 9), (0, 2))
        kernel = whole(net, np.uint8, groups * outputs, inputs, *net.integers(2, 1, 3))
        window = {"pads": net.integers(4, 0, 2), "strides": net.integers(2, 1, 2), "dilations": net.integers(2, 1, 2)}
        net.fetch(net.ConvInteger(x, kernel, whole(net, np.uint8), whole(net, np.uint8), group=groups, **window))
    check_onnx(net.model(), net.feeds)


@pytest.mark.kernels
def test_products_and_convolutions(check_rounded):
    net = Network()
    for case in range(30):
        first, second = PAIRS[case % 3]
        depth, columns = net.integer(1, 200), net.integer(2, 90)
        a, b = quantised(net, first, net.integer(1, 20), depth), quantised_weights(net, second, columns, depth, columns)
        result, bias = (scales(net, 0.03), whole(net, first)), whole(net, np.int16, columns).astype(np.int32)
        net.fetch(net.QLinearMatMul(*a, *b, *result))
        net.fetch(net.QGemm(*a, b[0].T, *b[1:], bias, *net.pick((), result), transB=1, alpha=0.5, **MICROSOFT))
        shift = net.pick(None, net.normal(columns))
        net.fetch(net.MatMulIntegerToFloat(a[0], b[0], a[1], b[1], a[2], b[2], shift, **MICROSOFT))
        net.fetch(net.DynamicQuantizeMatMul(net.feed(net.normal(2, 3, depth)), *b, shift, **MICROSOFT))

        groups, inputs, outputs = net.pick((1, 3, 20), (1, 17, 70), (2, 4, 3), (20, 1, 1))
        rank, channels = net.integer(1, 3), groups * outputs
        x = quantised(net, first, 2, groups * inputs, *net.integers(rank, 3, 7))
        kernel = quantised_weights(net, second, channels, channels, inputs, *net.integers(rank, 1, 3))
        bias = net.pick(None, whole(net, np.int16, channels).astype(np.int32))
        net.fetch(net.QLinearConv(*x, *kernel, *result, bias, group=groups, pads=net.integers(2 * rank, 0, 1)))
    check_rounded(net)


@pytest.mark.kernels
def test_other_qlinear_ops(check_rounded):
    net = Network()
    for case in range(16):
        dtype, shape = (np.uint8, np.int8)[case % 2], [2, *net.integers(3, 3, 12)]
        x, result = quantised(net, dtype, *shape), (scales(net, 0.03), whole(net, dtype))
        other = quantised(net, dtype, *net.pick(shape, [shape[1], 1, 1], shape[-1:]))
        layout = {"channels_last": net.integer(0, 1), **MICROSOFT}
        net.fetch(net.QLinearAdd(*x, *other, *result, **MICROSOFT), net.QLinearMul(*other, *x, *result, **MICROSOFT))
        net.fetch(net.QLinearSigmoid(*x, *result, **MICROSOFT))
        net.fetch(net.QLinearLeakyRelu(*x, *result, alpha=0.2, **MICROSOFT))
        net.fetch(net.QLinearGlobalAveragePool(*x, *result, **layout))
        net.fetch(net.QLinearAveragePool(*x, *result, kernel_shape=[2, 3], **layout))
        net.fetch(net.QLinearConcat(*result, *x, *quantised(net, dtype, *shape), axis=net.integer(0, 3), **MICROSOFT))
        unit = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
        net.fetch(net.QLinearSoftmax(*x, *unit, axis=net.integer(1, 3), opset=net.pick(11, 13), **MICROSOFT))
    check_rounded(net)


def test_empty_tensors(run_onnx):
    net = Network()
    result = np.float32(0.1), np.uint8(3)
    x = quantised(net, np.uint8, 0, 4, 5, 5)
    net.fetch(net.QLinearConv(*x, *quantised_weights(net, np.int8, 2, 2, 4, 3, 3), *result))
    net.fetch(net.QLinearAdd(*x, *x, *result, **MICROSOFT))
    net.fetch(net.MatMulInteger(net.feed(whole(net, np.uint8, 2, 0)), whole(net, np.int8, 0, 3)))
    net.fetch(*net.DynamicQuantizeLinear(net.feed(net.normal(0, 3)), outputs=3))
    outputs = run_onnx(net.model(), net.feeds)
    assert [outputs[name].shape for name in net.outputs] == [(0, 2, 3, 3), (0, 4, 5, 5), (2, 3), (0, 3), (), ()]
    assert not outputs[net.outputs[2]].any()


def test_matmul_nbits(check_onnx):
    net = Network()
    for _ in range(40):
        bits, block = net.pick(4, 4, 8), net.pick(16, 32, 128)
        depth, columns = net.pick(block * net.integer(1, 5), net.integer(1, 300)), net.integer(1, 150)
        blocks = -(-depth // block)
        zeros = net.pick(None, whole(net, np.uint8, columns, -(-blocks * bits // 8)))
        if bits == 4 and net.integer(0, 2) == 0:
            zeros = scales(net, 8, columns, blocks)
        packed = whole(net, np.uint8, columns, blocks, block * bits // 8), scales(net, 0.1, columns, blocks), zeros
        a, bias = net.feed(net.normal(net.pick(1, 1, 2, 13), depth)), net.pick(None, net.normal(columns))
        net.fetch(net.MatMulNBits(a, *packed, None, bias, K=depth, N=columns, bits=bits, block_size=block, **MICROSOFT))
    check_onnx(net.model(), net.feeds)


def nbits_product(net, a, level):
    """Returns the weights as floats."""
    depth, columns = a.shape[1], 70
    fields, factors = net.random.integers(0, 16, (columns, depth // 32, 32)), scales(net, 0.1, columns, depth // 32)
    packed = (fields[..., ::2] | fields[..., 1::2] << 4).astype(np.uint8)
    attributes = {"K": depth, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": level}
    net.fetch(net.MatMulNBits(net.feed(a), packed, factors, **attributes, **MICROSOFT))
    return ((fields - 8) * factors[..., None].astype(float)).reshape(columns, depth).T


@pytest.mark.kernels
def test_matmul_nbits_rounds_no_more_than_its_accuracy_level_permits(run_onnx):
    net = Network()
    errors = {0: 4e-7, 1: 4e-7, 2: 3e-5, 3: 3e-5, 4: 7e-3}
    cases = [(level, net.normal(rows, 384)) for level in errors for rows in (1, 7, 130)]
    products = [a @ nbits_product(net, a, level) for level, a in cases]
    outputs = run_onnx(net.model(), net.feeds)
    for name, (level, _), exact in zip(net.outputs, cases, products, strict=True):
        assert np.linalg.norm(outputs[name] - exact) < errors[level] * np.linalg.norm(exact), level


@pytest.mark.kernels
def test_matmul_nbits_at_the_ends_of_the_range(run_onnx):
    net = Network()
    a = net.normal(7, 64) * np.float32([1, 1e-35, 1e35, 0, 1, 1, 1])[:, None]
    a[4, 5], a[5, 40] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        exact = (a[:, :, None] * nbits_product(net, a, 0)).sum(1)
    (actual,) = run_onnx(net.model(), net.feeds).values()
    for row, expected in zip(actual, exact, strict=True):
        np.testing.assert_allclose(row, expected, atol=1e-5 * np.abs(expected[np.isfinite(expected)]).max(initial=0))


def test_a_cast_that_changes_integer_sums_is_kept(check_onnx):
    net = Network()
    for depth, dtype in ((8, TensorProto.INT8), (8, TensorProto.BOOL), (3001, TensorProto.FLOAT)):
        a, b = whole(net, np.uint8, 3, depth) | 128, whole(net, np.uint8, depth, 5) | 128
        net.fetch(net.Cast(net.Cast(net.MatMulInteger(net.feed(a), b), to=dtype), to=TensorProto.INT32))
    check_onnx(net.model(), net.feeds)


def test_gather_block_quantized(check_onnx):
    net = Network()
    for case in range(12):
        bits, blocks = net.pick(4, 8), net.integer(1, 4)
        data, zeros = whole(net, np.uint8, 9, blocks * 2 * bits), whole(net, np.uint8, 9, -(-blocks * bits // 8))
        if case % 3 == 0:
            bits, dtype = 4, net.pick(ml_dtypes.int4, ml_dtypes.uint4)
            data, zeros = (whole(net, np.uint8, 9, size).astype(dtype) for size in (blocks * 16, blocks))
        indices = net.feed(net.random.integers(-9, 9, (2, 3)), (0,))
        inputs = data, indices, scales(net, 0.1, 9, blocks), net.pick(None, zeros) if blocks % 2 == 0 else None
        net.fetch(net.GatherBlockQuantized(*inputs, bits=bits, block_size=16, **MICROSOFT))
    check_onnx(net.model(), net.feeds)


@pytest.mark.kernels
def test_a_qdq_network_runs_on_bytes(check_rounded):
    net = Network()

    def through_bytes(x, scale, zero=0):
        parameters = np.float32(scale), np.uint8(zero)
        return net.DequantizeLinear(net.QuantizeLinear(x, *parameters), *parameters)

    def conv(x, inputs, group=1):
        kernel = net.DequantizeLinear(weights(net, np.int8, 16, inputs, 3, 3), scales(net, 0.004, 16), axis=0)
        return net.Conv(x, kernel, net.normal(16), pads=[1] * 4, group=group)

    x = through_bytes(net.feed(net.normal(2, 3, 12, 12), (0,)), 0.03, 128)
    x = through_bytes(net.Relu(conv(x, 3)), 0.02)
    x = through_bytes(net.MaxPool(x, kernel_shape=[2, 2]), 0.02)
    x = through_bytes(net.Relu(net.Add(through_bytes(conv(x, 1, 16), 0.051, 100), x)), 0.0437)
    matrix = net.DequantizeLinear(weights(net, np.int8, 30, 16 * 11 * 11), np.float32(0.001))
    x = net.Gemm(through_bytes(net.Flatten(x), 0.0437), matrix, net.normal(30), transB=1)
    net.fetch(net.QuantizeLinear(x, np.float32(0.1), np.int8(0)))
    check_rounded(net)
    assert planned_ops(net.model(), net.feeds) == {
        "QuantizeLinear": 1,
        "IntegerConv": 3,
        "MaxPool": 1,
        "ByteArithmetic": 1,
        "Transpose": 2,
    }


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("resnet50-qdq", "resnet50"),
        ("mobilenetv2-qdq", "mobilenetv2"),
        ("resnet18-qoperator", "resnet18"),
        ("minilm-int8", "minilm"),
        ("minilm-optimised-int8", "minilm"),
    ],
)
def test_quantised_models(serve, name, source):
    """One step of rounding that falls the other way changes every later layer. So the answer must be nearer to ONNX
    Runtime's than that is to the float model's, and no further from the float model's."""
    path, feeds = zoo.path(name), zoo.feeds(name, batch=2)
    (actual,) = serve(path).infer(name, feeds).values()
    (expected,) = oracle.run_reference(oracle.open_session(path), feeds).values()
    (exact,) = oracle.run_reference(zoo.path(source), feeds).values()
    noise = np.linalg.norm(expected - exact)
    assert np.linalg.norm(actual - expected) < noise
    assert np.linalg.norm(actual - exact) < 1.1 * noise


def test_a_scale_of_unknown_rank_lies_along_its_axis(check_onnx):
    net = Network()
    for shape, scales in (((3, 3, 3), [0.5, 1, 2]), ((3, 3), 0.5), ((3,), 0.5)):
        scale = net.feed(np.array(scales, np.float32))
        net.inputs[scale] = np.float32, None
        net.fetch(net.DequantizeLinear(net.feed(net.random.integers(-999, 999, shape, np.int16)), scale))
    check_onnx(net.model(), net.feeds)


@pytest.mark.full
@pytest.mark.parametrize("tokens", [1, 50])
def test_a_model_with_4_bit_weights(serve, tokens):
    path, feeds = zoo.path("minilm-int4"), zoo.feeds("minilm-int4", tokens=tokens)
    oracle.assert_outputs_close(serve(path).infer("minilm-int4", feeds), oracle.run_reference(path, feeds))
