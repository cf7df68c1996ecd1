"""Steps that use each op with a batch rule, on any axis. Each takes float32 and gives float32."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.random_graphs.graph import RandomGraph, Step

STEPS: list[Step] = []
FLOAT = TensorProto.FLOAT


def step(function: Step) -> Step:
    STEPS.append(function)
    return function


def relative(g: RandomGraph, x: str) -> str:
    """Something that broadcasts with `x`: noise, or what the graph has already."""
    if g.chance(0.7):
        return g.operand(*g.partner(g.shape(x)))
    return g.pick(*(name for name, value in g.values.items() if value.dtype == np.float32))


@step
@step
@step
def combine(g: RandomGraph, x: str) -> str:
    return g.node(g.pick("Add", "Add", "Sub", "Mul", "Max", "Mean"), *[x, relative(g, x)][:: g.pick(1, -1)])


@step
def activate(g: RandomGraph, x: str) -> str:
    if g.chance(0.2):
        return g.Clip(x, *g.pick((0.0, 6.0), (-0.5, None), (None, 0.25), (1.0, -1.0), (g.operand(), 1.0)))
    if g.chance(0.1):
        return g.PRelu(x, g.operand(*g.partner(g.shape(x))))
    ops = "Relu Relu Tanh Sigmoid Gelu LeakyRelu HardSwish HardSigmoid Elu Softplus Neg Abs Identity"
    return g.node(g.pick(*ops.split()), x)


@step
def choose(g: RandomGraph, x: str) -> str:
    other = relative(g, x)
    mask = g.given(g.random.random(g.partner(g.shape(x))) < 0.5) if g.chance(0.5) else g.Less(x, g.operand(1))
    return g.Where(g.Not(mask) if g.chance(0.3) else mask, *[x, other][:: g.pick(1, -1)])


@step
def convert(g: RandomGraph, x: str) -> str:
    to = g.pick(TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.BOOL)
    return g.Cast(g.Cast(x, to=to), to=FLOAT)


@step
@step
def transpose(g: RandomGraph, x: str) -> str:
    return g.Transpose(x, perm=g.pick(None, *[g.random.permutation(g.rank(x)).tolist()] * 5))


@step
@step
def reshape(g: RandomGraph, x: str) -> str:
    rank, axis = g.rank(x), g.axis(x) % g.rank(x)
    sizes: list[Any] = [g.pick([0], g.dim(x, at)) if at < axis else g.dim(x, at) for at in range(rank)]
    match g.integer(0, 6):
        case 0:
            return g.Flatten(x, axis=g.integer(0, rank))
        case 1:
            return g.ranked(x, g.pick(rank + 1, max(rank - 1, 1)))
        case 2:
            return g.Squeeze(x, *g.pick([], [[axis]]))
        case 3:
            sizes[axis : axis + 1] = [[g.pick(2, 3, 1)], [-1]][:: g.pick(1, -1)]
        case 4:
            sizes = [g.dim(x, int(at)) for at in g.random.permutation(rank)]
        case 5:
            sizes[axis : axis + 2] = [g.Mul(g.dim(x, axis), g.dim(x, axis + 1))]
        case 6:
            sizes = [[-1], g.dim(x, axis)][:: g.pick(1, -1)]
    return g.Reshape(x, g.Concat(*sizes, axis=0))


@step
def repeat(g: RandomGraph, x: str) -> str:
    shape = g.shape(x)
    match g.integer(0, 4):
        case 0:
            return g.Expand(x, g.Shape(g.operand(*g.partner(shape))))
        case 1:
            return g.Tile(x, [g.pick(1, 1, 2) for _ in shape])
        case 2:
            return g.Add(x, g.Expand(g.operand(*g.partner(shape)), g.Shape(x)))
        case 3:
            return g.Mul(x, g.Tile(g.normal(*[1] * len(shape)), g.Shape(x)))
    filled = g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(g.normal(1)))
    return g.Concat(x, filled, axis=g.axis(x))


@step
def join(g: RandomGraph, x: str) -> str:
    axis, shape = g.axis(x), g.shape(x)
    shape[axis] = g.size()
    return g.Concat(*[x, g.pick(x, g.operand(*shape))][:: g.pick(1, -1)], axis=axis)


@step
def split(g: RandomGraph, x: str) -> str:
    axis = g.axis(x)
    if g.chance(0.5):
        return g.pick(*g.Split(x, outputs=2, num_outputs=2, axis=axis))
    return g.pick(*g.Split(x, g.Concat([1], g.Sub(g.dim(x, axis), [1]), axis=0), outputs=2, axis=axis))


@step
def cut(g: RandomGraph, x: str) -> str:
    axis, far = g.axis(x), 2**63 - 1
    start, end, stride = g.pick(
        (0, far, 1), (-1, -far, -1), (1, far, 1), (0, -1, 1), (0, far, 2), (0, 2, 1), (-1, far, 1)
    )
    if g.chance(0.2):
        return g.Slice(x, [0], g.dim(x, g.pick(axis, g.axis(x))), [axis])
    return g.Slice(x, [start], [end], *g.pick(([axis], [stride]), ([axis], [stride]), ()))


@step
def pad(g: RandomGraph, x: str) -> str:
    axes = g.pick(None, g.axes(x))
    amounts = [g.pick(0, 0, 0, 1, 2) for _ in range(2 * len(axes or g.shape(x)))]
    if g.chance(0.2):
        axes = [g.axis(x)]
        return g.Pad(x, g.pick([1, -1], [-1, 1]), None, axes)
    mode = g.pick("constant", "constant", "reflect" if max(amounts) < min(g.shape(x)) else "edge")
    return g.Pad(x, amounts, g.pick(None, 0.5), axes, mode=mode)


@step
@step
def reduce(g: RandomGraph, x: str) -> str:
    op = "Reduce" + g.pick("Sum", "Mean", "Mean", "Max", "Min", "L2", "LogSumExp")
    y = g.node(op, x, g.pick(None, *[g.axes(x)] * 5), keepdims=g.pick(0, 1, 1))
    return g.Sub(x, y) if g.chance(0.5) else y


@step
@step
def along_axis(g: RandomGraph, x: str) -> str:
    axis = g.axis(x)
    match g.integer(0, 7):
        case 0:
            return g.CumSum(x, axis, reverse=g.pick(0, 1))
        case 1:
            return g.Cast(g.ArgMax(x, axis=axis, keepdims=g.pick(0, 1)), to=FLOAT)
        case 2:
            return g.TopK(x, g.pick([1], [2], g.dim(x, axis)), axis=axis, outputs=2)[0]
        case 3:
            scale = g.operand(*g.pick(g.shape(x)[axis:], g.shape(x)[-1:]))
            return g.node(g.pick("LayerNormalization", "RMSNormalization"), x, scale, axis=axis, epsilon=0.1)
        case 4:
            return g.MeanVarianceNormalization(g.Concat(x, g.Add(x, 1.0), axis=axis), axes=[axis % g.rank(x)])
    return g.node(g.pick("Softmax", "Softmax", "LogSoftmax", "Hardmax"), x, axis=axis)


@step
@step
def index(g: RandomGraph, x: str) -> str:
    axis, shape = g.axis(x), g.shape(x)

    def places(*sizes: int, below: int = shape[axis]) -> str:
        return g.given(g.random.integers(0, g.pick(below, below, 1), sizes))

    narrowed = [g.pick(size, size, size, 1) for size in shape]
    narrowed[axis] = g.pick(1, g.size())
    match g.integer(0, 5):
        case 0:
            return g.Gather(x, places(*g.pick([], [2], [1], [shape[axis]], [1, 2])), axis=axis)
        case 1:
            return g.Add(x, g.Gather(g.normal(5), places(*g.partner(shape), below=5)))
        case 2:
            return g.GatherElements(x, places(*narrowed), axis=axis)
        case 3:
            return g.ScatterElements(x, places(*narrowed), g.operand(*narrowed), axis=axis, reduction="add")
        case 4:
            return g.ScatterND(x, places(1, 1, below=shape[0]), g.operand(1, *shape[1:]))
    axis %= len(shape)
    return g.GatherND(x, places(*shape[:axis], *g.pick([], [1], [2]), 1), batch_dims=axis)


@step
@step
def use_size(g: RandomGraph, x: str) -> str:
    axis = g.axis(x) % g.rank(x)
    size = g.Squeeze(g.dim(x, axis))
    match g.integer(0, 5):
        case 0:
            return g.Div(x, g.Cast(g.pick(size, g.Size(x), g.Min(size, 2), g.Div(g.Size(x), size)), to=FLOAT))
        case 1:
            places = g.Mod(g.Range(0, size, 1), g.pick(1, 2, 100))
            return g.Add(x, g.Reshape(g.Cast(places, to=FLOAT), [-1] + [1] * (g.rank(x) - axis - 1)))
        case 2:
            places = g.Add(g.Mul(g.Range(0, size, 1), g.pick(1, 1, 0, -1)), g.pick(0, 0, -1))
            return g.Gather(x, places, axis=axis)
        case 3:
            return g.Trilu(x, g.pick(None, 1, g.Sub(size, 2)), upper=g.pick(0, 1))
        case 4:
            table = g.Slice(g.normal(64), [0], g.Unsqueeze(size, [0]))
            return g.Add(x, g.Reshape(table, [-1] + [1] * (g.rank(x) - axis - 1)))

    def branch(op: str) -> onnx.GraphProto:
        name = f"{op}_in_{len(g.nodes)}"
        return helper.make_graph([helper.make_node(op, [x], [name])], name, [], [onnx.ValueInfoProto(name=name)])

    condition = g.Greater(size, g.pick(0, 1, 2, 3)) if g.chance(0.8) else g.Greater(g.ReduceSum(x, keepdims=0), 0.1)
    return g.If(condition, then_branch=branch("Softmax"), else_branch=branch("Tanh"))


@step
@step
def multiply(g: RandomGraph, x: str) -> str:
    shape = g.shape(x)
    stack = g.pick([], [], g.partner(shape[:-2]))
    if len(shape) > 1 and g.chance(0.25):
        return g.MatMul(g.operand(*g.pick([*stack, g.size()], []), shape[-2], scale=shape[-2] ** -0.5), x)
    other = [shape[-1]] if g.chance(0.1) else [*stack, shape[-1], g.pick(g.size(), g.size(), 40)]
    return g.MatMul(x, g.operand(*other, scale=shape[-1] ** -0.5))


@step
def gemm(g: RandomGraph, x: str) -> str:
    """Often between the Reshapes with which exporters flatten its input."""
    whole = g.ranked(x, 2, 5)
    first = g.integer(1, g.rank(whole) - 1)
    x = g.Reshape(whole, g.pick([-1, int(np.prod(g.shape(whole)[first:]))], g.Shape(g.Flatten(whole, axis=first))))
    turn_a, turn_b, columns = g.pick(0, 0, 0, 1), g.pick(0, 1), g.size()
    rows, depth = g.shape(x)[:: -1 if turn_a else 1]
    b = g.operand(*[depth, columns][:: -1 if turn_b else 1], scale=depth**-0.5)
    c = g.operand(*g.pick([columns], [1, columns], [rows, columns], [rows, 1], [1], [])) if g.chance(0.7) else None
    y = g.Gemm(x, b, c, transA=turn_a, transB=turn_b, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0))
    if turn_a or g.chance(0.3):
        return y
    return g.Reshape(y, g.pick(g.Concat(g.Shape(whole, end=first), [columns], axis=0), [0, -1, 1]))


@step
def einsum(g: RandomGraph, x: str) -> str:
    letters = "abcde"[: g.rank(x)]
    other, kept = ("".join(g.random.permutation(list(letters))[: g.integer(1, len(letters))]) for _ in range(2))
    sizes = [g.shape(x)[letters.index(letter)] for letter in other]
    return g.Einsum(x, g.operand(*sizes), equation=f"{letters},{other}->{kept}")


@step
def determinant(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, 2, 5)
    return g.Det(g.Tanh(g.MatMul(x, g.operand(g.shape(x)[-1], g.shape(x)[-2]))))


@step
def attention(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, 4)
    batch, heads, time, size = g.shape(x)
    keys, shared = g.size(), g.pick(heads, 1, max(heads // 2, 1))
    mask = g.operand(*g.pick([], [1, 1], [batch, 1], [batch, heads]), time, keys) if g.chance(0.5) else None
    k, v = (g.operand(batch, shared, keys, size) for _ in "kv")
    # It must know its inputs' ranks, and a Transpose tells them.
    inputs = [y and g.Transpose(y, perm=list(range(g.rank(y)))) for y in (x, k, v, mask)]
    return g.Attention(*inputs, is_causal=int(keys == time))


@step
def recur(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, 3)
    (op, gates), (time, batch, features) = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1)), g.shape(x)
    direction, size = g.pick("forward", "reverse", "bidirectional"), g.pick(1, 2, 4)
    ways = 1 + (direction == "bidirectional")
    w, r = (g.given(g.normal(ways, gates * size, depth) / 2) for depth in (features, size))
    bias = g.pick(None, g.normal(ways, 2 * gates * size))
    lengths = g.given(g.random.integers(1, time + 1, batch, np.int32)) if g.chance(0.3) else None
    start = g.operand(ways, batch, size) if g.chance(0.5) else None
    return g.pick(*g.node(op, x, w, r, bias, lengths, start, outputs=2, hidden_size=size, direction=direction))


def window(g: RandomGraph, x: str) -> tuple[list[int], dict[str, Any]]:
    """A kernel's shape, and attributes with which it fits."""
    kernel = g.pick([1] * 3, [3] * 3, g.integers(3, 1, 3))[: g.rank(x) - 2]
    attributes: dict[str, Any] = {"strides": [g.pick(1, 1, 1, 2) for _ in kernel]}
    return kernel, attributes | {"pads": [g.pick(size // 2, size - 1) for size in kernel * 2]}


@step
def convolve(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, g.pick(3, 4, 4), 5)
    (kernel, attributes), channels = window(g, x), g.shape(x)[1]
    group = g.pick(1, 1, channels, 2 - channels % 2)
    outputs = group * g.pick(1, g.size()) if group > 1 else g.pick(channels, g.size())
    bias = g.given(g.normal(outputs)) if g.chance(0.6) else None
    if g.chance(0.15):
        weights = g.given(g.normal(channels, outputs // group, *kernel) / 3)
        return g.ConvTranspose(x, weights, bias, group=group, strides=attributes["strides"])
    weights = g.given(g.normal(outputs, channels // group, *kernel) / 3)
    return g.Conv(x, weights, bias, group=group, **g.pick(attributes, attributes, {"auto_pad": "SAME_LOWER"}))


@step
def pool(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, g.pick(3, 4), 5)
    kernel, attributes = window(g, x)
    if g.chance(0.1):
        return g.Cast(g.MaxPool(x, kernel_shape=kernel, outputs=2, **attributes)[1], to=FLOAT)
    if g.chance(0.3):
        return g.node(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    return g.node(g.pick("MaxPool", "AveragePool", "LpPool"), x, kernel_shape=kernel, **attributes)


@step
def normalise_channels(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, g.pick(3, 4), 5)
    scale, shift, mean = (g.given(g.normal(g.shape(x)[1])) for _ in range(3))
    match g.integer(0, 3):
        case 0:
            return g.InstanceNormalization(x, scale, shift, epsilon=0.1)
        case 1:
            return g.GroupNormalization(x, scale, shift, num_groups=2 - g.shape(x)[1] % 2, epsilon=0.1)
    return g.BatchNormalization(x, scale, shift, mean, g.Abs(scale), epsilon=0.1)


@step
def resize(g: RandomGraph, x: str) -> str:
    factors = [g.pick(1, 1, 1, 2) for _ in g.shape(x)]
    mode = g.pick("nearest", "linear")
    if g.chance(0.2):
        return g.Add(x, g.Resize(g.normal(*[2] * g.rank(x)), None, None, g.Shape(x), nearest_mode="floor"))
    if g.chance(0.5):
        return g.Resize(x, None, np.array(factors, np.float32), mode=mode)
    return g.Resize(x, None, None, g.Mul(g.Shape(x), factors) if g.chance(0.5) else g.Shape(x), mode=mode)


@step
def rearrange_image(g: RandomGraph, x: str) -> str:
    x = g.ranked(x, 4)
    match g.integer(0, 4):
        case 0:
            return g.GridSample(x, g.operand(g.shape(x)[0], 2, 3, 2))
        case 1:
            return g.node(g.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2)
        case 2:
            return g.LRN(x, size=3, alpha=0.5)
        case 3:
            return g.Col2Im(g.Reshape(x, [0, 0, -1]), g.shape(x)[2:], [1, 1])
    return g.DFT(g.Unsqueeze(x, [4]), None, g.integer(1, 3))


@step
def quantise(g: RandomGraph, x: str) -> str:
    axis = g.axis(x)
    match g.integer(0, 4):
        case 0:
            bytes_, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
            return g.DequantizeLinear(bytes_, scale, zero)
        case 1:
            shape, how = [g.shape(x)[axis]], {"axis": axis}
        case 2:
            shape, how = g.shape(x), {"axis": axis, "block_size": 2}
            shape[axis] = (shape[axis] + 1) // 2
        case _:
            shape, how = [], {}
    scale = g.given(g.random.uniform(0.02, 0.1, shape).astype(np.float32))
    zero = g.random.integers(0, 100, shape).astype(g.pick(np.uint8, np.int8, np.int16))
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero, **how), scale, zero, **how)


@step
def multiply_nibbles(g: RandomGraph, x: str) -> str:
    depth, columns = g.shape(x)[-1], g.size()
    blocks = (depth + 15) // 16
    weights = g.random.integers(0, 256, (columns, blocks, 8), np.uint8)
    sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 16}
    return g.MatMulNBits(x, weights, g.normal(columns * blocks) / 16, domain="com.microsoft", **sizes)


@step
def classical(g: RandomGraph, x: str) -> str:
    x, ml = g.ranked(x, 2), {"domain": "ai.onnx.ml"}
    features = g.shape(x)[1]
    match g.integer(0, 4):
        case 0:
            return g.Normalizer(x, norm=g.pick("L1", "L2"), **ml)
        case 1:
            vectors = {"vectors_per_class": [1] * 3, "support_vectors": g.normal(3 * features).tolist()}
            sums = {"coefficients": g.normal(6).tolist(), "rho": g.normal(3).tolist(), "kernel_params": [0.5, 0.0, 1.0]}
            return g.SVMClassifier(
                x, outputs=2, classlabels_ints=[0, 1, 2], kernel_type="RBF", **vectors, **sums, **ml
            )[1]
        case 2:
            tree = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [features - 1, 0, 0], "values": [0.1] * 3}
            tree |= {"modes": ["BRANCH_LT", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
            leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [1.0, -2.0]}
            named = {f"nodes_{k}": v for k, v in tree.items()} | {f"target_{k}": v for k, v in leaves.items()}
            return g.TreeEnsembleRegressor(x, n_targets=1, **named, **ml)
    numbers = g.Cast(g.Less(x, 0.1), to=TensorProto.INT64)
    if g.chance(0.5):
        grams = {"ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2], "pool_int64s": [0, 1, 0, 1]}
        numbers = g.ranked(numbers, g.pick(1, 2))
        return g.TfIdfVectorizer(numbers, mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0, **grams)
    words = g.LabelEncoder(numbers, keys_int64s=[0, 1], values_strings=["a", "bb"], **ml)
    return g.Cast(g.RegexFullMatch(g.StringConcat(words, g.pick(words, g.Transpose(words))), pattern="ab*"), to=FLOAT)
