"""Real transformers and Silero VAD over HTTP, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support import oracle, zoo
from tests.support.plans import planned_ops
from tests.support.streams import speech
from tests.support.zoo.transformers import TINY, TINY_LAYERS

SENTENCES = [{"batch": batch, "tokens": tokens} for batch, tokens in [(1, 1), (1, 16), (3, 7), (2, 129), (9, 33)]]
SIZES = {
    "minilm": [*SENTENCES, {"batch": 1, "tokens": 512}],
    "bert": SENTENCES[:4],
    "distilgpt2": [{"past": 0, "tokens": 20}, {"past": 20}, {"batch": 3, "past": 140}],
    "whisper-encoder": [{}],
}


@pytest.mark.full
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", oracle.TOLERANCE), ("bf16", 0.01)])
@pytest.mark.parametrize("name", SIZES)
def test_pretrained(serve, name, precision, tolerance):
    server, session = serve(zoo.path(name), "--precision", precision), oracle.open_session(zoo.path(name))
    for sizes in SIZES[name]:
        feeds = zoo.feeds(name, **sizes)
        oracle.assert_outputs_close(server.infer(name, feeds), oracle.run_reference(session, feeds), tolerance)


@pytest.mark.full
@pytest.mark.kernels
@pytest.mark.parametrize("name", TINY)
def test_both_exporters_get_every_fusion(serve, name):
    server = serve(zoo.path(name))
    for sizes in [{}, {"batch": 3, "tokens": 7}]:
        feeds = zoo.feeds(name, **sizes)
        oracle.assert_outputs_close(server.infer(name, feeds), oracle.run_reference(zoo.path(name), feeds), 1e-5)
    steps = planned_ops(zoo.path(name), feeds)
    assert steps["FusedAttention"] == TINY_LAYERS
    assert not steps.keys() & {"StridedMatMul", "Softmax", "ReduceMean", "Erf", "Tanh", "Gelu", "Swish", "Relu"}
    assert steps["Expand"] <= 2, "only masks and token types, and no copies of keys or values"


def test_silero_vad_follows_a_recording(serve, corpus):
    streams = np.pad(speech()[: 3 * 30 * 512].reshape(3, -1), [(0, 0), (64, 0)])
    server, session = serve(zoo.path("silero-vad")), oracle.open_session(zoo.path("silero-vad"))
    for rate, stride in [(16000, 1), (8000, 2)]:
        ours = theirs = np.zeros((2, 3, 128), np.float32)
        for start in range(0, 30 * 512, 512):
            feeds = {"input": streams[:, start : start + 576 : stride], "sr": np.array(rate)}
            actual = server.infer("silero-vad", feeds | {"state": ours})
            expected = oracle.run_reference(session, feeds | {"state": theirs})
            oracle.assert_outputs_close(actual, expected)
            ours, theirs = actual["stateN"], expected["stateN"]
