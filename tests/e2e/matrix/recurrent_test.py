"""LSTM, GRU and RNN with every attribute and optional input, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.helper import make_node

from tests.support import oracle
from tests.support.client import ServerError

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS_PER_DIRECTION = {"RNN": 1, "GRU": 2, "LSTM": 3}
PARAMETER_COUNTS = {
    **dict.fromkeys(["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2),
}


def random_attributes(random, op, directions):
    attributes = {"direction": "bidirectional" if directions == 2 else str(random.choice(["forward", "reverse"]))}
    if random.random() < 0.3:
        attributes["clip"] = 0.7
    if op != "RNN":
        attributes["linear_before_reset" if op == "GRU" else "input_forget"] = int(random.integers(2))
    if random.random() < 0.5:
        names = random.choice(list(PARAMETER_COUNTS), ACTIVATIONS_PER_DIRECTION[op] * directions).tolist()
        attributes["activations"] = names
        for rank, parameter in enumerate(["activation_alpha", "activation_beta"]):
            # ONNX Runtime's RNN wants a value for every activation, so there they are all the same.
            values = [random.uniform(0.2, 0.8) for name in names if PARAMETER_COUNTS[name] > rank]
            if values:
                attributes[parameter] = [0.4] * len(names) if op == "RNN" else values
    return attributes


def random_cell(op, seed):
    """The inputs by name, with None for absent ones, and the attributes."""
    random = np.random.default_rng(seed)
    steps, batch, directions = random.integers(1, 6), random.integers(1, 9), random.integers(1, 3)
    size, hidden = random.integers(1, 36, 2)

    def normal(*shape):
        return (random.standard_normal(shape) * 0.25).astype(np.float32)

    required = {
        "X": normal(steps, batch, size),
        "W": normal(directions, GATES[op] * hidden, size),
        "R": normal(directions, GATES[op] * hidden, hidden),
    }
    optional = {
        "B": normal(directions, 2 * GATES[op] * hidden),
        # ONNX Runtime's RNN leaves the last state of an empty sequence uninitialised.
        "lengths": random.integers(op == "RNN", steps + 1, batch, dtype=np.int32),
        "H": normal(directions, batch, hidden),
    }
    if op == "LSTM":
        optional |= {"C": normal(directions, batch, hidden), "P": normal(directions, 3 * hidden)}
    inputs = required | {name: value if random.random() < 0.6 else None for name, value in optional.items()}
    return inputs, {"hidden_size": hidden, **random_attributes(random, op, directions)}


def cell_model(op, inputs, attributes, weights=("W", "R", "B", "P")):
    present = {name: value for name, value in inputs.items() if value is not None}
    feeds = {name: value for name, value in present.items() if name not in weights}
    outputs = ["Y", "Y_h", "Y_c"][: 3 if op == "LSTM" else 2]
    node = make_node(op, [name if name in present else "" for name in inputs], outputs, **attributes)
    types = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
    return oracle.make_model([node], types, outputs, {n: present[n] for n in weights if n in present}), feeds


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("op", GATES)
def test_matches_onnx_runtime(check_onnx, op, seed):
    inputs, attributes = random_cell(op, seed)
    check_onnx(*(cell_model(op, inputs, attributes) if seed % 3 else cell_model(op, inputs, attributes, weights=())))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("op", GATES)
def test_batch_first_float64_matches_the_usual_form(run_onnx, op, seed):
    inputs, attributes = random_cell(op, seed)
    expected = oracle.run_reference(*cell_model(op, inputs, attributes))
    for name, value in inputs.items():
        if value is not None and name != "lengths":
            inputs[name] = (value.swapaxes(0, 1) if name in "XHC" else value).astype(np.float64)

    outputs = run_onnx(*cell_model(op, inputs, {**attributes, "layout": 1}))

    for name, value in expected.items():
        oracle.assert_close(outputs[name], np.moveaxis(value, -2, 0).astype(np.float64), name=name)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("lengths", lambda x: np.full(x.shape[1], 99, np.int32), r"sequence_lens\[0\] is 99"),
        ("H", lambda x: np.zeros((1, 99, 1), np.float32), "initial_h must have shape"),
    ],
)
def test_a_wrong_input_is_named(run_onnx, name, change, message):
    inputs, attributes = random_cell("GRU", 0)
    with pytest.raises(ServerError, match=message):
        run_onnx(*cell_model("GRU", inputs | {name: change(inputs["X"])}, attributes))
