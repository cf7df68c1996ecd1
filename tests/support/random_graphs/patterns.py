"""Steps that spell what the passes look for. The graph's slips make near misses of them."""

from typing import Any

import numpy as np
from onnx import TensorProto

from tests.support.random_graphs import ops
from tests.support.random_graphs.graph import RandomGraph, Step

STEPS: list[Step] = []


def step(function: Step) -> Step:
    STEPS.append(function)
    return function


def maybe(g: RandomGraph, x: str, *steps: Step) -> str:
    return g.attempt(g.pick(*steps), x) or x


def scale(g: RandomGraph, x: str) -> str:
    return g.node(g.pick("Mul", "Div"), x, g.pick(0.5, -2.0, 3.0))


@step
def spelt_activation(g: RandomGraph, x: str) -> str:
    match g.integer(0, 4):
        case 0:
            factors = [x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0), 0.5]
        case 1:
            cube = g.Pow(x, 3.0) if g.chance(0.5) else g.Mul(x, g.Mul(x, x))
            factors = [x, g.Add(1.0, g.Tanh(g.Mul(g.Add(x, g.Mul(0.044715, cube)), (2 / np.pi) ** 0.5))), 0.5]
        case 2:
            factors = [x, g.Clip(g.Add(x, 3.0), 0.0, 6.0), 1 / 6]
        case 3:
            return g.Mul(x, g.HardSigmoid(x, alpha=g.pick(1 / 6, 1 / 6, 0.2), beta=g.pick(0.5, 0.5, 0.6)))
        case _:
            return g.Mul(g.Sigmoid(g.pick(x, scale(g, x))), x)
    first, second, third = (factors[at] for at in g.random.permutation(3))
    return g.Mul(g.Mul(first, second), third)


@step
@step
def spelt_normalisation(g: RandomGraph, x: str) -> str:
    def mean(y: str) -> str:
        return g.ReduceMean(y, [g.pick(-1, g.rank(y) - 1)])

    def row() -> str:
        return g.operand(*g.pick(*[g.shape(x)[-1:]] * 3, [1, g.shape(x)[-1]], g.partner(g.shape(x))))

    average = mean(x)
    offset = g.Sub(x, average) if g.chance(0.7) else x
    spread = g.Add(mean(g.Pow(offset, 2.0) if g.chance(0.5) else g.Mul(offset, offset)), 0.1)
    inverse = g.pick(
        lambda: g.Pow(spread, -0.5), lambda: g.Reciprocal(g.Sqrt(spread)), lambda: g.Div(1.0, g.Sqrt(spread))
    )
    if g.chance(0.25):
        factor = g.Mul(inverse(), row())
        return g.Add(g.Mul(x, factor), g.Sub(row(), g.Mul(average, factor)))
    y = g.Div(offset, g.Sqrt(spread)) if g.chance(0.5) else g.Mul(offset, inverse())
    for _ in range(g.integer(0, 3)):
        y = g.node(g.pick("Mul", "Add"), y, row())
    return y


def mask(g: RandomGraph, scores: str, fills: bool) -> str:
    """Beside a Where, a vast bias counts as one too (docs/kernels.md), so an attention has one or the other."""
    hidden = g.random.random(g.partner(g.shape(scores))) < 0.3
    fill = g.pick(-5.0, -1e9, -1e31, float(np.finfo(np.float32).min), -np.inf)
    if g.chance(0.3):
        return g.Add(g.operand(*hidden.shape), scores)
    if not fills:
        return g.Add(scores, g.Where(g.given(hidden), g.pick(fill, -20.0), 0.0))
    return g.Where(g.given(hidden), fill, scores) if g.chance(0.5) else g.Where(g.given(~hidden), scores, fill)


def repeated_heads(g: RandomGraph, like: str, time: int) -> list[str]:
    """Keys and values as a model with grouped queries makes them. Their batch may be broadcast as well."""
    batch, heads, _, size = g.shape(like)
    group, own, pair = g.pick(heads, 2 - heads % 2), g.pick(batch, 1), []
    for _ in "kv":
        x = g.operand(own, heads // group, time, size)
        rows, length = g.dim(g.pick(x, like), 0), g.dim(x, 2)
        wide = g.Expand(g.Unsqueeze(x, [2]), g.Concat(rows, [heads // group], [group], length, [size], axis=0))
        pair.append(g.Reshape(wide, g.Concat(rows, [heads], length, [size], axis=0)))
    return pair


@step
@step
@step
def spelt_attention(g: RandomGraph, x: str) -> str:
    x, time = g.ranked(x, g.pick(2, 4), 5), g.size()
    shape, earlier = g.shape(x), len(g.feeds)
    if len(shape) == 4 and shape[1] > 1 and g.chance(0.6):
        k, v = repeated_heads(g, x, time)
        k = g.Transpose(k, perm=[0, 1, 3, 2])
        x = g.ReduceMean(x, [g.pick(0, 1)]) if g.chance(0.3) else x
    else:
        k = g.operand(*g.partner(shape[:-2]), shape[-1], time, scale=0.5)
        v = g.operand(*g.partner(shape[:-2]), time, g.size())
    scores = g.MatMul(scale(g, x) if g.chance(0.3) else x, scale(g, k) if g.chance(0.2) else k)
    for _ in range(g.pick(0, 1, 1, 2)):
        scores = scale(g, scores)
    for fills in [g.chance(0.6)] * g.pick(0, 1, 1, 2, 3):
        scores = mask(g, scores, fills)
    weights = g.Softmax(scale(g, scores) if g.chance(0.1) else scores)
    if g.chance(0.3):
        # Fused, a query that sees no key gives zeros even where zero times a value is NaN.
        g.always_finite |= set(list(g.feeds)[earlier:])
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    y = g.MatMul(weights, v)
    return ops.transpose(g, y) if g.chance(0.4) else y


@step
def flattened_transpose(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, 3, 5)
    rows, columns = g.dim(x, -2), g.dim(x, -1)
    turned = g.Transpose(g.Reshape(x, g.Concat([-1], rows, columns, axis=0)), perm=g.pick([0, 2, 1], [2, 1, 0]))
    last = g.pick((columns, rows), (columns, rows), (rows, columns))
    return ops.multiply(g, g.Reshape(turned, g.Concat(g.Shape(x, end=-2), *last, axis=0)))


def epilogue(g: RandomGraph, x: str, channel_axis: int) -> str:
    def by_channel(g: RandomGraph, y: str) -> str:
        shape = g.shape(y)[channel_axis:]
        other = g.operand(shape[0], *[1] * (len(shape) - 1))
        return g.node(g.pick("Add", "Sub", "Mul", "Div"), y, g.Exp(other) if g.chance(0.5) else other)

    def residual(g: RandomGraph, y: str) -> str:
        return g.Add(*[y, g.operand(*g.shape(y))][:: g.pick(1, -1)])

    for _ in range(g.integer(0, 3)):
        x = maybe(g, x, by_channel, by_channel, residual, scale, ops.combine, ops.activate, spelt_activation)
    return x


@step
@step
def product(g: RandomGraph, x: str) -> str:
    x = maybe(g, x, scale, ops.transpose) if g.chance(0.3) else x
    return epilogue(g, g.pick(ops.multiply, ops.multiply, ops.gemm)(g, x), -1)


@step
@step
def convolution(g: RandomGraph, x: str) -> str:
    """With a few ops after it for the layout to sink through, and another convolution to draw it on."""
    x = epilogue(g, ops.convolve(g, maybe(g, x, ops.pad) if g.chance(0.3) else x), 1)
    movable = ops.combine, ops.choose, ops.join, ops.split, ops.cut, ops.pad, ops.reduce, ops.along_axis, ops.resize
    for _ in range(g.integer(0, 2)):
        x = maybe(g, x, *movable, ops.reshape, ops.quantise, ops.normalise_channels, ops.use_size, spelt_groups)
    return maybe(g, x, ops.convolve, ops.pool, ops.transpose)


@step
def separable(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, 4)
    for depthwise in g.pick((0, 1), (1, 0), (0, 1, 0), (1, 0, 1)):
        channels = g.shape(x)[1]
        if depthwise:
            x = g.Conv(x, g.given(g.normal(channels, 1, 3, 3) / 3), group=channels, pads=g.integers(4, 1, 2))
        else:
            x = g.Conv(x, g.given(g.normal(g.pick(3, 18), channels, 1, 1) / 3), strides=[1, g.pick(1, 1, 1, 2)])
        x = epilogue(g, x, 1) if g.chance(0.6) else x
    return x


def spelt_groups(g: RandomGraph, x: str) -> str:
    groups = g.pick(1, 2, 3, g.shape(x)[1])
    grouped = g.Reshape(x, [0, groups, -1])
    standard = g.InstanceNormalization(grouped, g.given(g.normal(groups)), g.normal(groups), epsilon=0.1)
    return g.Reshape(standard, g.Shape(x))


@step
def elementwise_chain(g: RandomGraph, x: str) -> str:
    for _ in range(g.integer(2, 8)):
        x = maybe(g, x, ops.combine, ops.combine, ops.activate, ops.choose, ops.convert, scale)
    return x


def byte_scale(g: RandomGraph) -> tuple[Any, Any]:
    return np.float32(g.random.uniform(0.02, 0.06)), g.pick(np.uint8(g.integer(90, 160)), np.int8(g.integer(-30, 30)))


def round_trip(g: RandomGraph, x: str, how: tuple[Any, Any] | None = None) -> str:
    how = how or byte_scale(g)
    return g.DequantizeLinear(g.QuantizeLinear(x, *how), *how)


def byte_weights(g: RandomGraph, *shape: int) -> str:
    axis = g.integer(-len(shape), len(shape) - 1) if g.chance(0.3) else g.pick(0, 1)
    each = g.pick([], [shape[axis]])
    scales = (g.random.uniform(0.005, 0.02, each) * g.pick(1, 1, 1, -1)).astype(np.float32)
    weights, zero = (g.random.integers(-bound, bound, size, np.int8) for bound, size in ((60, shape), (3, each)))
    return g.DequantizeLinear(g.given(weights), g.given(scales), g.pick(None, zero), axis=axis)


@step
@step
@step
def quantised(g: RandomGraph, x: str) -> str:
    how, columns = byte_scale(g), g.size()
    match g.integer(0, 5):
        case 0:
            y = epilogue(g, g.MatMul(round_trip(g, x), byte_weights(g, g.shape(x)[-1], columns)), -1)
        case 1:
            x, turn = g.ranked(x, 2), g.pick(0, 1)
            weights = byte_weights(g, *[g.shape(x)[1], columns][:: -1 if turn else 1])
            bias = g.operand(*g.pick([columns], [1], [1, columns], [g.shape(x)[0], 1]))
            y = epilogue(g, g.Gemm(round_trip(g, x), weights, bias, transB=turn, alpha=g.pick(1.0, -0.5)), -1)
        case 2:
            x = g.ranked(x, g.pick(3, 4), 4)
            kernel, attributes = ops.window(g, x)
            group = g.pick(1, 1, g.shape(x)[1])
            weights = byte_weights(g, columns * group, g.shape(x)[1] // group, *kernel)
            bias = g.pick(None, g.normal(columns * group))
            y = epilogue(g, g.Conv(round_trip(g, x), weights, bias, group=group, **attributes), 1)
        case 3:
            y = g.node(g.pick("Add", "Mul"), round_trip(g, x), round_trip(g, ops.relative(g, x)))
            y = ops.activate(g, y) if g.chance(0.5) else y
        case 4:
            moves = ops.pool, ops.transpose, ops.index, ops.cut, ops.resize, ops.reshape, ops.pad
            y = maybe(g, round_trip(g, x, how), *moves)
        case _:
            matrix = g.random.integers(-60, 60, (g.shape(x)[-1], columns), np.int8)
            y = g.MatMulInteger(g.QuantizeLinear(x, how[0], np.uint8(128)), matrix, np.uint8(128))
            for _ in range(g.pick(0, 0, 1, 2)):
                y = g.Cast(y, to=g.pick(TensorProto.INT32, TensorProto.INT8, TensorProto.BOOL, TensorProto.FLOAT16))
            y = epilogue(g, g.Mul(g.Cast(y, to=TensorProto.FLOAT), 0.001), -1)
    return round_trip(g, y, how) if g.chance(0.6) else y
