"""Core ops at sizes that are split among threads, in fused chains, and on inputs that they must refuse."""

import numpy as np
import pytest
from onnx.helper import make_node

from tests.support import oracle
from tests.support.client import ServerError
from tests.support.op_cases import Case, Draw, check_cases, ints


@pytest.mark.kernels
def test_large_tensors_split_among_threads(serve, tmp_path):
    daemon, draw = serve(tmp_path, "--threads", 3), Draw(0)
    x, rows = draw.tensor((3, 211, 235), "float32"), draw.random.integers(-211, 211, 300)
    flat, wide, places = x.reshape(-1), x.astype(np.float64), draw.random.integers(-235, 235, x.shape)
    cases = [
        Case("Add", [x, x[0, :, :1]]),
        Case("Less", [flat, flat[::-1]]),
        Case("Where", [x[:, :1] > 0, x, np.float32(-1)]),
        Case("Cast", [x], {"to": 10}),
        Case("Transpose", [x], {"perm": [2, 0, 1]}),
        Case("Transpose", [x], {"perm": [1, 2, 0]}),
        Case("Concat", [np.tile(x, 2), x], {"axis": -1}),
        Case("Slice", [np.tile(x, 2), ints([-1, 1]), ints([0, 999]), ints([1, 2]), ints([-1, 2])]),
        Case("Expand", [x[:, :, :1], ints([235])]),
        Case("Pad", [x, ints([0, 2, 3, 1, 0, 4])], {"mode": "reflect"}),
        Case("Gather", [x, rows], {"axis": 1}),
        Case("Gather", [x, rows], {"axis": 2}),
        Case("GatherElements", [x, places], {"axis": 2}, expected=[np.take_along_axis(x, places, 2)]),
        Case("ArgMax", [x], {"axis": 1}),
        Case("ArgMin", [x], {"axis": 2}),
        Case("ReduceMax", [x, ints([0, 2])]),
        Case("ReduceSum", [x, ints([1])], expected=[wide.sum(1, keepdims=True).astype(np.float32)], scale=20),
    ]

    def run(model, feeds):
        daemon.upload("large", model)
        return daemon.infer("large", feeds)

    check_cases(run, cases, draw)


@pytest.mark.kernels
def test_long_sums_lose_nothing_to_their_length(run_onnx):
    count, tenth = 20_000_000, np.float32(0.1)
    nodes = [
        make_node("Expand", ["x", "shape"], ["many"]),
        make_node("ReduceSum", ["many"], ["all"], keepdims=0),
        make_node("ReduceMean", ["many", "down"], ["columns"], keepdims=0),
    ]
    feeds = {"x": np.array(tenth)}
    outputs = run_onnx(
        oracle.make_model(nodes, feeds, ["all", "columns"], {"shape": [count // 20, 20], "down": [0]}), feeds
    )
    np.testing.assert_allclose(outputs["all"], float(tenth) * count, rtol=1e-6)
    np.testing.assert_allclose(outputs["columns"], tenth, rtol=1e-6)


def random_chain(draw, prefix, shape):
    """Elementwise nodes that reuse each other's results, and their feeds."""
    feeds = {f"{prefix}x": draw.tensor(shape, "float32", extremes=True)}
    for index in range(draw.number(1, 7)):
        feeds[f"{prefix}x{index}"] = draw.tensor(draw.broadcasting_to(shape), "float32", extremes=True)
    nodes, values = [], [f"{prefix}x"]

    def add(op, *inputs, **attributes):
        nodes.append(make_node(op, inputs, [f"{prefix}v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    for _ in range(draw.number(2, 30)):
        a, b = draw.choice([values[-1], values[-1], draw.choice(values)]), draw.choice([*values, *feeds, *feeds])
        a, b = (a, b) if draw.number(0, 2) else (b, a)
        kind = draw.number(0, 9)
        if kind < 5:
            values.append(
                add(draw.choice(["Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu"][: 6 + (a in values)]), a, b)
            )
        elif kind < 7:
            values.append(add(draw.choice(["Relu", "Tanh", "Abs", "Neg", "Sin", "Floor", "Atan"]), values[-1]))
        elif kind < 9:
            test = add(draw.choice(["Less", "GreaterOrEqual", "Equal"]), a, b)
            test = add("And", test, add("Less", b, values[-1])) if draw.number(0, 1) else test
            values.append(add("Where", test, *draw.choice([(values[-1], b), (b, values[-1])])))
        else:
            other = add("Cast", values[-1], to=(dtype := draw.choice([6, 7, 9, 10, 11])))
            if dtype != 9:
                other = add(draw.choice(["Add", "Mul", "Max"]), add("Abs", other), add("Cast", b, to=dtype))
            values.append(add("Cast", other, to=1))
    return nodes, feeds


@pytest.mark.kernels
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 60), marks=pytest.mark.full)])
def test_fused_chains_equal_their_ops_run_singly(daemon, seeds):
    for seed in seeds:
        draw, nodes, feeds, ends = Draw(seed), [], {}, []
        for index, shape in enumerate([(4100,), (3, 1400), (70, 3, 20), (2, 1100, 2), (5, 1, 3), (0, 4), (1,)]):
            own_nodes, own_feeds = random_chain(draw, f"c{index}", shape)
            nodes, feeds, ends = nodes + own_nodes, feeds | own_feeds, [*ends, own_nodes[-1].output[0]]
        types = {
            name: (x.dtype, [None if seed % 2 and dim != 1 else dim for dim in x.shape]) for name, x in feeds.items()
        }
        every = [each.output[0] for each in nodes]
        daemon.upload("chains", oracle.make_model(nodes, types, every))
        # A value that is fetched cannot vanish into a chain.
        fused, single = daemon.infer("chains", feeds, ends), daemon.infer("chains", feeds, every)
        for name in ends:
            np.testing.assert_array_equal(fused[name], single[name], f"seed {seed}, {name}")


MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Slice", [MATRIX, ints([-1, -1]), ints([2**31 - 1, 2**63 - 1]), ints([0, 1]), ints([-1, -2])]),
        ("Range", list(np.float32([0.1, 0.4, 0.1]))),
        ("Clip", [np.float32([-np.inf, np.inf, np.nan, 1]), np.float32(0)]),
        ("Clip", [np.float64([-np.inf, np.inf])]),
        ("OneHot", [ints([2, -3]), ints([3]), np.float32([0, 1])]),
        ("Split", [MATRIX, ints([])]),
    ],
)
def test_edges_follow_onnx_runtime(run_onnx, op, inputs):
    feeds = {f"x{index}": np.asarray(value) for index, value in enumerate(inputs)}
    types = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
    outputs = ["y", "z"][: 1 + (op == "Split")]
    node = make_node(op, list(feeds), outputs, **({"axis": 0} if op == "OneHot" else {}))
    model = oracle.make_model([node], types, outputs, opset=17)
    expected = oracle.run_reference(model, feeds)
    for name, value in run_onnx(model, feeds).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Div", [ints([1, 2]), ints([1, 0])], "division by zero"),
        ("Div", [np.arange(64), np.arange(64)], "division by zero"),
        ("Mod", [np.uint8([1]), np.uint8([0])], "division by zero"),
        ("Pow", [ints([0]), ints([-1])], "division by zero"),
        ("Add", [MATRIX, MATRIX.T], r"\[2, 3\].*\[3, 2\]"),
        ("Gather", [MATRIX, ints([0, 2])], "index 2 is outside an axis of size 2"),
        ("Gather", [MATRIX, ints([-(2**63)])], "is outside an axis"),
        ("GatherElements", [MATRIX, ints([[0, -3, 0]])], "index -3 is outside"),
        ("GatherND", [MATRIX, ints([[1, 3]])], "index 3 is outside"),
        ("ScatterND", [MATRIX, ints([[2]]), MATRIX[:1]], "index 2 is outside"),
        ("ScatterElements", [MATRIX, ints([[0, 0]]), MATRIX], "updates of shape"),
        ("Reshape", [MATRIX, ints([4, -1])], "cannot be reshaped"),
        ("Reshape", [MATRIX, ints([2**62, 2**62, 6])], "cannot be reshaped"),
        ("Slice", [MATRIX, ints([0]), ints([1]), ints([0]), ints([0])], "step must not be zero"),
        ("Slice", [MATRIX, ints([0]), ints([1]), ints([2])], "axis 2"),
        ("Expand", [MATRIX, ints([2**40, 2**40, 2, 3])], "large|limit|bytes"),
        ("Tile", [MATRIX, ints([2**62, 4])], "large|limit|bytes"),
        ("Pad", [MATRIX, ints([0, 2**63 - 1, 0, 1])], "do not fit"),
        ("Pad", [MATRIX, ints([-2, 0, -1, 0])], "do not fit"),
        ("ConstantOfShape", [ints([2, -1])], "cannot be negative"),
        ("Range", [ints(0), ints(2**62), ints(1)], "large|limit|bytes"),
        ("Range", [ints(0), ints(1), ints(0)], "must not be zero"),
        ("Squeeze", [MATRIX, ints([0])], "not of size 1"),
        ("ReduceSum", [MATRIX, ints([-3])], "axis -3"),
        ("ArgMax", [MATRIX[:0]], "no extreme"),
    ],
)
def test_bad_inputs_are_refused_by_node(run_onnx, op, inputs, message):
    feeds = {f"x{index}": value for index, value in enumerate(inputs)}
    types = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
    with pytest.raises(ServerError, match=f"^4.*culprit.*({message})"):
        run_onnx(oracle.make_model([make_node(op, list(feeds), ["y"], "culprit")], types, ["y"]), feeds)
