"""Selection, placement, signal, string and random ops on seeded cases, against ONNX's reference and NumPy."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import graphdef, oracle
from tests.support.client import ServerError
from tests.support.op_cases import NUMBERS, Case, Draw, check_cases, ints

WIDE = ["float32", "float64"]
ELEMENTS = ["float32", "float64", "float16", "int64", "uint8", "bool", "string"]


def top_k(draw):
    for shape in [*(draw.shape(1) for _ in range(36)), *[(2, 700)] * 8]:
        x = draw.tensor(shape, draw.choice(["float32"] * 4 + NUMBERS), extremes=True)
        axis, largest = draw.number(-x.ndim, x.ndim - 1), draw.number(0, 1)
        k = draw.number(0, x.shape[axis] // draw.choice([1, 1, 9]))
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
        expected = [np.take_along_axis(x, order, axis), order]
        yield Case("TopK", [x, ints([k])], {"axis": axis, "largest": largest}, 2, expected)


def filters(draw):
    for _ in range(15):
        x = draw.tensor(draw.shape(1), draw.choice([*NUMBERS, "bool"]), extremes=True)
        yield Case("NonZero", [x], expected=[ints(np.nonzero(x))])
        x = draw.tensor(draw.shape(1), draw.choice(ELEMENTS))
        axis = draw.choice([None, draw.number(-x.ndim, x.ndim - 1)])
        condition = draw.tensor([draw.number(0, x.size if axis is None else x.shape[axis])], "bool")
        yield Case("Compress", [x, condition], {"axis": axis}, expected=[np.compress(condition, x, axis)])


def unique(draw):
    for _ in range(25):
        dtype = draw.choice(["float32", "int64", "int8", "uint64", "string"])
        shape = draw.choice([draw.shape(1, 3, empty=False)] * 3 + [(300,)])
        axis = draw.choice([None, draw.number(-len(shape), len(shape) - 1)]) if dtype != "string" else None
        x = draw.tensor(shape, dtype, extremes=True) if axis is None else draw.tensor(shape, "bool").astype(dtype)
        _, firsts, inverse, counts = np.unique(x, True, True, True, axis)
        is_sorted = draw.number(0, 1)
        order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
        expected = [x.take(firsts[order], axis), firsts[order], np.argsort(order)[inverse.ravel()], counts[order]]
        yield Case("Unique", [x], {"axis": axis, "sorted": is_sorted}, 4, expected)


def placement(draw):
    for _ in range(10):
        indices, depth = draw.tensor(draw.shape(0, 3), draw.choice(["int64", "int32", "int8"])), draw.number(1, 9)
        axis, values = draw.number(-indices.ndim - 1, indices.ndim), draw.tensor([2], draw.choice(ELEMENTS))
        hot = (indices[..., None] == np.arange(depth)) | (indices[..., None] == np.arange(-depth, 0))
        yield Case(
            "OneHot", [indices, ints(depth), values], {"axis": axis}, 1, [values[np.moveaxis(hot, -1, axis) * 1]]
        )
        x = draw.tensor(draw.shape(1, empty=False), "int8").astype(draw.choice(WIDE))
        yield Case("Hardmax", [x], {"axis": draw.number(-x.ndim, x.ndim - 1)})
        x, k = draw.tensor(draw.shape(2, 2), draw.choice(NUMBERS)), draw.number(-6, 6)
        yield Case("EyeLike", [x], {"k": k}, expected=[np.eye(*x.shape, k, x.dtype)])
        side, (batch, depth, height, width) = draw.number(1, 3), draw.shape(4, 4, empty=False)
        x = draw.tensor((batch, depth * side * side, height, width), draw.choice(ELEMENTS[:-1]))
        yield Case("DepthToSpace", [x], {"blocksize": side, "mode": draw.choice(["DCR", "CRD"])})
        yield Case("SpaceToDepth", [x.reshape(batch, depth, height * side, width * side)], {"blocksize": side})
        x, time = draw.tensor(draw.shape(2, empty=False), draw.choice(ELEMENTS)), draw.number(0, 1)
        lengths = draw.random.integers(0, x.shape[time] + 1, x.shape[1 - time])
        expected = x.copy()
        for row, length in zip(np.moveaxis(expected, 1 - time, 0), lengths, strict=True):
            row[:length] = row[:length][::-1].copy()
        yield Case("ReverseSequence", [x, lengths], {"time_axis": time, "batch_axis": 1 - time}, expected=[expected])
        cache, steps = draw.tensor((3, 2, 7, 4), draw.choice(NUMBERS)), draw.number(1, 4)
        mode = draw.choice(["linear", "circular"])
        starts = draw.random.integers(0, 8 - steps if mode == "linear" else 20, 3)
        update, expected = draw.tensor((3, 2, steps, 4), cache.dtype.name), cache.copy()
        for row, start in enumerate(starts):
            expected[row][:, (start + np.arange(steps)) % 7] = update[row]
        yield Case("TensorScatter", [cache, update, starts], {"mode": mode}, expected=[expected])


def statistics(draw):
    for _ in range(10):
        dtype = draw.choice(WIDE)
        x = draw.tensor(draw.shape(2, empty=False), dtype)
        labels = draw.random.integers(0, x.shape[1], (x.shape[0], *x.shape[2:]))
        inputs = [x, labels, *[np.abs(draw.tensor([x.shape[1]], dtype))] * draw.number(0, 1)]
        attributes = {"reduction": draw.choice(["none", "sum", "mean"]), "ignore_index": draw.choice([None, 1])}
        yield Case(draw.choice(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]), inputs, attributes, scale=20)
        axis, p = draw.number(-x.ndim, x.ndim - 1), draw.number(1, 2)
        yield Case("LpNormalization", [x], {"axis": axis, "p": p}, 1, [x / np.linalg.norm(x, p, axis, keepdims=True)])
        size = draw.number(0, 9)
        x = draw.tensor((*draw.shape(0, 2), size, size), dtype)
        yield Case("Det", [x], expected=[np.linalg.det(x.astype(float)).astype(dtype)], scale=3**size)


def rotary(draw):
    for _ in range(12):
        batch, heads, time, half = (draw.number(1, 4) for _ in range(4))
        size, looked_up = 2 * half + 2 * draw.number(0, 2), draw.number(0, 1)
        x = draw.tensor(draw.choice([(batch, heads, time, size), (batch, time, heads * size)]), "float32")
        tables = [draw.tensor((9, half) if looked_up else (batch, time, half), "float32") for _ in range(2)]
        attributes = {"interleaved": draw.number(0, 1), "rotary_embedding_dim": 2 * half, "num_heads": heads}
        positions = [draw.random.integers(0, 9, (batch, time))] * looked_up
        yield Case("RotaryEmbedding", [x, *tables, *positions], attributes, scale=10)


def as_parts(numbers, dtype):
    return [np.stack([numbers.real, numbers.imag], -1).astype(dtype)]


def fourier(draw):
    for length in [1, 2, 3, 8, 12, 31, 32, 37, 49, 128, 400, 401, 512, 2 * 257]:
        dtype, axis, size = draw.choice(WIDE), draw.number(1, 2), draw.choice([length, length + 3, length // 2 + 1])
        x = draw.tensor((2, size, 3, 2) if axis == 1 else (2, 3, size, 2), dtype)
        z = x[..., 0].astype(float) + 1j * x[..., 1]
        rest, scale = [ints(length), ints(draw.axis(axis, 4))], 4 * length**0.5
        yield Case("DFT", [x, *rest], {}, 1, as_parts(np.fft.fft(z, length, axis), dtype), scale)
        yield Case("DFT", [x, *rest], {"inverse": 1}, 1, as_parts(np.fft.ifft(z, length, axis), dtype), 4)
        half = as_parts(np.fft.rfft(z.real, length, axis), dtype)
        yield Case("DFT", [x[..., :1], *rest], {"onesided": 1}, 1, half, scale)
        real = np.fft.irfft(z, length, axis)[..., None].astype(dtype)
        yield Case("DFT", [x, *rest], {"onesided": 1, "inverse": 1}, 1, [real], 4)
    for _ in range(5):
        length, step = draw.number(2, 40), draw.number(1, 9)
        x, window = draw.tensor((2, 90, 1), "float32"), draw.tensor([length], "float32")
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(float), length, 1)[:, ::step]
        yield Case("STFT", [x, ints(step), window], {}, 1, as_parts(np.fft.rfft(frames * window), "float32"), 40)
        for op in "HannWindow", "HammingWindow", "BlackmanWindow":
            yield Case(op, [ints(length)], {"periodic": draw.number(0, 1)}, scale=1)
        edges = np.float32(draw.number(0, 300)), np.float32(draw.number(3000, 7900))
        yield Case("MelWeightMatrix", [ints(length), ints(draw.choice([64, 255, 512])), ints(16000), *edges], scale=1)


def sentences(draw, shape):
    parts = ["a", "b", "ab", "É", "ß", "The", " ", " ", "  ", ",", "\t"]
    texts = ["".join(draw.choice(parts) for _ in range(draw.number(0, 7))) for _ in range(int(np.prod(shape)))]
    return np.array(texts, object).reshape(shape)


def strings(draw):
    for _ in range(10):
        shape = draw.shape(1, 2, empty=False)
        x, other = sentences(draw, shape), sentences(draw, draw.broadcasting_to(shape))
        yield Case("StringConcat", [x, other], expected=[x + other])
        pattern = draw.choice([r"(a|ab|b)*", r".*É.*", r"\s*[A-Z]?.{0,3}", r"(?i)the.*|"])
        matches = np.vectorize(lambda text, p=pattern: bool(re.fullmatch(p, text)))(x)
        yield Case("RegexFullMatch", [x], {"pattern": pattern}, expected=[matches])
        delimiter, most = draw.choice([None, ",", " ", "ab"]), draw.choice([-1, 0, 1, 2])
        rows = [text.split(delimiter, most) for text in x.flat]
        width = max(map(len, rows))
        padded = np.array([row + [""] * (width - len(row)) for row in rows], object).reshape((*shape, width))
        counts = ints([len(row) for row in rows]).reshape(shape)
        yield Case("StringSplit", [x], {"delimiter": delimiter, "maxsplit": most}, 2, [padded, counts])
        words, sensitive = sentences(draw, [draw.number(1, 9)]), draw.number(0, 1)
        stopwords = [words[0].swapcase().replace("SS", "ß"), words[-1]]
        fold = str if sensitive else str.lower
        kept = [word.lower() for word in words if fold(word) not in map(fold, stopwords)]
        attributes = {"case_change_action": "LOWER", "is_case_sensitive": sensitive, "stopwords": stopwords}
        yield Case("StringNormalizer", [words], attributes, expected=[np.array(kept or [""], object)])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 10))])
@pytest.mark.parametrize("family", [top_k, filters, unique, placement, statistics, rotary, fourier, strings])
def test_against_the_reference(run_onnx, family, seed):
    draw = Draw(seed)
    check_cases(run_onnx, list(family(draw)), draw)


def run_node(run_onnx, op, feeds, outputs=("y",), **attributes):
    return run_onnx(oracle.make_model([helper.make_node(op, feeds, outputs, **attributes)], feeds, outputs), feeds)


@pytest.mark.parametrize("length", [20, 74, 400])
def test_the_outer_bins_of_a_real_signal_are_exactly_real(run_onnx, length):
    spectrum = run_node(run_onnx, "DFT", {"x": Draw(0).tensor((9, length, 1), "float32")}, onesided=1)["y"]
    assert not spectrum[:, [0, -1], 1].any()


def test_random_draws_have_their_distribution_and_differ_between_runs(run_onnx):
    like = {"x": np.zeros(40000, np.float16)}
    uniform = run_node(run_onnx, "RandomUniformLike", like)["y"]
    assert uniform.dtype == np.float16 and uniform.min() >= 0 and uniform.max() < 1
    assert not np.array_equal(uniform, run_node(run_onnx, "RandomUniformLike", like)["y"])
    wide = run_node(run_onnx, "RandomUniform", {}, shape=[40000], low=-3.0, high=5.0)["y"]
    np.testing.assert_allclose(np.quantile(wide, [0, 0.25, 0.5, 1]), [-3, -1, 1, 5], atol=0.15)
    normal = run_node(run_onnx, "RandomNormalLike", like, mean=2.0, scale=3.0, dtype=TensorProto.DOUBLE)["y"]
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.8413]), [-1, 2, 5], atol=0.15)
    tosses = run_node(run_onnx, "Bernoulli", {"x": np.tile(np.float32([0, 0.3, 1]), (40000, 1))})["y"]
    np.testing.assert_allclose(tosses.mean(0), [0, 0.3, 1], rtol=0.06)
    logits = np.array([[-np.inf, 1000, 1000 + np.log(3), -np.inf]])
    classes = run_node(run_onnx, "Multinomial", {"x": logits}, sample_size=40000)["y"]
    np.testing.assert_allclose(np.bincount(classes[0], minlength=4) / 40000, [0, 0.25, 0.75, 0], rtol=0.06)


@pytest.mark.parametrize("op", ["RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial", "Dropout"])
def test_a_seed_gives_a_sequence_that_starts_again_with_the_model(daemon, op):
    feeds = {"x": np.full((40, 5), 0.5, np.float32)}
    weights = {"ratio": np.float32(0.5), "training": True} if op == "Dropout" else {}
    kind = int if op == "Dropout" else float
    seeds = {"a": kind(0), "twin": kind(0), "other": kind(1), "free": None}
    nodes = [helper.make_node(op, [*feeds, *weights], [name], seed=seed) for name, seed in seeds.items()]

    def draws(*fetches):
        daemon.upload("seeded", oracle.make_model(nodes, feeds, seeds, weights))
        runs = [daemon.infer("seeded", feeds, names) for names in fetches]
        daemon.call("DELETE", "/api/v1/models/seeded")
        return [{name: value.tobytes() for name, value in outputs.items()} for outputs in runs]

    before, after = draws([*seeds], [*seeds]), draws([*seeds], ["a"])
    assert [run["a"] for run in before] == [run["twin"] for run in before] == [run["a"] for run in after]
    assert len({run[name] for run in before for name in ("a", "other", "free")} | {after[0]["free"]}) == 7


def test_either_of_tensorflows_seeds_makes_a_sequence(daemon):
    seeds = {"outer": (7, 0), "own": (0, 7), "both": (7, 7), "free": (0, 0)}
    nodes = [graphdef.constant("shape", [9], np.int32)]
    for name, (seed, seed2) in seeds.items():
        nodes.append(graphdef.node(name, "RandomUniform", "shape", dtype=np.float32, seed=seed, seed2=seed2))
    loads = []
    for _ in range(2):
        daemon.upload("seeded", graphdef.graph(nodes))
        loads.append([value.tobytes() for _ in range(2) for value in daemon.run("seeded", {}, [*seeds]).values()])
        daemon.call("DELETE", "/api/v1/models/seeded")
    assert [a == b for a, b in zip(*loads, strict=True)] == [True, True, True, False] * 2
    assert len(set(loads[0])) == 8


def test_dropout_scales_what_it_keeps_and_only_in_training(run_onnx):
    feeds = {"x": np.full(40000, 3, np.float32), "ratio": np.array(0.25, np.float32), "training": np.array(True)}
    outputs = run_node(run_onnx, "Dropout", feeds, ["y", "mask"])
    np.testing.assert_array_equal(outputs["y"], outputs["mask"] * 4)
    assert outputs["mask"].mean() == pytest.approx(0.75, abs=0.015)
    np.testing.assert_array_equal(run_node(run_onnx, "Dropout", feeds | {"training": np.array(False)})["y"], feeds["x"])


@pytest.mark.parametrize(
    ("op", "feeds", "attributes", "message"),
    [
        ("TopK", {"x": np.zeros(3), "k": ints([4])}, {}, "k is 4, but axis 0 has size 3"),
        ("DFT", {"x": np.zeros((1, 4, 1)), "n": ints(0)}, {}, "length of a transform cannot be 0"),
        ("DFT", {"x": np.zeros((1, 4, 3))}, {}, "1 or 2 parts"),
        ("Det", {"x": np.zeros((2, 3))}, {}, "square matrices"),
        ("RegexFullMatch", {"x": np.array(["a"], object)}, {"pattern": "(a"}, r"pattern '\(a'"),
        ("ReverseSequence", {"x": np.zeros((2, 1)), "n": ints([3])}, {}, "outside an axis of size 2"),
        ("Multinomial", {"x": np.full((1, 2), np.nan)}, {}, "no finite weight"),
    ],
)
def test_bad_input_is_named(run_onnx, op, feeds, attributes, message):
    with pytest.raises(ServerError, match=f"400 .*{message}"):
        run_node(run_onnx, op, feeds, ["y", "i"] if op == "TopK" else ["y"], **attributes)


def test_a_pattern_that_would_backtrack_for_ever_is_answered(run_onnx):
    texts = np.array(["a" * 200 + "b", "a" * 200], object)
    assert run_node(run_onnx, "RegexFullMatch", {"x": texts}, pattern="(a|aa)*")["y"].tolist() == [False, True]
