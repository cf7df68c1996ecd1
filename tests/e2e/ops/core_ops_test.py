"""Elementwise, shape, movement, indexing and reduction ops on seeded cases, against ONNX's reference and NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.support.op_cases import FLOATS, NUMBERS, SIGNED, UNSIGNED, Case, Draw, check_cases, ints

INTEGERS = SIGNED + UNSIGNED
ELEMENTS = ["float32", "float32", "float32", "float64", "float16", "int64", "int32", "uint8", "bool", "string"]
OFTEN_FLOAT32 = ["float32"] * 5 + NUMBERS
INT64 = np.iinfo(np.int64)


def exactly(function, *inputs):
    """`function` in float64, rounded to the first input's dtype."""
    with np.errstate(all="ignore"):
        return [np.asarray(function(*(x.astype(np.float64) for x in inputs))).astype(inputs[0].dtype)]


def softplus(x):
    return np.logaddexp(x, 0)


def unary(draw):
    erf = np.vectorize(math.erf, otypes=[float])
    functions = {
        **{
            name: getattr(np, name.lower())
            for name in ["Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Reciprocal"]
        },
        **{f"A{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
        "Erf": erf,
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Softplus": softplus,
    }
    for op, function in functions.items():
        for dtype in ["float32", draw.choice(FLOATS)]:
            x = draw.tensor(draw.shape(), dtype, extremes=True)
            yield Case(op, [x], expected=exactly(function, x), scale=0.1 * (op in ("Sin", "Cos")))
    for op in ["Abs", "Neg", "Sign", "Relu", "Floor", "Ceil", "Round"]:
        for dtype in ["float32", draw.choice(FLOATS + SIGNED * (op in ("Abs", "Neg", "Sign", "Relu")))]:
            yield Case(op, [draw.tensor(draw.shape(), dtype, extremes=True)])
    activations = {
        "LeakyRelu": {"alpha": 0.25},
        "Elu": {"alpha": 1.5},
        "Selu": {},
        "Celu": {"alpha": 2.0},
        "ThresholdedRelu": {"alpha": 0.5},
        "HardSigmoid": {"alpha": 0.25, "beta": 0.375},
        "Shrink": {"lambd": 1.5, "bias": 0.25},
    }
    for op, attributes in activations.items():
        yield Case(op, [draw.tensor(draw.shape(1), "float32")], attributes, scale=1)
    x = draw.tensor(draw.shape(), "float32")
    yield Case("Softsign", [x], expected=exactly(lambda x: x / (1 + abs(x)), x))
    yield Case("Mish", [x], expected=exactly(lambda x: x * np.tanh(softplus(x)), x))
    yield Case("HardSwish", [x], expected=exactly(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), x), scale=1)
    yield Case("Gelu", [x], expected=exactly(lambda x: x * (1 + erf(x / 2**0.5)) / 2, x), scale=1)
    x = draw.tensor(draw.shape(), draw.choice(FLOATS), extremes=True)
    yield Case("IsNaN", [x])
    yield Case("IsInf", [x], {"detect_negative": draw.number(0, 1), "detect_positive": draw.number(0, 1)})
    yield Case("Not", [draw.tensor(draw.shape(), "bool")])
    yield Case("BitwiseNot", [draw.tensor(draw.shape(), draw.choice(INTEGERS), extremes=True)])
    for dtype in ["float32", draw.choice(NUMBERS), draw.choice(NUMBERS)]:
        low, high = (draw.choice([None, draw.tensor((), dtype), draw.tensor((), dtype)]) for _ in range(2))
        x = draw.tensor(draw.shape(), dtype, extremes=True)
        # The reference lets infinities past a missing bound, where the specification and ONNX Runtime do not.
        finite = np.nan_to_num(x, nan=np.nan) if dtype in ("float32", "float64") else x
        raised = finite if low is None else np.maximum(finite, low)
        yield Case("Clip", [x, low, high], expected=[raised if high is None else np.minimum(raised, high)])


def operands(draw, dtype, count=2, extremes=True):
    shape = draw.shape()
    return [draw.tensor(draw.broadcasting_to(shape), dtype, extremes) for _ in range(count)]


def as_python(function, a, b):
    """Python's integers neither overflow nor trap, so wrapping their result is the definition."""
    wrapped = np.frompyfunc(lambda a, b: function(int(a), int(b)) % 2**64, 2, 1)(a, b)
    return [np.asarray(wrapped, np.uint64).astype(a.dtype)]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def binary(draw):
    for op in ["Add", "Sub", "Mul", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]:
        for dtype in ["float32", "float32", draw.choice(NUMBERS), draw.choice(NUMBERS)]:
            yield Case(op, operands(draw, dtype))
    for dtype in ["float32", draw.choice(FLOATS)]:
        a, b = operands(draw, dtype)
        yield Case("Div", [a, b], expected=exactly(np.divide, a, b))
        yield Case("Mod", [a, b], {"fmod": 1}, expected=exactly(np.fmod, a, b))
        yield Case("Pow", [a, b], expected=exactly(np.power, a, b))
        for exponent in [draw.choice([0.5, 1, 2, 3]), draw.choice([-2, -1, -0.5, 0, 4, 1.5, -2.5, 0.75])]:
            b = np.array(exponent, dtype)
            base = np.where(a == -np.inf, 1, a) + np.zeros((), dtype)  # NumPy and C differ on roots of -inf and -0
            yield Case("Pow", [base, b], expected=exactly(np.power, base, b))
        yield Case("Pow", [a, ints(3)], expected=exactly(lambda a: a**3, a))
        x = draw.tensor(draw.shape(), dtype)
        slope = draw.tensor(draw.broadcasting_to(x.shape), dtype)
        yield Case("PRelu", [x, slope], expected=exactly(lambda x, slope: np.where(x < 0, x * slope, x), x, slope))
    for dtype in [draw.choice(SIGNED), draw.choice(SIGNED), draw.choice(UNSIGNED)]:
        a, b = operands(draw, dtype)
        b = np.where(b == 0, np.array(-1).astype(dtype), b)
        yield Case("Div", [a, b], expected=as_python(truncated, a, b))
        yield Case("Mod", [a, b], expected=as_python(lambda a, b: a % b, a, b))
        yield Case("Mod", [a, b], {"fmod": 1}, expected=as_python(lambda a, b: a - b * truncated(a, b), a, b))
        yield Case(draw.choice(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]), [a, b])
    a, b = operands(draw, draw.choice(["int32", "int64"]), extremes=False)
    yield Case("Pow", [a, abs(b)], expected=as_python(pow, a, abs(b)))
    yield Case("BitShift", operands(draw, draw.choice(UNSIGNED)), {"direction": draw.choice(["LEFT", "RIGHT"])})
    for op in ["And", "Or", "Xor", "Equal"]:
        yield Case(op, operands(draw, "bool"))
    yield Case("Equal", operands(draw, "string"))
    for op in ["Min", "Max"] * 3:
        yield Case(op, operands(draw, draw.choice(OFTEN_FLOAT32), draw.number(1, 3)))
    terms = operands(draw, "float32", draw.number(1, 4), extremes=False)
    yield Case("Sum", terms, expected=exactly(lambda *terms: sum(terms), *terms), scale=4)
    yield Case("Mean", terms, expected=exactly(lambda *terms: sum(terms) / len(terms), *terms), scale=4)
    for _ in range(8):
        a, b, like = operands(draw, draw.choice(ELEMENTS), 3)
        condition = draw.tensor(like.shape, "bool")
        yield Case("Where", [condition, a, b], expected=[np.where(condition, a, b)])


def narrow(draw):
    """Many rows of a few elements, which have loops of their own."""
    for columns in [2, 3, 4, draw.number(5, 17)]:
        rows = draw.choice([64, 100, 531])
        x, pixels = draw.tensor((2, rows, columns), "float32", extremes=True), draw.tensor((rows, columns), "uint8")
        for other in [x[0, 0], x[:, :, :1], x[:, :1], x[1]]:
            yield Case(draw.choice(["Sub", "Less", "Max"]), draw.choice([[x, other], [other, x]]))
        yield Case("Mul", [x[:, :, :1], x[0, 0]])
        for each in [x[0], x[0].T, pixels, pixels.T]:
            yield Case("Transpose", [each])
        yield Case("Expand", [x[:, :, :1], ints([columns])])
        yield Case("ReduceMax", [x, ints([2])])
        finite = draw.tensor(x.shape, "float32")
        yield Case("ReduceSumSquare", [finite, ints([0, 2])])
        for axis in [1, 2]:
            attributes = {"axis": axis, "select_last_index": draw.number(0, 1)}
            yield Case(draw.choice(["ArgMax", "ArgMin"]), [draw.choice([x, finite.round()])], attributes)


def long_rows(draw):
    """Rows of several groups and a remainder, in the dtypes whose vectors the compiler makes."""
    for dtype in ["int64", "int32", "float64", "uint8"]:
        shape = (3, draw.number(129, 300))
        x, y = (draw.tensor(shape, dtype, extremes=True) for _ in range(2))
        for op in ["Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "GreaterOrEqual"]:
            yield Case(op, draw.choice([[x, y], [x, y[:, :1]], [x[0, 0], y]]))
        tame, axis = draw.tensor(shape, dtype), draw.number(0, 1)
        wide = tame.astype(np.float64 if dtype == "float64" else np.int64)
        yield Case("Pow", [tame, np.array(2, dtype)], expected=[tame * tame])
        yield Case("ReduceMax", [x, ints([axis])])
        yield Case("ReduceMin", [x, ints([1 - axis])])
        yield Case("ReduceL1", [tame, ints([axis])], expected=[abs(wide).sum(axis, keepdims=True).astype(dtype)])
        yield Case("ReduceSum", [tame, ints([1])], expected=[wide.sum(1, keepdims=True).astype(dtype)], scale=30)
        yield Case("CumSum", [tame, ints(0)], expected=[wide.cumsum(0).astype(dtype)], scale=4)
        for target in ["float32", "int32", "int64", "bool"]:
            yield Case("Cast", [tame], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(target))})
    for dtype in ["int64", "int32", "float32"]:
        yield Case("Range", [np.array(value, dtype) for value in (-5, draw.number(800, 2000), 3)])
    for dtype in ["int64", "int32"]:
        b = (2 ** draw.random.uniform(0, 31, 200)).astype(np.int64)
        a = np.maximum((2**31 - 1) // b * b - draw.random.integers(0, 2, 200), 0)
        a[draw.number(100, 199)] = draw.choice([-7, np.iinfo(dtype).min, np.iinfo(dtype).max])
        a, b = a.astype(dtype), b.astype(dtype)
        yield Case("Div", [a, b], expected=as_python(truncated, a, b))
        yield Case("Mod", [a, b], expected=as_python(lambda a, b: a % b, a, b))
        yield Case("Mod", [a, b], {"fmod": 1}, expected=as_python(lambda a, b: a - b * truncated(a, b), a, b))


def casts(draw):
    dtypes = [*NUMBERS, "bool"]
    x = np.float32([-1.9, 300.5, 2**31, -(2**31), np.nan, 1e30, -np.inf] * 4)
    low_bits = ints([-1, 300, 2**31, -(2**31), 0, INT64.max, INT64.min] * 4)
    for kept in (slice(2), slice(None)):
        yield Case("Cast", [x[kept]], {"to": 6}, expected=[low_bits[kept].clip(-(2**31), 2**31 - 1).astype(np.int32)])
        yield Case("Cast", [x[kept]], {"to": 7}, expected=[low_bits[kept]])
        yield Case("Cast", [x[kept]], {"to": 2}, expected=[low_bits[kept].astype(np.uint8)])
    for source in dtypes:
        for target in ["float32", *(draw.choice([*dtypes, "bfloat16"]) for _ in range(3))]:
            to_integer = "float" in source and "int" in target  # undefined out of range
            x = draw.tensor(draw.shape(), source, extremes=not to_integer and target != "bfloat16")
            x = np.asarray(abs(x)) if to_integer and target in UNSIGNED else x
            dtype = np.dtype(ml_dtypes.bfloat16 if target == "bfloat16" else target)
            with np.errstate(all="ignore"):
                yield Case("Cast", [x], {"to": helper.np_dtype_to_tensor_dtype(dtype)}, expected=[x.astype(dtype)])


def shapes(draw):
    for _ in range(5):
        x = draw.tensor(draw.shape(), draw.choice(ELEMENTS))
        rank = x.ndim
        start, end = draw.number(-5, 5), draw.number(-5, 5)
        yield Case("Shape", [x], {"start": start, "end": end}, expected=[ints(x.shape[start:end])])
        yield Case("Size", [x])
        axis = draw.number(-rank, rank)
        flat = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        yield Case("Flatten", [x], {"axis": axis}, expected=[flat])
        turned = ints(x.shape[::-1])
        yield Case("Reshape", [x, turned], {"allowzero": 1})
        if rank and x.size:
            yield Case("Reshape", [x, ints([0, -1, 1])])
        axes = draw.axes(rank + 2)[:2]
        axes = [axis - (2 - len(axes)) * (axis > 0) for axis in axes] if len(axes) == 2 else [draw.number(0, rank)]
        wider = np.expand_dims(x, tuple(axes))
        yield Case("Unsqueeze", [x, ints(axes)], expected=[wider])
        yield Case("Squeeze", [wider, ints(axes)], expected=[x])
        yield Case("Squeeze", [wider], expected=[wider.squeeze()])
        value = draw.tensor((1,), draw.choice([*NUMBERS, "bool"]), extremes=True)
        yield Case("ConstantOfShape", [ints(x.shape)], {"value": numpy_helper.from_array(value)})
        dtype = draw.choice(["float32", "float64", "int16", "int32", "int64"])
        step = draw.choice([1, 1, 3, -2]) / (2 if "float" in dtype else 1)
        yield Case("Range", [np.array(value, dtype) for value in (draw.number(-9, 9), draw.number(-40, 40), step)])


def sliced(draw, x):
    axes = draw.axes(x.ndim)
    far = [INT64.min, INT64.max, -(2**31), 2**31 - 1]
    steps = [draw.choice([1, 1, 1, 2, 3, -1, -2, INT64.max]) for _ in axes]
    starts = [draw.choice([0, draw.number(-x.shape[axis], x.shape[axis] + 1), INT64.max]) for axis in axes]
    ends = [draw.choice([draw.number(-x.shape[axis] - 2, x.shape[axis] + 2), draw.choice(far)]) for axis in axes]
    # Going backwards, the largest integers are special, as they are to ONNX Runtime and not to the reference.
    ends = [end - (step < 0 and end in far[1::2]) for end, step in zip(ends, steps, strict=True)]
    return Case("Slice", [x, ints(starts), ints(ends), ints(axes), ints(steps)])


def padded(draw, dtype):
    mode = draw.choice(["constant", "constant", "reflect", "edge", "wrap"])
    x = draw.tensor(draw.shape(1, empty=mode == "constant"), dtype)
    axes = draw.axes(x.ndim)
    pads = [[draw.number(-((max(x.shape[axis], 1) - 1) // 2), 6) for axis in axes] for _ in range(2)]
    cuts, widths = [slice(None)] * x.ndim, [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, *pads, strict=True):
        cuts[axis] = slice(max(-before, 0), x.shape[axis] + min(after, 0))
        widths[axis] = (max(before, 0), max(after, 0))
    value = draw.tensor((), dtype)
    expected = np.pad(x[tuple(cuts)], widths, mode, **({"constant_values": value} if mode == "constant" else {}))
    return Case("Pad", [x, ints(pads).ravel(), value, ints(axes)], {"mode": mode}, expected=[expected])


def movement(draw):
    for _ in range(12):
        dtype = draw.choice(ELEMENTS)
        x = draw.tensor(draw.shape(1, 5), dtype)
        yield Case("Transpose", [x], {"perm": draw.random.permutation(x.ndim).tolist()})
        yield sliced(draw, x)
        yield padded(draw, dtype)
        part, asked = draw.tensor(draw.broadcasting_to(x.shape), dtype), draw.broadcasting_to(x.shape)
        yield Case(
            "Expand", [part, ints(asked)], expected=[np.broadcast_to(part, np.broadcast_shapes(part.shape, asked))]
        )
        yield Case("Tile", [part, ints([draw.choice([0, 1, 1, 1, 2, 3]) for _ in part.shape])])
        axis = draw.axis(draw.number(0, x.ndim - 1), x.ndim)
        cuts = sorted(draw.number(0, x.shape[axis]) for _ in range(draw.number(0, 3)))
        parts = np.split(x, cuts, axis)
        yield Case("Concat", parts[::-1], {"axis": axis})
        yield Case("Split", [x, ints([part.shape[axis] for part in parts])], {"axis": axis}, len(parts), parts)
    x = draw.tensor((draw.number(17, 70), 2, draw.number(17, 70)), "float32", extremes=True)
    yield Case("Transpose", [x])
    yield Case("Split", [x], {"axis": -1, "num_outputs": 3}, 3)
    for _ in range(4):
        x = draw.tensor(draw.shape(2), draw.choice(NUMBERS), extremes=True)
        k, upper = draw.number(-6, 6), draw.number(0, 1)
        yield Case("Trilu", [x, ints(k)], {"upper": upper}, expected=[(np.triu if upper else np.tril)(x, k)])


def scattered(x, places, updates, reduction):
    result = x.copy()
    if reduction == "none":
        result[places] = updates
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction].at(result, places, updates)
    return [result]


def indexing(draw):
    for _ in range(12):
        dtype, index_dtype = draw.choice(ELEMENTS), draw.choice(["int32", "int64"])
        x = draw.tensor(draw.shape(1, empty=False), dtype)
        axis = draw.axis(draw.number(0, x.ndim - 1), x.ndim)
        size = x.shape[axis]
        indices = np.asarray(draw.random.integers(-size, size, draw.shape(0, 2)), index_dtype)
        yield Case("Gather", [x, indices], {"axis": axis}, expected=[np.asarray(np.take(x, indices, axis), x.dtype)])

        shape = [draw.choice([dim, draw.number(1, dim)]) for dim in x.shape]
        shape[axis] = draw.number(0, 20)
        indices = draw.random.integers(-size, size, shape).astype(index_dtype)
        places = list(np.indices(shape))
        places[axis] = indices
        yield Case("GatherElements", [x, indices], {"axis": axis}, expected=[x[tuple(places)]])
        reduction = "none" if dtype in ("string", "float16") else draw.choice(["none", "add", "mul", "max", "min"])
        updates = draw.tensor(shape, dtype)
        expected = scattered(x, tuple(places), updates, reduction)
        yield Case("ScatterElements", [x, indices, updates], {"axis": axis, "reduction": reduction}, expected=expected)

        shared = draw.choice([0, draw.number(0, x.ndim - 1)])
        shape = (*x.shape[:shared], *draw.shape(1, 2))
        columns = [draw.random.integers(-dim, dim, shape) for dim in x.shape[shared : draw.number(shared + 1, x.ndim)]]
        places, indices = (*np.indices(shape)[:shared], *columns), np.stack(columns, -1)
        yield Case("GatherND", [x, indices], {"batch_dims": shared}, expected=[x[places]])
        if not shared:
            updates = draw.tensor(x[places].shape, dtype)
            expected = scattered(x, places, updates, reduction)
            yield Case("ScatterND", [x, indices, updates], {"reduction": reduction}, expected=expected)


def reductions(draw):
    def extreme(function, x, end, **options):
        return function(x, initial=end * np.inf if x.dtype.kind == "f" else limit(x.dtype, end), **options)

    def limit(dtype, end):
        return np.iinfo(dtype).max if end > 0 else np.iinfo(dtype).min

    of_any = {
        "ReduceSum": np.sum,
        "ReduceProd": np.prod,
        "ReduceL1": lambda x, **options: np.sum(abs(x), **options),
        "ReduceSumSquare": lambda x, **options: np.sum(x * x, **options),
        "ReduceMax": lambda x, **options: extreme(np.max, x, -1, **options),
        "ReduceMin": lambda x, **options: extreme(np.min, x, 1, **options),
    }
    of_floats = {
        "ReduceMean": lambda x, axis, **options: np.sum(x, axis, **options) / np.sum(np.ones_like(x), axis, **options),
        "ReduceL2": lambda x, **options: np.sqrt(np.sum(x * x, **options)),
        "ReduceLogSumExp": lambda x, **options: np.log(np.sum(np.exp(x), **options)),
    }
    for op, function in (of_any | of_floats).items():
        for dtype in ["float32"] * 3 + [draw.choice(FLOATS + ["int32", "int64", "uint32"] * (op in of_any))] * 2:
            x = draw.tensor(draw.shape(), dtype, extremes=not draw.number(0, 3))
            axes, keep, idle = draw.axes(x.ndim, 0), draw.number(0, 1), int(not draw.number(0, 3))
            options = {"axis": tuple(axes) if axes or idle else None, "keepdims": bool(keep)}
            wide = x.astype(np.float64) if "float" in dtype else x
            with np.errstate(all="ignore"):
                expected = np.asarray(function(wide, **options)).astype(dtype)
            attributes = {"keepdims": keep, "noop_with_empty_axes": idle}
            given = ints(axes) if axes or draw.number(0, 1) else None
            scale = np.abs(wide[np.isfinite(wide)]).max(initial=0) if op in ("ReduceSum", *of_floats) else 0
            yield Case(op, [x, given], attributes, expected=[expected], scale=4 * float(scale))
    for _ in range(10):
        x = draw.tensor(draw.shape(1, empty=False), draw.choice(OFTEN_FLOAT32), extremes=True)
        attributes = {"keepdims": draw.number(0, 1), "select_last_index": draw.number(0, 1)}
        yield Case(draw.choice(["ArgMax", "ArgMin"]), [x], {"axis": draw.axes(x.ndim)[0], **attributes})
        x = draw.tensor(draw.shape(1, empty=False), draw.choice(["float32", "float64", "int32", "int64"]))
        attributes = {"exclusive": draw.number(0, 1), "reverse": draw.number(0, 1)}
        yield Case("CumSum", [x, ints(draw.axes(x.ndim)[0])], attributes, scale=20)
    for op in ["ArgMax", "ArgMin"]:
        x = draw.tensor((4, 700), "float32").round()
        x[1, 650], x[2], x[3] = np.nan, -np.inf, np.inf
        yield Case(op, [x], {"axis": 1})


FAMILIES = [unary, binary, narrow, long_rows, casts, shapes, movement, indexing, reductions]


@pytest.mark.kernels
@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_the_reference(run_onnx, family):
    draw = Draw(0)
    check_cases(run_onnx, list(family(draw)), draw)


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_the_reference_on_many_seeds(run_onnx, family):
    for seed in range(1, 60):
        draw = Draw(seed)
        check_cases(run_onnx, list(family(draw)), draw)
