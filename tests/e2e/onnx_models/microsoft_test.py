"""The ops of com.microsoft, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from tests.support import oracle
from tests.support.client import ServerError

BATCH, TIME, PAST, HEADS, SIZE = 2, 5, 3, 4, 16
WIDTH = HEADS * SIZE
random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(0, 0.5, shape).astype(np.float32)


def int32(values):
    return np.array(values, np.int32)


def visible(*shape):
    return int32((random.random(shape) < 0.7) | (np.arange(shape[-1]) == 0))


def fused_cases():
    x, vector = normal(BATCH, TIME, WIDTH), normal(WIDTH)
    yield "Gelu", [x], "y", {}
    yield "Range", [int32(2), int32(5)], "y", {}
    yield "BiasGelu", [x, vector], "y", {}
    yield "FastGelu", [x, vector], "y", {}
    yield "QuickGelu", [x], "y", {}
    yield "SkipLayerNormalization", [x, normal(*x.shape), vector, normal(WIDTH), normal(WIDTH)], "y,,,sum", {}
    yield "SkipSimplifiedLayerNormalization", [x, normal(*x.shape), vector], "y,,,sum", {"epsilon": 0.1}
    tokens, mask = int32(random.integers(0, 9, (BATCH, TIME))), int32(np.arange(TIME) < [[2], [TIME]])
    tables = [normal(9, WIDTH), normal(TIME + 1, WIDTH), normal(2, WIDTH), vector, normal(WIDTH)]
    yield "EmbedLayerNormalization", [tokens, tokens % 2, *tables, mask], "y,lengths,sum", {}
    yield (
        "EmbedLayerNormalization",
        [tokens, None, *tables[:2], None, *tables[3:], None, tokens % TIME],
        "y,lengths",
        {},
    )
    yield "FusedMatMul", [normal(2, 4, 3), normal(2, 5, 4)], "y", {"transA": 1, "transB": 1, "alpha": 0.5}
    yield "FusedMatMul", [normal(3, 2, 6, 4), normal(4, 2, 6, 5)], "y", {"transBatchA": 1, "transBatchB": 1}
    yield "FusedGemm", [x[0], normal(WIDTH, 3), normal(3)], "y", {"activation": "LeakyRelu", "activation_alpha": 0.3}
    clip = {"activation": "Clip", "activation_params": [0.0, 0.5]}
    yield "FusedConv", [normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3), normal(1, 3, 3, 3)], "y", clip
    yield "CDist", [x[0], x[1, :3]], "y", {"metric": "euclidean"}
    texts = np.array(["One, two;;thrée a", "", "x1"], object)
    plain = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    yield "Tokenizer", [texts], "y", plain | {"tokenexp": "[a-z]|[a-zA-Z0-9]+", "mincharnum": 2}
    yield "Tokenizer", [texts[None]], "y", plain | {"separators": [" ", "[,;]"], "mark": 1}
    yield "Tokenizer", [texts], "y", plain | {"separators": [""]}


def octets(*shape):
    return random.integers(0, 256, shape, np.uint8)


def gather_cases():
    indices = np.array([[4, 0], [-1, 2]])
    for bits, zeros in (4, None), (4, octets(6, 2)), (8, None), (8, octets(6, 4)):
        inputs = [octets(6, 8 * bits), indices, normal(6, 4), zeros]
        yield "GatherBlockQuantized", inputs, "y", {"bits": bits, "block_size": 16}


def attention_cases():
    x, heads = normal(BATCH, TIME, WIDTH), {"num_heads": HEADS}
    projected = [x, normal(WIDTH, 3 * WIDTH) / 4, normal(3 * WIDTH)]
    for mask in None, int32([3, 5]), int32([4, 5, 1, 0]), visible(BATCH, TIME), visible(BATCH, TIME, TIME):
        yield "Attention", [*projected, mask], "y", heads
    past, total = normal(2, BATCH, HEADS, PAST, SIZE), PAST + TIME
    yield "Attention", [*projected, visible(BATCH, total), past], "y,present", heads | {"unidirectional": 1}
    uneven = [x, normal(WIDTH, 48), normal(48), None, None, normal(1, HEADS, TIME, TIME)]
    yield "Attention", uneven, "y", heads | {"qkv_hidden_sizes": [8, 8, 32], "scale": 0.1}

    q, k, v = x, normal(BATCH, 7, WIDTH), normal(BATCH, 7, 32)
    yield "MultiHeadAttention", [q, k, v, normal(2 * WIDTH + 32), visible(BATCH, 7)], "y", heads
    yield "MultiHeadAttention", [q, *past], "y", heads
    step = [normal(BATCH, TIME, WIDTH) for _ in range(3)]
    biased = [*step, None, None, normal(BATCH, 1, TIME, total), *past]
    yield "MultiHeadAttention", biased, "y,keys,values", heads | {"unidirectional": 1}

    tables = [normal(20, SIZE // 2) for _ in range(2)]
    yield "RotaryEmbedding", [x, random.integers(0, 20, (BATCH, TIME)), *tables], "y", {}
    yield "RotaryEmbedding", [past[0], np.array([4]), *tables], "y", {"interleaved": 1}
    partly = [x, np.array([0]), normal(20, 2), normal(20, 2)]
    yield "RotaryEmbedding", partly, "y", heads | {"rotary_embedding_dim": 4}


def group_query_cases():
    def case(batch, time, lengths, cached, packed=False, **attributes):
        parts = [normal(batch, time, count * SIZE) for count in (HEADS, 2, 2)]
        past = [normal(batch, 2, cached, SIZE) for _ in range(2)]
        for cache in past:
            for row, length in zip(cache, lengths, strict=True):
                row[:, max(length - time, 0) :] = 0
        inputs = [np.concatenate(parts, -1), None, None] if packed else parts
        inputs += [*past, int32(lengths) - 1, int32(max(lengths))]
        inputs += [normal(20, SIZE // 2) for _ in range(2 * attributes.get("do_rotary", 0))]
        return "GroupQueryAttention", inputs, "y,keys,values", {"num_heads": HEADS, "kv_num_heads": 2, **attributes}

    yield case(2, TIME, [TIME, TIME], 0, do_rotary=1)
    yield case(2, 1, [4, 7], 6, packed=True, do_rotary=1, rotary_interleaved=1)
    yield case(1, 3, [9], 6, local_window_size=4, softcap=2.0, scale=0.3)
    yield case(2, 1, [2, 5], 12)


def one_node(op, inputs, outputs, attributes):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    node = helper.make_node(op, names, outputs.split(","), domain="com.microsoft", **attributes)
    return oracle.make_model([node], feeds, filter(None, node.output)), feeds


@pytest.mark.parametrize(
    "case", [*fused_cases(), *gather_cases(), *attention_cases(), *group_query_cases()], ids=lambda case: case[0]
)
def test_against_onnx_runtime(run_onnx, case):
    model, feeds = one_node(*case)
    oracle.assert_outputs_close(run_onnx(model, feeds), oracle.run_reference(model, feeds), 1e-5)


def test_a_gather_of_4_bit_weights(run_onnx):
    table, zeros = (random.integers(-8, 8, (6, width)).astype(ml_dtypes.int4) for width in (40, 3))
    node = helper.make_node("GatherBlockQuantized", "tisz", "y", domain="com.microsoft", block_size=16)
    feeds = {"i": np.array([5, 1])}
    model = oracle.make_model([node], feeds, "y", {"t": table, "s": normal(6, 3), "z": zeros})
    oracle.assert_outputs_close(run_onnx(model, feeds), oracle.run_reference(model, feeds), 0)


@pytest.mark.parametrize("per_column", [False, True])
def test_a_quantised_lstm_is_the_lstm_of_its_weights(run_onnx, per_column):
    shape, hidden = (2, 32) if per_column else (2,), 8
    x, bias, weights = normal(TIME, BATCH, 6), normal(2, 8 * hidden), [octets(2, size, 32) for size in (6, hidden)]
    scale, zero = random.uniform(0.001, 0.005, shape).astype(np.float32), np.full(shape, 120, np.uint8)
    attributes = {"hidden_size": hidden, "direction": "bidirectional"}
    inputs = [x, *weights, bias, None, None, None, None, scale, zero, scale, zero]
    model, feeds = one_node("DynamicQuantizeLSTM", inputs, "y,h,c", attributes)
    outputs = run_onnx(model, feeds)
    oracle.assert_outputs_close(outputs, oracle.run_reference(model, feeds), 0.01)
    exact = [((part - np.float32(120)) * scale.reshape(2, 1, -1)).transpose(0, 2, 1) for part in weights]
    plain = dict(zip("xwrb", [x, *exact, bias], strict=True))
    model = oracle.make_model([helper.make_node("LSTM", plain, "yhc", **attributes)], plain, "yhc")
    oracle.assert_outputs_close(outputs, oracle.run_reference(model, plain), 1e-6)


def test_an_option_that_is_not_supported_is_refused_by_name(daemon):
    op, inputs, outputs, attributes = next(attention_cases())
    with pytest.raises(ServerError, match="'do_rotary' must be 0"):
        daemon.upload("refused", one_node(op, inputs, outputs, attributes | {"do_rotary": 1})[0])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_quantising_to_four_bits_saturates(check_onnx, dtype):
    feeds = {"x": np.float32([-300, -2, 3, 300])}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"], domain="com.microsoft"),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"], domain="com.microsoft"),
    ]
    check_onnx(oracle.make_model(nodes, feeds, ["y"], {"scale": np.float32(1), "zero": np.array(1, dtype)}), feeds)
