"""SavedModels, exported by the TensorFlow and Keras that are installed."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import zoo
from tests.support.client import Arrays
from tests.support.paths import in_corpus

SENTENCES = ["The cat sat on the mat.", "A dog barked, LOUDLY!", "Où est le café ?", "", "  the  END  "]


def export(network: Any, target: Path, name: str, shape: tuple[int | None, ...], dtype: str = "float32") -> None:
    import tensorflow as tf

    network.export(str(target), input_signature=[tf.TensorSpec(shape, dtype, name)], verbose=False)


def calibrated(network: Any, side: int) -> Any:
    """Measures the BatchNorm statistics on noise: with the default ones, activations shrink to nothing."""
    for layer in network.layers:
        if hasattr(layer, "momentum"):
            layer.momentum = 0.0
    network(np.random.default_rng(0).standard_normal((4, side, side, 3), np.float32), training=True)
    return network


@zoo.model("keras-mobilenetv2", zoo.normal_input("image", 224, 224, 3), suffix="")
def keras_mobilenetv2(target: Path) -> None:
    import keras

    keras.utils.set_random_seed(0)
    network = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    export(calibrated(network, 224), target, "image", (None, 224, 224, 3))


def sentences(random: np.random.Generator, batch: int = 1) -> Arrays:
    words = [*" ".join(SENTENCES).split(), "unheard", "of"]
    return {"text": np.array([[" ".join(random.choice(words, random.integers(30)))] for _ in range(batch)], object)}


@zoo.model("keras-text-lstm", sentences, suffix="")
def keras_text_lstm(target: Path) -> None:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    tokens = keras.layers.TextVectorization(output_sequence_length=24)
    tokens.adapt(SENTENCES)
    text = keras.Input((1,), dtype="string")
    embedded = keras.layers.Embedding(32, 32, mask_zero=True, embeddings_initializer="he_normal")(tokens(text))
    state = keras.layers.Bidirectional(keras.layers.LSTM(32))(embedded)
    network = keras.Model(text, keras.layers.Dense(3)(state))
    network(tf.constant([["the"]]))
    export(network, target, "text", (None, 1), "string")


def export_graph(target: Path, build: Callable[[Any], tuple[Any, Any]]) -> None:
    """`build(tf.compat.v1)` gives the input and the output of a TensorFlow 1 graph, whose loops are frames."""
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, y = build(v1)
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(target), {"x": x}, {"y": y})
    finally:
        v1.enable_control_flow_v2()


@zoo.model("tf-while", lambda _, trips=1000: {"x": np.array(trips, np.int32)}, suffix="")
def tf_while(target: Path) -> None:
    def build(tf: Any) -> tuple[Any, Any]:
        trips = tf.placeholder(tf.int32, [])
        return trips, tf.while_loop(lambda i, _: i < trips, lambda i, y: (i + 1, y * 0.999 + 1), [0, 0.0])[1]

    export_graph(target, build)


@zoo.model("tf-dynamic-rnn", zoo.normal_input("x", 100, 32), suffix="")
def tf_dynamic_rnn(target: Path) -> None:
    """dynamic_rnn over an LSTM cell of 64. The cell is spelt out, since Keras 3 has taken TensorFlow 1's away."""

    def build(tf: Any) -> tuple[Any, Any]:
        random = np.random.default_rng(0)
        kernel = tf.Variable(random.normal(0, 0.1, (32 + 64, 4 * 64)).astype(np.float32))
        bias = tf.Variable(random.normal(0, 0.1, 4 * 64).astype(np.float32))

        class Cell:
            state_size, output_size = (64, 64), 64

            def zero_state(self, batch: Any, dtype: Any) -> tuple[Any, Any]:
                return tf.zeros([batch, 64], dtype), tf.zeros([batch, 64], dtype)

            def __call__(self, x: Any, state: Any) -> tuple[Any, Any]:
                i, j, f, o = tf.split(tf.nn.bias_add(tf.matmul(tf.concat([x, state[1]], 1), kernel), bias), 4, 1)
                cell = state[0] * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(j)
                hidden = tf.tanh(cell) * tf.sigmoid(o)
                return hidden, (cell, hidden)

        x = tf.placeholder(tf.float32, [None, None, 32])
        return x, tf.nn.dynamic_rnn(Cell(), x, dtype=tf.float32)[0]

    export_graph(target, build)


@zoo.model("dtln", zoo.normal_input("input_1", 512), suffix="")
def dtln(target: Path) -> None:
    shutil.copytree(in_corpus("dtln/dtln_saved_model"), target, copy_function=shutil.copyfile)
    target.chmod(0o755)
