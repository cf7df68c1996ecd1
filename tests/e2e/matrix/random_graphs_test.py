"""Seeded chains of the ops that the product and attention passes rewrite, with sizes that broadcast by surprise."""

import numpy as np
import pytest
from numpy import float32

from tests.support.network import Network


def size(net):
    return net.pick(1, 1, 2, 3, 5, 18)


def operand(net, *shape):
    """A weight, or a feed with some sizes open, perhaps behind a Transpose."""
    order = net.random.permutation(len(shape)) if net.pick(0, 1) else np.arange(len(shape))
    value = net.normal(*np.array(shape, int)[np.argsort(order)]) / float32(np.sqrt(max(shape[-2:], default=1)))
    if net.pick(0, 1):
        value = net.feed(np.asarray(value), [axis for axis in range(len(shape)) if net.pick(0, 1)])
    return net.Transpose(value, perm=order.tolist()) if (order != np.arange(len(shape))).any() else value


def partner(net, shape):
    """A shape that broadcasts with this one."""
    shape = [size(net) if dim == 1 and net.pick(0, 0, 1) else net.pick(dim, dim, dim, 1) for dim in shape]
    return net.pick(shape, shape, shape[-1:], shape[net.integer(0, len(shape)) :])


def add(net, x, shape):
    other = partner(net, shape)
    return net.Add(*[x, operand(net, *other)][:: net.pick(1, -1)]), np.broadcast_shapes(shape, other)


def scale(net, x, shape):
    factor = np.full([1] * net.pick(0, 0, 1, min(len(shape) + 1, 4)), net.pick(0.5, -2), float32)
    return net.node(net.pick("Mul", "Div"), x, factor), np.broadcast_shapes(shape, factor.shape)


def activate(net, x, shape):
    return net.node(net.pick("Relu", "Tanh", "Gelu"), x), shape


def transpose(net, x, shape):
    order = net.random.permutation(len(shape)).tolist()
    return net.Transpose(x, perm=order), [shape[axis] for axis in order]


def multiply(net, x, shape):
    stack, columns = net.pick([], partner(net, shape[:-2])), size(net)
    return net.MatMul(x, operand(net, *stack, shape[-1], columns)), [
        *np.broadcast_shapes(shape[:-2], stack),
        shape[-2],
        columns,
    ]


def gemm(net, x, shape):
    first, columns, transposed = net.integer(1, len(shape) - 1), size(net), net.pick(0, 1)
    rows, depth = int(np.prod(shape[:first])), int(np.prod(shape[first:]))
    b = operand(net, *((columns, depth) if transposed else (depth, columns)))
    c = net.pick(None, operand(net, *net.pick([columns], [1, columns], [rows, columns], [rows, 1])))
    y = net.Gemm(
        net.Reshape(x, [-1, depth]), b, c, transB=transposed, alpha=net.pick(1.0, 0.5), beta=net.pick(1.0, 2.0)
    )
    sizes = net.Concat(net.Shape(x, end=first), [columns], axis=0)
    return net.Reshape(y, net.pick(sizes, [*shape[:first], -1])), [*shape[:first], columns]


def attend(net, x, shape):
    scores, shape = multiply(net, x, shape)
    for _ in range(net.integer(0, 3)):
        if step := net.pick(scale, add, None):
            scores, shape = step(net, scores, shape)
        else:
            hidden = np.asarray(net.random.random(partner(net, shape)) < 0.3)
            scores = net.Where(net.feed(hidden, range(4)), float32(net.pick(-5, -1e9, -1e31)), scores)
            shape = np.broadcast_shapes(shape, hidden.shape)
            break
    return multiply(net, net.Softmax(scores), shape)


def check_chains(check_onnx, seed):
    net = Network(seed)
    for _ in range(10):
        shape = [size(net) for _ in range(net.integer(2, 4))]
        x = net.feed(net.normal(*shape), net.pick((), range(len(shape) - 1), range(4)))
        for _ in range(6):
            if net.integer(0, 9) == 0 and x not in net.feeds:
                net.fetch(x)
            x, shape = net.pick(add, add, scale, activate, transpose, multiply, multiply, gemm, attend)(net, x, shape)
        net.fetch(x)
    check_onnx(net.model(), net.feeds)


@pytest.mark.parametrize("seed", range(6))
def test_match_onnx_runtime(check_onnx, seed):
    check_chains(check_onnx, seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(6, 120))
def test_many_match_onnx_runtime(check_onnx, seed):
    check_chains(check_onnx, seed)
