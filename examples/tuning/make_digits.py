"""Makes the training example: examples/digits.onnx, and the request bodies of two clients whose handwriting slants.

    pip install scikit-learn onnx && python examples/tuning/make_digits.py

The digits are Alpaydin and Kaynak's "Optical Recognition of Handwritten Digits" (UCI Machine Learning Repository,
CC BY 4.0), which scikit-learn ships. The slants are added here. The model, the lessons and the exams share no image.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from scipy.ndimage import affine_transform
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parent
SLANTS = {"ada": 0.45, "bob": -0.45}
INK = 16  # the darkest pixel


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "hidden.weight": network.coefs_[0] / INK,
        "hidden.bias": network.intercepts_[0],
        "output.weight": network.coefs_[1],
        "output.bias": network.intercepts_[1],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["pixels", "hidden.weight", "hidden.bias"], ["dense"]),
            helper.make_node("Relu", ["dense"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "output.weight", "output.bias"], ["logits"]),
            helper.make_node("ArgMax", ["logits"], ["digit"], axis=1, keepdims=0),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("digit", TensorProto.INT64, ["batch"])],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def slanted(images: np.ndarray, slant: float) -> list[list[int]]:
    shear = np.array([[1, 0, 0], [slant, 1, -3.5 * slant]])
    return [
        affine_transform(image.reshape(8, 8), shear, order=1).round().astype(int).ravel().tolist() for image in images
    ]


def save(name: str, body: object) -> None:
    (FOLDER / name).write_text(json.dumps(body, separators=(",", ":")) + "\n")


def main() -> None:
    images, digits = load_digits(return_X_y=True)
    lesson, exam, shared = np.split(np.random.default_rng(0).permutation(len(digits)), [100, 200])
    network = MLPClassifier((48,), max_iter=1000, random_state=0).fit(images[shared] / INK, digits[shared])
    print(f"{network.score(images[exam] / INK, digits[exam]):.0%} right on upright digits held out")
    onnx.save(to_onnx(network), FOLDER.with_name("digits.onnx"))
    save("answers.json", digits[exam].tolist())
    for client, slant in SLANTS.items():
        save(f"{client}-exam.json", {"feeds": {"pixels": slanted(images[exam], slant)}})
        request = {
            "loss": {"kind": "cross_entropy", "output": "logits", "labels": digits[lesson].tolist()},
            "variables": ["output.*"],
            "optimizer": {"kind": "adam", "learning_rate": 0.02},
            "steps": 100,
            "feeds": {"pixels": slanted(images[lesson], slant)},
        }
        save(f"{client}-lesson.json", request)


if __name__ == "__main__":
    main()
