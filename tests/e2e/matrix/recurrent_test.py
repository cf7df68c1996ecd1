"""LSTM, GRU and RNN with every attribute and optional input, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.helper import make_node

from tests.support import oracle
from tests.support.client import ServerError
from tests.support.network import Network
from tests.support.plans import planned_ops
from tests.support.training import gradients

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS_PER_DIRECTION = {"RNN": 1, "GRU": 2, "LSTM": 3}
USUAL_ATTRIBUTES = ("hidden_size", "direction", "linear_before_reset")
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


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("op", GATES)
def test_matches_onnx_runtime(check_onnx, op, seed):
    inputs, attributes = random_cell(op, seed)
    check_onnx(*(cell_model(op, inputs, attributes) if seed % 3 else cell_model(op, inputs, attributes, weights=())))


def test_the_usual_cells_take_the_quick_path(check_onnx):
    net, directions = Network(), 0
    for seed in range(36):
        op = list(GATES)[seed % 3]
        inputs, attributes = random_cell(op, seed)
        inputs.pop("P", None)
        attributes = {name: value for name, value in attributes.items() if name in USUAL_ATTRIBUTES}
        if op == "RNN" and seed % 2:
            attributes["activations"] = ["Relu"] * len(inputs["W"])
        fed = ("X", "lengths", "H", "C") if seed % 4 else inputs
        open_axes = {"X": (0, 1), "H": (1,), "C": (1,)}
        for name in fed:
            if inputs.get(name) is not None:
                inputs[name] = net.feed(inputs[name], open_axes.get(name, ()))
        net.fetch(*net.node(op, *inputs.values(), outputs=3 if op == "LSTM" else 2, **attributes))
        directions += 2 if attributes["direction"] == "bidirectional" else 1
    check_onnx(net.model(), net.feeds, 1e-5)
    assert planned_ops(net.model(), net.feeds)["RecurrentSteps"] == directions


@pytest.mark.parametrize("attributes", [{}, {"clip": 9.0}])
def test_nan_stays_in_its_own_sequence_and_empty_inputs_pass(run_onnx, attributes):
    net = Network()
    x, state = net.normal(4, 3, 5), net.normal(1, 3, 20)
    x[2, 1, 0] = np.nan
    for steps, rows in [(4, 3), (0, 3), (4, 0)]:
        fed_x, fed_state = net.feed(x[:steps, :rows], (0, 1)), net.feed(state[:, :rows], (1,))
        weights = net.normal(1, 80, 5), net.normal(1, 80, 20)
        net.fetch(*net.LSTM(fed_x, *weights, None, None, fed_state, outputs=2, hidden_size=20, **attributes))
    y, _, no_steps, _, no_rows, _ = run_onnx(net.model(), net.feeds).values()
    assert np.argwhere(np.isnan(y).any((1, 3))).tolist() == [[2, 1], [3, 1]]
    assert (no_steps.shape, no_rows.shape) == ((0, 1, 3, 20), (4, 1, 0, 20))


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


@pytest.mark.kernels
@pytest.mark.parametrize("op", GATES)
def test_float32_gradients_match_float64(daemon, op):
    """Those in float64 are held to finite differences."""
    inputs, attributes = random_cell(op, 2)
    inputs.pop("P", None)
    attributes = {name: value for name, value in attributes.items() if name in USUAL_ATTRIBUTES}
    floats = [name for name, value in inputs.items() if value is not None and name != "lengths"]
    found = []
    for dtype in (np.float32, np.float64):
        typed = inputs | {name: inputs[name].astype(dtype) for name in floats}
        model, feeds = cell_model(op, typed, attributes, weights=())
        daemon.upload("cell", model)
        found.append(gradients(daemon, "cell", feeds, of="Y", wrt=floats))
    for name in floats:
        oracle.assert_close(found[0][name].astype(np.float64), found[1][name], 1e-5, name)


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
