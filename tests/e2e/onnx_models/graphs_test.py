"""Older opsets, functions, control flow and optionals in ONNX models."""

import numpy as np
import pytest
from onnx import parser

from tests.support import oracle
from tests.support.client import ServerError, from_native

X = np.random.default_rng(0).normal(size=(2, 4, 3, 3)).astype(np.float32)
FOUR = "Constant <value = float[4] {0.5, 1, 2, 3}> ()"
SCALES = "Constant <value = float[4] {1, 1, 2.5, 0.7}> ()"


def model(graph, opset=21):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {graph}')


@pytest.mark.parametrize(
    ("opsets", "body"),
    [
        ((7, 10), "y = Clip <min = -0.5> (x)"),
        ((7, 10), 'y = Pad <pads = [0, 1, 2, 0, 0, 0, 1, 1], mode = "constant", value = 2.0> (x)'),
        ((7, 9), "y = Slice <starts = [1, -2], ends = [100, 3], axes = [1, 3]> (x)"),
        ((7, 12), "u = Unsqueeze <axes = [0, 3]> (x) y = Squeeze <axes = [3]> (u)"),
        ((7, 12), "y = ReduceSum <axes = [1, 3], keepdims = 0> (x)"),
        ((7, 17), "a = ReduceMax <axes = [2]> (x) b = ReduceL2 (x) y = Add(a, b)"),
        ((7, 9), "y, i = TopK <k = 2, axis = 1> (x)"),
        ((7, 12), "a, y = Split <split = [1, 3], axis = 1> (x)"),
        ((7, 17), "a, y = Split <axis = 1> (x)"),
        ((7, 12, 13), "a = Softmax (x) b = LogSoftmax <axis = 2> (x) c = Hardmax (x) y = Sum(a, b, c)"),
        ((7, 9, 13, 15), f"c = {FOUR} y = BatchNormalization (x, c, c, c, c)"),
        ((7,), "y = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0, 4.0]> (x)"),
        ((7,), "y = Affine <alpha = 2.0, beta = 0.5> (x)"),
        ((7,), "a = ScaledTanh <alpha = 2.0, beta = 0.5> (x) y = ParametricSoftplus <alpha = 3.0, beta = 1.5> (a)"),
        ((7,), "y = Crop <border = [1, 0, 2, 1]> (x)"),
        ((7,), "y = Crop <border = [0, 1, 0, 0], scale = [2, 3]> (x)"),
        ((7, 11), "y = Dropout <ratio = 0.9> (x)"),
        ((7,), 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "linear"> (x)'),
        ((9,), "s = Constant <value = float[4] {1, 1, 2, 1.5}> () y = Upsample (x, s)"),
        ((10,), f"s = {SCALES} y = Resize (x, s)"),
        ((10,), f's = {SCALES} y = Resize <mode = "linear"> (x, s)'),
        ((11, 12), f"s = {SCALES} r = Constant <value = float[0] {{}}> () y = Resize (x, r, s)"),
        ((9, 10), "i = ArgMax <axis = 1> (x) m = ReduceMin <axes = [1]> (x) y = Scatter <axis = 1> (x, i, m)"),
        ((7, 11, 19), "y = AveragePool <kernel_shape = [2, 2], pads = [1, 0, 0, 1]> (x)"),
        ((16, 19), "a, b = Split <axis = 1> (x) g = Transpose <perm = [0, 2, 3, 1]> (a) y = GridSample (x, g)"),
        ((17, 19), "t = ReduceMean (x) u = Mul(x, t) v = Transpose (u) y = DFT <axis = 2> (v)"),
    ],
)
def test_older_opsets_keep_their_meaning(run_onnx, opsets, body):
    for opset in opsets:
        spelt = body.replace("Split <axis = 1>", "Split <axis = 1, num_outputs = 2>") if opset >= 18 else body
        old = model(f"main (float[N, 4, H, W] x) => (float[] y) {{ {spelt} }}", opset)
        oracle.assert_outputs_close(run_onnx(old, {"x": X}), oracle.run_reference(old, {"x": X}), 1e-6)


def test_functions_nest_and_take_attributes_and_defaults(run_onnx):
    functions = model("""
        main (float[2] x) => (float[2] y, float[2] z) {
            y = local.Twice <slope = 0.5> (x)
            z = local.Leak (x)
        }
        <domain: "local", opset_import: ["local": 1]>
        Twice <slope> (x) => (y) {
            t = local.Leak <slope: float = @slope> (x)
            y = local.Leak <slope: float = @slope> (t)
        }
        <domain: "local", opset_import: ["": 21]>
        Leak <slope: float = 0.125> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }""")
    outputs = run_onnx(functions, {"x": np.float32([-8, 3])})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([-2, 3], [-1, 3])


def test_a_graph_that_is_handed_to_a_function_sees_the_names_of_the_caller(run_onnx):
    handing = model("""
        main (float[2] x, bool c) => (float[2] y) {
            n = Neg (x)
            y = local.Either <branch = own () => (float[2] o) { o = Identity (x) }> (n, c)
        }
        <domain: "local", opset_import: ["": 21]>
        Either <branch> (x, c) => (y) { y = If <then_branch: graph = @branch, else_branch: graph = @branch> (c) }""")
    assert run_onnx(handing, {"x": np.float32([1, 2]), "c": np.array(True)})["y"].tolist() == [1, 2]


def test_an_old_softmax_over_no_axes_is_refused(daemon):
    with pytest.raises(ServerError, match="axis 1"):
        daemon.upload("old", model("main (float[4] x) => (float[4] y) { y = Softmax (x) }", 11))


def test_a_function_that_calls_itself_is_refused(daemon):
    endless = model("""
        main (float x) => (float y) { y = local.Again (x) }
        <domain: "local", opset_import: ["local": 1]>
        Again (x) => (y) { y = local.Again (x) }""")
    with pytest.raises(ServerError, match="a function calls itself"):
        daemon.upload("endless", endless)


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_keeps_its_shapes_even_with_no_trips(run_onnx, trips):
    loop = model("""
        main (int64 n, float[2] x) => (float[2] y, float[N, 2] all) {
            y, all = Loop (n, , x) <body = step (int64 i, bool c, float[2] v) => (bool d, float[2] u, float[2] s) {
                d = Identity (c)
                u = Add (v, v)
                s = Identity (v)
            }>
        }""")
    outputs = run_onnx(loop, {"n": np.array(trips), "x": np.float32([4, 5])})
    assert outputs["y"].tolist() == [4 * 2**trips, 5 * 2**trips]
    oracle.assert_close(outputs["all"], np.float32([4, 5]) * np.float32(2 ** np.arange(trips))[:, None], 0)


def test_a_loop_may_grow_its_value_and_stop_itself(run_onnx):
    growing = model("""
        main (float[1] x, float limit) => (float[N] y) {
            go = Constant <value = bool {1}> ()
            y = Loop (, go, x) <body = step (int64 i, bool c, float[M] v) => (bool d, float[K] u) {
                sum = ReduceSum (v)
                u = Concat <axis = 0> (v, sum)
                last = Squeeze (sum)
                d = Less (last, limit)
            }>
        }""")
    assert run_onnx(growing, {"x": np.float32([1]), "limit": np.float32(7)})["y"].tolist() == [1, 1, 2, 4, 8]


def test_scan_takes_axes_and_directions(run_onnx):
    scan = model("""
        main (float[N, 4, 3, 3] x, float[N, 3, 3] first) => (float[] last, float[] all) {
            last, all = Scan (first, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = step (float[N, 3, 3] total, float[N, 3, 3] item) => (float[N, 3, 3] next, float[N, 3, 3] seen) {
                    next = Sub (item, total)
                    seen = Neg (next)
                }>
        }""")
    feeds = {"x": X, "first": X[:, 0]}
    oracle.assert_outputs_close(run_onnx(scan, feeds), oracle.run_reference(scan, feeds), 0)


def test_integer_division_never_stops_the_server(daemon):
    daemon.upload("divide", model("main (int32[1] a, int32[1] b) => (int32[1] y) { [ratio] y = Div (a, b) }"))
    with pytest.raises(ServerError, match=r"400 .*node 'ratio'.*by zero"):
        daemon.infer("divide", {"a": np.int32([6]), "b": np.int32([0])})
    assert daemon.infer("divide", {"a": np.int32([-(2**31)]), "b": np.int32([-1])})["y"].tolist() == [-(2**31)]


@pytest.mark.parametrize(("condition", "slope"), [(True, 2), (False, 6)])
def test_a_gradient_reaches_an_outer_weight_through_if(daemon, condition, slope):
    branching = model("""
        main (bool c, float x) => (float y) <float w = {3}> {
            y = If (c) <then_branch = yes () => (float t) { t = Mul (w, x) },
                        else_branch = no () => (float e) { e = Mul (w, w) }>
        }""")
    daemon.upload("branching", branching)
    body = {"feeds": {"c": condition, "x": 2}, "of": "y", "wrt": ["w"]}
    assert from_native(daemon.call("POST", "/api/v1/models/branching/gradients", body)["gradients"]["w"]) == slope


def test_an_optional_input_may_be_left_out(daemon):
    optional = model("""
        main (float[2] x, optional(float[2]) bias) => (float[2] y) {
            given = OptionalHasElement (bias)
            y = If (given) <then_branch = yes () => (float[2] t) { b = OptionalGetElement (bias) t = Add (x, b) },
                            else_branch = no () => (float[2] e) { e = Neg (x) }>
        }""")
    daemon.upload("optional", optional)
    x = np.float32([1, 2])
    assert daemon.infer("optional", {"x": x})["y"].tolist() == [-1, -2]
    assert daemon.infer("optional", {"x": x, "bias": x})["y"].tolist() == [2, 4]


def test_a_sequence_crosses_the_wire_padded_with_its_shapes(daemon):
    appending = model("main (seq(string[]) s, string[N] x) => (seq(string[]) t) { t = SequenceInsert (s, x) }")
    daemon.upload("append", appending)
    feeds = {"s": [["a", "b"], ["c", "padding"]], "x": ["d", "e", "f"]}
    outputs = daemon.run("append", feeds | {"s_shapes": [[2], [1]]})
    assert outputs["t"].tolist() == [["a", "b", ""], ["c", "", ""], ["d", "e", "f"]]
    assert outputs["t_shapes"].tolist() == [[2], [1], [3]]
    assert daemon.run("append", feeds, ["t_shapes"])["t_shapes"].tolist() == [[2], [2], [3]]
    with pytest.raises(ServerError, match=r"400 .*item 1 has a size of 3 where 2 were sent"):
        daemon.run("append", feeds | {"s_shapes": [[2], [3]]})


def test_a_failure_is_traced_to_the_sizes_that_were_fed(run_onnx):
    masked = model("""
        main (float[batch, seq] ids, float[batch, seq] mask) => (float[batch, 3] y) {
            seen = Mul (ids, mask)
            places = Constant <value = float[3] {1, 2, 3}> ()
            y = Add (seen, places)
        }""")

    def run(ids, mask):
        return run_onnx(masked, {"ids": np.ones(ids, np.float32), "mask": np.ones(mask, np.float32)})["y"]

    assert run((2, 3), (1, 1)).tolist() == [[2, 3, 4]] * 2
    with pytest.raises(ServerError, match="broadcast; the dimension 'seq' is 3 in input 'ids' but 2 in input 'mask'"):
        run((2, 3), (2, 2))
    with pytest.raises(ServerError, match=r"broadcast; the request has 'ids' \[2, 4\], 'mask' \[2, 4\]"):
        run((2, 4), (2, 4))
    with pytest.raises(ServerError, match=r"add the batch dimension, as in \[1, 3\]"):
        run(3, (1, 3))
