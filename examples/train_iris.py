"""Trains examples/iris.onnx: a 4-16-3 network that tells three species of iris apart by their flowers' sizes.

    pip install scikit-learn onnx && python examples/train_iris.py

The data is Anderson's 150 measurements as published by Fisher (1936), which scikit-learn ships.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier


def to_onnx(network: MLPClassifier, species: np.ndarray) -> onnx.ModelProto:
    weights = {
        "hidden.weight": network.coefs_[0].astype(np.float32),
        "hidden.bias": network.intercepts_[0].astype(np.float32),
        "output.weight": network.coefs_[1].astype(np.float32),
        "output.bias": network.intercepts_[1].astype(np.float32),
        "names": species.astype(object),
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["measurements", "hidden.weight", "hidden.bias"], ["dense"]),
            helper.make_node("Relu", ["dense"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "output.weight", "output.bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["probabilities"]),
            helper.make_node("ArgMax", ["logits"], ["best"], axis=1, keepdims=0),
            helper.make_node("Gather", ["names", "best"], ["species"]),
        ],
        "iris",
        # Sepal length, sepal width, petal length and petal width, in centimetres.
        [helper.make_tensor_value_info("measurements", TensorProto.FLOAT, ["batch", 4])],
        [
            helper.make_tensor_value_info("species", TensorProto.STRING, ["batch"]),
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 3]),
        ],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    iris = load_iris()
    train_x, test_x, train_y, test_y = train_test_split(iris.data, iris.target, stratify=iris.target, random_state=0)
    network = MLPClassifier((16,), learning_rate_init=0.01, max_iter=2000, random_state=0).fit(train_x, train_y)
    print(f"{network.score(test_x, test_y):.0%} right on {len(test_y)} flowers held out")
    model = to_onnx(network, iris.target_names)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("iris.onnx"))


if __name__ == "__main__":
    main()
