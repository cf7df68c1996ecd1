"""Gradients and whole training runs against PyTorch and TensorFlow."""

import copy
import io

import numpy as np
import onnx
import pytest

from tests.support import oracle, zoo
from tests.support.graphs import graph, node
from tests.support.training import gradients, labelled, new_scope, train, variable
from tests.support.zoo.tensorflow_models import export
from tests.support.zoo.text import INPUTS, sentences

pytestmark = pytest.mark.full

STEPS = 50


def mlp(torch):
    nn = torch.nn
    layers = nn.Sequential(nn.Linear(20, 48), nn.ReLU(), nn.Linear(48, 32), nn.GELU(), nn.Linear(32, 5))
    return layers, lambda batch: torch.randn(batch, 20)


def cnn(torch):
    nn = torch.nn
    layers = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=8), nn.Tanh(), nn.Upsample(scale_factor=2, mode="bilinear")),
        *(nn.Conv2d(8, 16, 1), nn.GroupNorm(4, 16), nn.ELU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(144, 5)),
    )
    layers[1].running_mean.normal_()
    layers[1].running_var.uniform_(0.5, 2)
    return layers, lambda batch: torch.randn(batch, 3, 12, 12)


def lstm(torch):
    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cells = torch.nn.LSTM(6, 12, num_layers=2, bidirectional=True, batch_first=True)
            self.head = torch.nn.Linear(24, 5)

        def forward(self, x):
            return self.head(self.cells(x)[0].mean(1))

    return Tagger(), lambda batch: torch.randn(batch, 7, 6)


def transformer(torch):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words = torch.nn.Embedding(50, 32)
            self.layers = torch.nn.ModuleList(
                torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0, activation="gelu", batch_first=True)
                for _ in range(2)
            )
            self.head = torch.nn.Linear(32, 5)

        def forward(self, ids):
            x = self.words(ids)
            for layer in self.layers:
                x = layer(x)
            return self.head(x[:, 0])

    return Encoder(), lambda batch: torch.randint(0, 50, (batch, 9))


def exported(torch, module, sample):
    """Without folding, each weight keeps PyTorch's name and layout. Weights that are equal would be merged."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    file = io.BytesIO()
    names = {"input_names": ["x"], "output_names": ["logits"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(
        module.eval(), (sample,), file, do_constant_folding=False, opset_version=17, dynamo=False, **names
    )
    return file.getvalue()


@pytest.mark.parametrize("kind", ["sgd", "adam", "adamw"])
@pytest.mark.parametrize("make", [mlp, cnn, lstm, transformer])
def test_gradients_and_fifty_steps_match_pytorch(daemon, make, kind):
    import torch

    torch.manual_seed(0)
    module, sample = make(torch)
    daemon.upload("net", exported(torch, module, sample(2)))
    parameters, scope = dict(module.named_parameters()), new_scope(daemon, durable=False)
    # The gradient of attention's key bias is zero but for rounding, which Adam's usual eps would blow up.
    adam = {"eps": 1e-5} if make is transformer else {}
    reference, optimizer = {
        "sgd": (torch.optim.SGD(parameters.values(), 0.02, 0.9), {"learning_rate": 0.02, "momentum": 0.9}),
        "adam": (torch.optim.Adam(parameters.values(), **adam), adam),
        "adamw": (torch.optim.AdamW(parameters.values(), **adam), {"clip_norm": 0.25, **adam}),
    }[kind]
    optimizer = {"kind": kind, "sparse": False, **optimizer}

    x, seed = sample(3), torch.randn(3, 5)
    found = gradients(daemon, "net", {"x": x.numpy()}, seed=seed.numpy())
    assert found.keys() == parameters.keys()
    for name, expected in zip(parameters, torch.autograd.grad(module(x), parameters.values(), seed), strict=True):
        oracle.assert_close(found[name], expected.numpy(), 2e-5, name)

    start = {name: parameter.detach().numpy().copy() for name, parameter in parameters.items()}
    for step in range(STEPS):
        x, labels = sample(4 + step % 3), torch.randint(0, 5, (4 + step % 3,))
        reference.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x), labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters.values(), optimizer.get("clip_norm", np.inf))
        reference.step()
        reply = train(daemon, "net", scope, {"x": x.numpy()}, labelled("cross_entropy", labels), optimizer=optimizer)
        assert reply["loss"] == pytest.approx(loss.item(), 1e-4), step
    for name, parameter in parameters.items():
        moved = variable(daemon, scope, f"net/{name}") - start[name]
        oracle.assert_close(moved, parameter.detach().numpy() - start[name], 1e-3, name)

    tuned = onnx.load_from_string(
        daemon.request("GET", "/api/v1/models/net/export", None, {"X-Scope": scope}).ok().body
    )
    oracle.assert_close(oracle.run_reference(tuned, {"x": x.numpy()})["logits"], module(x).detach().numpy())


def dynamic_rnn(tf, x, lengths, weights):
    """tf.nn.dynamic_rnn's loop over an LSTM cell. TensorFlow 2 has dropped the cells, so this one is spelt out."""
    from tensorflow.python.ops.rnn import dynamic_rnn

    class Cell:
        output_size, state_size = 8, (8, 8)

        def zero_state(self, batch, dtype):
            return tf.zeros([batch, 8], dtype), tf.zeros([batch, 8], dtype)

        def __call__(self, row, state):
            gates = tf.nn.bias_add(tf.concat([row, state[1]], 1) @ weights["kernel"], weights["bias"])
            keep, forget, show, news = tf.split(gates, 4, 1)
            cell = state[0] * tf.sigmoid(forget + 1) + tf.sigmoid(keep) * tf.tanh(news)
            hidden = tf.tanh(cell) * tf.sigmoid(show)
            return hidden, (cell, hidden)

    outputs, state = dynamic_rnn(Cell(), x, lengths, dtype=tf.float32)
    return tf.matmul(tf.reduce_mean(outputs, 1) + state[0], weights["head"])


@pytest.mark.parametrize("functional", [False, True], ids=["frames-and-arrays", "while-and-lists"])
def test_gradients_and_fifty_steps_match_tensorflow_on_a_dynamic_rnn(daemon, functional):
    import tensorflow.compat.v1 as tf

    random = np.random.default_rng(0)
    shapes = {"kernel": (12, 32), "bias": (32,), "head": (8, 3)}
    start = {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}

    def build(make_weight):
        x, lengths = tf.placeholder(tf.float32, [None, None, 4], "x"), tf.placeholder(tf.int32, [None], "lengths")
        weights = {name: make_weight(value, name=name) for name, value in start.items()}
        return x, weights, tf.identity(dynamic_rnn(tf, x, lengths, weights), "logits")

    (tf.enable_control_flow_v2 if functional else tf.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as frozen:
            build(tf.constant)
        with tf.Graph().as_default() as trained:
            x, weights, logits = build(tf.Variable)
            labels = tf.placeholder(tf.int64, [None], "labels")
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
            slopes = tf.gradients(logits, [x, *weights.values()])
            step = tf.train.MomentumOptimizer(0.05, 0.9).minimize(loss)
            initialise = tf.global_variables_initializer()
    finally:
        tf.enable_control_flow_v2()
    daemon.upload("rnn", frozen.as_graph_def())
    scope, optimizer = new_scope(daemon, durable=False), {"kind": "sgd", "learning_rate": 0.05, "momentum": 0.9}

    with tf.Session(graph=trained) as session:
        session.run(initialise)
        for index in range(STEPS):
            length, classes = 3 + index % 4, random.integers(0, 3, 5)
            feeds = {"x": random.normal(size=(5, length, 4)).astype(np.float32)}
            feeds["lengths"] = random.integers(1, length + 1, 5).astype(np.int32)
            fed = {f"{name}:0": value for name, value in feeds.items()}
            found = gradients(daemon, "rnn", feeds, scope, of="logits", wrt=["x", *weights])
            for (name, gradient), expected in zip(found.items(), session.run(slopes, fed), strict=True):
                oracle.assert_close(gradient, expected, 1e-4, name)
            reply = train(
                daemon, "rnn", scope, feeds, labelled("cross_entropy", classes, output="logits"), optimizer=optimizer
            )
            assert reply["loss"] == pytest.approx(session.run([loss, step], {**fed, labels: classes})[0], 1e-4)
        for name, expected in session.run(weights).items():
            oracle.assert_close(
                variable(daemon, scope, f"rnn/{name}") - start[name], expected - start[name], 1e-4, name
            )


def test_a_keras_saved_model_has_the_variables_and_gradients_that_keras_gives_it(serve, tmp_path):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layers, ids = keras.layers, np.array([[3, 1, 4, 1, 5, 9], [2, 6, 5, 0, 0, 0]], np.int32)
    network = keras.Sequential(
        [
            keras.Input((6,), dtype="int32"),
            layers.Embedding(10, 8, mask_zero=True, embeddings_initializer="he_normal"),
            layers.Bidirectional(layers.LSTM(4, return_sequences=True)),
            layers.GRU(6, return_sequences=True),
            layers.LayerNormalization(),
            layers.Reshape((3, 2, 6)),
            layers.SeparableConv2D(5, 2, padding="same", activation="gelu"),
            layers.BatchNormalization(),
            layers.GlobalMaxPooling2D(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    export(network, tmp_path / "keras", "ids", (None, 6), "int32")
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(np.array([2, 0]), network(ids)))
    slopes = tape.gradient(loss, network.trainable_variables)
    daemon = serve(tmp_path / "keras")
    scope, optimizer = new_scope(daemon), {"kind": "sgd", "learning_rate": 1}
    reply = train(daemon, "keras", scope, {"ids": ids}, labelled("cross_entropy", [2, 0]), optimizer=optimizer)
    assert reply["loss"] == pytest.approx(float(loss), 1e-5)
    names = [f"keras/{weight.path}" for weight in network.trainable_variables]
    assert set(daemon.call("GET", f"/api/v1/scopes/{scope}")["variables"]) == set(names)
    for name, weight, slope in zip(names, network.trainable_variables, slopes, strict=True):
        oracle.assert_close(
            weight.numpy() - variable(daemon, scope, name), tf.convert_to_tensor(slope).numpy(), 1e-3, name
        )


def test_a_json_graph_learns_digits_from_glorot_initialisation(daemon):
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    held_out, batches = order[:400], np.array_split(order[400:], 20)
    nodes = [
        node("x", "Input", shape=["batch", 64]),
        node("w1", "Variable", shape=[64, 64]),
        node("b1", "Variable", shape=[64], initializer="zeros"),
        node("w2", "Variable", shape=[64, 10]),
        node("scaled", "Div", "x", 16),
        node("first", "Gemm", "scaled", "w1", "b1"),
        node("hidden", "Relu", "first"),
        node("logits", "MatMul", "hidden", "w2"),
    ]
    daemon.upload("digits", graph(*nodes))
    scope = new_scope(daemon)

    def accuracy():
        logits = daemon.run("digits", {"x": images[held_out].tolist()}, scope=scope)["logits"]
        return np.mean(logits.argmax(1) == digits[held_out])

    assert accuracy() < 0.3
    for rows in batches * 20:
        loss = labelled("cross_entropy", digits[rows])
        train(daemon, "digits", scope, {"x": images[rows].tolist()}, loss, optimizer={"learning_rate": 0.01})
    print(f"held-out accuracy {accuracy():.4f}")
    assert accuracy() >= 0.95


def test_a_hundred_scopes_each_tune_the_last_layer_of_minilm(serve):
    import torch
    import transformers

    daemon = serve(zoo.path("minilm"))
    encoder = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    encoder.requires_grad_(False)
    shared, probe = encoder.encoder.layer[5], zoo.feeds("minilm", batch=2, tokens=8)
    base = daemon.infer("minilm", probe)["last_hidden_state"]
    optimizer = {"kind": "sgd", "learning_rate": 0.5, "momentum": 0.9}

    def encode(feeds):
        return encoder(**{name: torch.from_numpy(feeds[name]) for name in INPUTS}).last_hidden_state

    answers = {}
    for client in range(100):
        random, scope = np.random.default_rng(client), new_scope(daemon, durable=client % 10 == 0)
        feeds, targets = sentences(random, batch=2, tokens=8), random.normal(size=(2, 8, 384)).astype(np.float32)
        loss = labelled("squared_error", targets)
        reply = train(
            daemon, "minilm", scope, feeds, loss, variables=["encoder.layer.5.*"], optimizer=optimizer, steps=3
        )

        layer = encoder.encoder.layer[5] = copy.deepcopy(shared).requires_grad_(True)
        reference = torch.optim.SGD(layer.parameters(), 0.5, 0.9)
        for found in reply["losses"]:
            reference.zero_grad()
            loss = torch.nn.functional.mse_loss(encode(feeds), torch.from_numpy(targets))
            loss.backward()
            reference.step()
            assert found == pytest.approx(loss.item(), 1e-4)
        answers[scope] = encode(probe).detach().numpy()
    for scope, expected in answers.items():
        answer = daemon.infer("minilm", probe, scope=scope)["last_hidden_state"]
        oracle.assert_close(answer - base, expected - base, 1e-3)
    np.testing.assert_array_equal(daemon.infer("minilm", probe)["last_hidden_state"], base)
