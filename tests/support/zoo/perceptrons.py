"""Multi-layer perceptrons with seeded weights, in the form that PyTorch exports."""

import itertools
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from tests.support import zoo
from tests.support.oracle import make_model


def perceptron(*widths: int) -> onnx.ModelProto:
    """x → Gemm and Relu for each hidden layer → Gemm → Softmax → y."""
    random = np.random.default_rng(0)
    nodes, weights, value = [], {}, "x"
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
        if layer > 0:
            nodes.append(make_node("Relu", [value], [f"hidden{layer}"]))
            value = f"hidden{layer}"
        weights[f"w{layer}"] = random.normal(0, fan_in**-0.5, (fan_out, fan_in)).astype(np.float32)
        weights[f"b{layer}"] = random.normal(0, 0.1, fan_out).astype(np.float32)
        nodes.append(make_node("Gemm", [value, f"w{layer}", f"b{layer}"], [f"dense{layer}"], transB=1))
        value = f"dense{layer}"
    nodes.append(make_node("Softmax", [value], ["y"]))
    model = make_model(nodes, {"x": (np.float32, ["batch", widths[0]])}, ["y"], weights, opset=17)
    return onnx.shape_inference.infer_shapes(model)


@zoo.model("mlp-small", zoo.normal_input("x", 32))
def small(target: Path) -> None:
    onnx.save(perceptron(32, 64, 2), target)


@zoo.model("mlp-large", zoo.normal_input("x", 256))
def large(target: Path) -> None:
    onnx.save(perceptron(256, 1024, 1024, 10), target)
