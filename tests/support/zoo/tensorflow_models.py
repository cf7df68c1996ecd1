"""SavedModels, exported by the TensorFlow and Keras that are installed."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import oracle, zoo
from tests.support.client import Arrays
from tests.support.paths import in_corpus

SENTENCES = ["The cat sat on the mat.", "A dog barked, LOUDLY!", "Où est le café ?", "", "  the  END  "]


def export(network: Any, target: Path, name: str, shape: tuple[int | None, ...], dtype: str = "float32") -> None:
    import tensorflow as tf

    network.export(str(target), input_signature=[tf.TensorSpec(shape, dtype, name)], verbose=False)


def mobilenetv2() -> Any:
    """Seeded, with its BatchNorm statistics measured on noise: with the default ones, activations shrink to nothing."""
    import keras

    keras.utils.set_random_seed(0)
    network = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    for layer in network.layers:
        if hasattr(layer, "momentum"):
            layer.momentum = 0.0
    network(np.random.default_rng(0).standard_normal((4, 224, 224, 3), np.float32), training=True)
    return network


@zoo.model("keras-mobilenetv2", zoo.normal_input("image", 224, 224, 3), suffix="")
def keras_mobilenetv2(target: Path) -> None:
    export(mobilenetv2(), target, "image", (None, 224, 224, 3))


def in_onnx(layer: Any) -> tuple[str, list[np.ndarray], dict[str, Any]]:
    """The op, weights and attributes of one of MobileNetV2's layers, with channels first."""
    kind, weights = type(layer).__name__, layer.get_weights()
    if kind.endswith("Conv2D"):
        depthwise = kind == "DepthwiseConv2D"
        padding = "SAME_UPPER" if layer.padding == "same" else "VALID"
        window = {"auto_pad": padding, "strides": layer.strides, "group": layer.input.shape[3] if depthwise else 1}
        return "Conv", [weights[0].transpose((2, 3, 0, 1) if depthwise else (3, 2, 0, 1))], window
    if kind == "ZeroPadding2D":
        return "Pad", [np.array([(0, 0), (0, 0), *layer.padding], np.int64).T.ravel()], {}
    if kind == "BatchNormalization":
        return kind, weights, {"epsilon": layer.epsilon}
    if kind == "GlobalAveragePooling2D":
        return "ReduceMean", [np.array([2, 3], np.int64)], {"keepdims": 0}
    if kind == "ReLU":
        return "Clip", [np.array(limit, np.float32) for limit in (0, 6)], {}
    return {"Add": "Add", "Dense": "Gemm"}[kind], weights, {}


@zoo.model("keras-mobilenetv2-twin", zoo.normal_input("image", 3, 224, 224))
def keras_mobilenetv2_twin(target: Path) -> None:
    """The same weights, since the time depends on how many activations are zero."""
    import keras
    import onnx

    network, nodes = mobilenetv2(), []
    weights: dict[str, np.ndarray] = {}
    names = {network.input.name: "image", network.output.name: "output_0"}
    for layer in network.layers[1:]:
        op, own, attributes = in_onnx(layer)
        named = {f"{layer.name}/{index}": value for index, value in enumerate(own)}
        *inputs, output = [names.get(item.name, item.name) for item in keras.tree.flatten([layer.input, layer.output])]
        nodes.append(onnx.helper.make_node(op, [*inputs, *named], [output], **attributes))
        weights |= named
    onnx.save(oracle.make_model(nodes, {"image": (np.float32, ["batch", 3, 224, 224])}, ["output_0"], weights), target)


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
