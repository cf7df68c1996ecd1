"""Builds one ONNX model out of many seeded cases, so that they cost one upload and one run between them."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from tests.support import oracle
from tests.support.client import Arrays


class Network:
    """`network.Conv(x, weights, strides=[2])` adds a node and returns its output's name.

    An input is a name, None for an absent one, or an array, which becomes a weight.
    """

    def __init__(self, seed: int = 0, opset: int = 21) -> None:
        self.random = np.random.default_rng(seed)
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, Any] = {}
        self.feeds: Arrays = {}
        self.weights: Arrays = {}
        self.outputs: list[str] = []

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, dtype=np.float32)

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self.random.integers(low, high + 1))

    def integers(self, count: int, low: int, high: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def pick(self, *options: Any) -> Any:
        return options[self.integer(0, len(options) - 1)]

    def feed(self, value: np.ndarray, open_axes: Any = ()) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = value
        shape = [f"{name}_{axis}" if axis in open_axes else size for axis, size in enumerate(value.shape)]
        self.inputs[name] = (value.dtype, shape)
        return name

    def image(self, *shape: int) -> str:
        """A feed of noise. Half of them leave all but the channels open."""
        return self.feed(self.normal(*shape), self.pick((), (0, 2, 3, 4)))

    def fetch(self, *names: str) -> None:
        self.outputs += names

    def node(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = [self._name(value) for value in inputs]
        results = [f"{op}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, op: str) -> Any:
        return lambda *inputs, **attributes: self.node(op, *inputs, **attributes)

    def model(self) -> onnx.ModelProto:
        return oracle.make_model(self.nodes, self.inputs, self.outputs, self.weights, self.opset)

    def _name(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name
