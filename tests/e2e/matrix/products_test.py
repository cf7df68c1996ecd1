"""MatMul, Gemm, Einsum, softmax and the normalisations on seeded shapes and attributes, against outside references."""

import numpy as np
import pytest
from onnx.helper import make_node

from tests.support import oracle
from tests.support.client import ServerError
from tests.support.network import Network


def normal(random, *shape, dtype=np.float32):
    return (random.standard_normal(shape) * (1 if np.dtype(dtype).kind == "f" else 9)).astype(dtype)


def one_node(op, fed, weights=None, order=None, outputs=("y",), opset=23, **attributes):
    """A model of one node, in which each fed input has open dimensions."""
    inputs = {name: (value.dtype, [None] * value.ndim) for name, value in fed.items()}
    node = make_node(op, order or [*fed, *(weights or {})], outputs, **attributes)
    return oracle.make_model([node], inputs, outputs, weights, opset)


@pytest.mark.parametrize("seed", range(40))
def test_matmul_follows_numpy(run_onnx, seed):
    random = np.random.default_rng(seed)
    dtype = [np.float32, np.float32, np.float32, np.float64, np.int32, np.int64, np.uint32][seed % 7]
    rows, depth, columns = random.choice([0, 1, 1, 2, 5, 16, 17, 33, 70], 3)
    stack = random.integers(1, 4, 3)
    a_stack, b_stack = ([random.choice([1, size]) for size in stack[random.integers(4) :]] for _ in "ab")
    a = normal(random, *([depth] if seed % 9 == 1 else [*a_stack, rows, depth]), dtype=dtype)
    b = normal(random, *([depth] if seed % 5 == 1 else [*b_stack, depth, columns]), dtype=dtype)
    fed, weights = ({"a": a}, {"b": b}) if seed % 2 else ({"a": a, "b": b}, None)

    oracle.assert_close(run_onnx(one_node("MatMul", fed, weights), fed)["y"], a @ b, 1e-5)


@pytest.mark.parametrize("seed", range(21))
def test_gemm(check_onnx, seed):
    random = np.random.default_rng(seed)
    dtype = np.float64 if seed % 5 == 0 else np.float32
    rows, depth, columns = random.integers(1, 40, 3)
    transpose_a, transpose_b = random.integers(2, size=2)
    a = normal(random, *((depth, rows) if transpose_a else (rows, depth)), dtype=dtype)
    rest = {"b": normal(random, *((columns, depth) if transpose_b else (depth, columns)), dtype=dtype)}
    if seed % 7:
        shape = [(), (1,), (columns,), (1, columns), (rows, 1), (rows, columns)][seed % 7 - 1]
        rest["c"] = normal(random, *shape, dtype=dtype)
    fed, weights = ({"a": a}, rest) if seed % 3 else ({"a": a, **rest}, None)
    factors = {name: float(random.choice([1, 1, 0, -0.5])) for name in ("alpha", "beta")}

    check_onnx(one_node("Gemm", fed, weights, transA=transpose_a, transB=transpose_b, **factors), fed, 1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats(check_onnx, dtype):
    net = Network(opset=23)
    x = net.feed(net.normal(3, 40).astype(dtype), (0,))
    weights, row = net.normal(40, 40).astype(dtype), net.normal(40).astype(dtype)
    net.fetch(net.MatMul(x, weights), net.Gemm(x, weights, row), net.Softmax(x), net.LayerNormalization(x, row, row))
    check_onnx(net.model(), net.feeds, 4 * np.finfo(dtype).eps if dtype == np.float16 else 1e-6)


def test_empty_tensors_pass_through(run_onnx):
    net = Network(opset=23)
    x, depthless = net.feed(net.normal(0, 6), (0,)), net.feed(net.normal(2, 0), (0,))
    row = net.normal(6)
    net.fetch(net.Softmax(x), net.LogSoftmax(x, axis=0), net.LayerNormalization(x, row), net.RMSNormalization(x, row))
    net.fetch(net.Gemm(x, net.normal(6, 6), row), net.Relu(net.Gemm(depthless, net.normal(0, 6), row)))
    *empty, bias_alone = run_onnx(net.model(), net.feeds).values()
    assert {value.shape for value in empty} == {(0, 6)}
    np.testing.assert_array_equal(bias_alone, np.tile(np.maximum(row, 0), (2, 1)))


def test_a_long_product_does_not_lose_small_terms(run_onnx):
    a, b = np.full((1, 1_000_000), 0.1, np.float32), np.ones((1_000_000, 2), np.float32)
    y = run_onnx(one_node("MatMul", {"a": a}, {"b": b}), {"a": a})["y"]
    np.testing.assert_allclose(y, 100_000, rtol=1e-4)


@pytest.mark.parametrize("packed", [False, True])
def test_a_clash_names_both_shapes(run_onnx, packed):
    a, b = np.ones((2, 3), np.float32), np.ones((4, 5), np.float32)
    fed, weights = ({"a": a}, {"b": b}) if packed else ({"a": a, "b": b}, None)
    with pytest.raises(ServerError, match=r"cannot multiply \[2, 3\] by \[4, 5\]"):
        run_onnx(one_node("MatMul", fed, weights), fed)


EQUATIONS = [
    ("ij,jk->ik", [(3, 4), (4, 5)]),
    ("ij,jk", [(3, 4), (4, 5)]),
    ("ba", [(3, 4)]),
    ("i,i", [(5,), (5,)]),
    ("i,j->ji", [(3,), (4,)]),
    ("ii", [(4, 4)]),
    ("iji->ij", [(3, 2, 3)]),
    ("iii->i", [(3, 3, 3)]),
    ("...ii ->...i", [(2, 4, 4)]),
    ("ij->", [(3, 4)]),
    (",ij->ij", [(), (3, 4)]),
    ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
    ("abc,cde->abde", [(2, 3, 4), (4, 5, 6)]),
    ("abcd,cde->abe", [(2, 3, 4, 5), (4, 5, 6)]),
    ("bxyc,bcuv->buxvy", [(2, 3, 4, 5), (2, 5, 2, 3)]),
    ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
    ("a...b,b...->a...", [(2, 3, 4), (4, 3)]),
    ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
    ("ij,ij,iZ->i", [(2, 3), (2, 3), (2, 4)]),
    ("ij,jk->ik", [(3, 0), (0, 5)]),
]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(("equation", "shapes"), EQUATIONS)
def test_einsum_follows_numpy(run_onnx, equation, shapes, dtype):
    random = np.random.default_rng(0)
    fed = {f"x{i}": normal(random, *shape, dtype=dtype) for i, shape in enumerate(shapes)}
    model = one_node("Einsum", fed, equation=equation)
    if dtype == np.int64:
        model = oracle.make_model(model.graph.node, fed, ["y"])
    oracle.assert_close(run_onnx(model, fed)["y"], np.einsum(equation, *fed.values()), 1e-5)


@pytest.mark.parametrize("equation", ["ij", "ij,jk,kl", "ijk,jk", "ij,jk->iz", "ij,jk->ii", "i1,jk", "ij,jk-", "ié,jk"])
def test_einsum_refuses_a_wrong_equation(run_onnx, equation):
    fed = {"a": np.ones((2, 2), np.float32), "b": np.ones((2, 2), np.float32)}
    with pytest.raises(ServerError, match="Einsum's"):
        run_onnx(one_node("Einsum", fed, equation=equation), fed)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("seed", range(5))
def test_softmax(check_onnx, op, seed):
    random = np.random.default_rng(seed)
    x = normal(random, *random.integers(1, 40, seed % 3 + 1), dtype=np.float32 if seed % 4 else np.float64) * 30
    check_onnx(one_node(op, {"x": x}, axis=int(random.integers(-x.ndim, x.ndim))), {"x": x}, 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_normalization(check_onnx, seed):
    random = np.random.default_rng(seed)
    x = normal(random, *random.integers(2, 40, seed % 3 + 1)) + 2
    axis = int(random.integers(-x.ndim, x.ndim))
    shape = x.shape if seed % 5 == 0 else x.shape[axis:]
    weights = {"scale": normal(random, *shape)}
    if seed % 2:
        model = one_node("RMSNormalization", {"x": x}, weights, axis=axis, epsilon=0.1)
    else:
        weights |= {"bias": normal(random, *shape)} if seed % 4 else {}
        model = one_node("LayerNormalization", {"x": x}, weights, outputs=["y", "mean", "inverse"], axis=axis)
    check_onnx(model, {"x": x}, 2e-5)
