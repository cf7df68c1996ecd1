"""A graph that ONNX Runtime computes node by node as it grows. So steps can see shapes, and those it refuses go."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph, RuntimeException
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from tests.support import oracle
from tests.support.client import Arrays
from tests.support.network import Network

# The size of the batch while a graph grows. No other size is a multiple of it, so it is known wherever it goes.
ROWS = 7
LARGEST = 30_000
SIBLINGS = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Erf": "Tanh", "ReduceMean": "ReduceSum"}
REFUSALS = (Fail, InvalidArgument, InvalidGraph, NoKernel, RuntimeException)

Step = Callable[["RandomGraph", str], str]


def many_seeds(few: int, many: int) -> pytest.MarkDecorator:
    """Gives a test `seeds`: the first few, and the rest under --full."""
    rest = pytest.param(range(few, many), marks=pytest.mark.full, id="many")
    return pytest.mark.parametrize("seeds", [pytest.param(range(few), id="few"), rest])


class Unfit(Exception):
    """The step cannot follow this value."""


class RandomGraph(Network):
    """`slips` is the chance that a node is made a little wrong, and `openness` that any axis of a feed is open."""

    def __init__(self, seed: int, slips: float, openness: float) -> None:
        super().__init__(seed, opset=23)
        self.slips, self.openness = slips, openness
        self.values: Arrays = {}
        self.always_finite: set[str] = set()

    def integer(self, low: int, high: int) -> int:
        if high < low:
            raise Unfit
        return super().integer(low, high)

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def shape(self, x: str) -> list[int]:
        return list(self.values[x].shape)

    def rank(self, x: str) -> int:
        return self.values[x].ndim

    def size(self) -> int:
        return int(self.pick(1, 1, 2, 2, 3, 4, 4, 5, 6, 18))

    def axis(self, x: str) -> int:
        return self.integer(-self.rank(x), self.rank(x) - 1)

    def axes(self, x: str) -> list[int]:
        chosen = self.random.permutation(self.rank(x))[: self.pick(1, 1, 2, 3)]
        return [int(axis) - self.pick(0, self.rank(x)) for axis in chosen]

    def partner(self, shape: Sequence[int]) -> list[int]:
        """A shape that broadcasts with this one."""
        other = [self.size() if dim == 1 and self.chance(0.2) else self.pick(dim, dim, dim, 1) for dim in shape]
        return self.pick(
            other, other, other[-1:], other[self.integer(0, len(other)) :], [1, *other], [1] * self.integer(1, 2)
        )

    def feed(self, value: np.ndarray, open_axes: Any = ()) -> str:
        name = super().feed(value, open_axes)
        self.values[name] = value
        return name

    def fed(self, value: np.ndarray) -> str:
        """Open along the rows, and now and then elsewhere, most of all where it may broadcast."""
        name = self.feed(value)
        _, shape = self.inputs[name]
        for axis, size in enumerate(value.shape):
            if size % ROWS == 0 or self.chance(self.openness + 0.5 * (size == 1)):
                shape[axis] = self.pick(f"size{size}", f"{name}_{axis}")
        return name

    def given(self, value: Any) -> str:
        """A feed if it has rows, and else more often a weight."""
        value = np.asarray(value)
        has_rows = any(size % ROWS == 0 for size in value.shape)
        share = 0.1 + self.openness + 0.3 * (1 in value.shape)
        return self.fed(value) if has_rows or self.chance(share) else self._name(value)

    def operand(self, *shape: int, scale: float = 1) -> str:
        """Noise, perhaps behind a Transpose."""
        order = self.random.permutation(len(shape)) if self.chance(0.2) else np.arange(len(shape))
        value = self.given(self.normal(*np.array(shape, int)[np.argsort(order)]) * np.float32(scale))
        return self.Transpose(value, perm=order.tolist()) if (order != np.arange(len(shape))).any() else value

    def dim(self, x: str, axis: int) -> str:
        """A size, as a vector that the run computes."""
        axis %= self.rank(x)
        return self.Shape(x, start=axis, end=axis + 1) if self.chance(0.5) else self.Gather(self.Shape(x), [axis])

    def ranked(self, x: str, least: int, most: int | None = None) -> str:
        """With axes added or merged until its rank is in that range."""
        while self.rank(x) < least:
            x = self.Unsqueeze(x, [self.integer(0, self.rank(x))])
        while self.rank(x) > (most or least):
            axis = self.integer(0, self.rank(x) - 2)
            x = self.Reshape(x, self.Concat(self.Shape(x, end=axis), [-1], self.Shape(x, start=axis + 2), axis=0))
        return x

    def node(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        arguments = [np.float32(value) if isinstance(value, float) else value for value in inputs]
        if self.chance(self.slips):
            op = self._slip(op, arguments, attributes)
        results = super().node(op, *arguments, outputs=outputs, **attributes)
        self._evaluate(self.nodes[-1])
        if self.chance(self.slips / 2):
            self.fetch(self.nodes[-1].output[0])
        return results

    def _name(self, value: Any) -> str:
        name = super()._name(value)
        if name in self.weights:
            self.values[name] = self.weights[name]
        return name

    def _slip(self, op: str, inputs: list[Any], attributes: dict[str, Any]) -> str:
        """Makes a near miss of whatever pattern the node is part of."""
        at = self.integer(0, len(inputs) - 1)
        value = inputs[at]
        if op in SIBLINGS and self.chance(0.2):
            return SIBLINGS[op]
        if op in ("Add", "Sub", "Mul", "Div", "MatMul", "Where") and self.chance(0.3):
            inputs[-2:] = inputs[:-3:-1]
        elif op in ("Softmax", "LayerNormalization", "Concat"):
            attributes["axis"] = self.integer(-2, 1)
        elif op == "ReduceMean":
            inputs[1:], attributes["keepdims"] = [self.axes(inputs[0])], self.pick(0, 1, 1)
        elif isinstance(value, np.float32) and op not in ("QuantizeLinear", "DequantizeLinear"):
            shaped = np.full([1] * self.integer(1, 5 if op != "Clip" else 1), value)
            inputs[at] = self.pick(-value, value * np.float32(0.99), shaped, shaped, None)
            inputs[at] = self.fed(np.asarray(value)) if inputs[at] is None else inputs[at]
        elif isinstance(value, str) and self.values[value].dtype == np.float32:
            like = self.values[value]
            inputs[at] = self.pick(
                *(k for k, v in self.values.items() if (v.shape, v.dtype) == (like.shape, like.dtype))
            )
        return op

    def _evaluate(self, node: onnx.NodeProto) -> None:
        inner = [name for attribute in node.attribute for nested in attribute.g.node for name in nested.input]
        feeds = {name: self.values[name] for name in (*node.input, *inner) if name in self.values}
        try:
            session = oracle.open_session(oracle.make_model([node], feeds, node.output, opset=self.opset), 1, False)
            results = session.run(None, feeds)
        except REFUSALS as error:
            raise Unfit from error
        if any(not 0 < result.size <= LARGEST for result in results if result.dtype != np.int64):
            raise Unfit
        if node.op_type == "Div" and not np.abs(results[0]).max() < 1e4:
            raise Unfit
        self.values.update(zip(node.output, results, strict=True))

    def attempt(self, step: Step, x: str) -> str | None:
        """The step's result, or None, with the graph as it was, if that is no tame tensor."""
        parts = ("nodes", "inputs", "feeds", "weights", "outputs", "values")
        before = {part: getattr(self, part).copy() for part in parts}
        try:
            y = step(self, x)
            if y != x and 1 <= self.rank(y) <= 5 and np.abs(self.values[y]).max() < 1000:
                return y
        except (Unfit, IndexError):
            pass
        vars(self).update(before)
        return None

    def grow(self, steps: Sequence[Step], length: int, x: str | None = None) -> str:
        """Fetches the end of a chain of that many steps, which starts at a new feed unless `x` is given."""
        shape = [self.size() for _ in range(self.pick(0, 1, 1, 2, 2, 3, 3))]
        shape.insert(self.pick(0, 0, self.integer(0, len(shape))), ROWS)
        x = x or self.fed(self.normal(*shape))
        while length:
            if y := self.attempt(self.pick(*steps), x):
                x, length = y, length - 1
        self.fetch(x)
        return x

    def hide_a_rank(self) -> None:
        name = self.pick(*self.feeds)
        self.inputs[name] = self.feeds[name].dtype, None

    def model(self) -> onnx.ModelProto:
        self.outputs = list(dict.fromkeys(self.outputs))
        return super().model()

    def other_feeds(self, rows: int) -> Arrays:
        """Feeds like its own with that many rows. Those with no open axis mostly stay as they are."""
        feeds = {}
        for name, value in self.feeds.items():
            shape = [size // ROWS * rows if size % ROWS == 0 else size for size in value.shape]
            if self.inputs[name][1] == list(value.shape) and self.chance(0.95):
                feeds[name] = value.copy()
            elif value.dtype.kind == "f":
                drawn = self.random.choice(value.ravel(), shape) * self.random.uniform(0.5, 1, shape)
                feeds[name] = np.asarray(drawn, value.dtype)
            else:
                feeds[name] = self.random.integers(min(value.min(), 0), int(value.max()) + 1, shape).astype(value.dtype)
        return feeds

    def __str__(self) -> str:
        def describe(name: str) -> str:
            small = name in self.weights and self.weights[name].size <= 8
            return str(self.weights[name].tolist()) if small else f"{name}{self.shape(name)}" if name else "None"

        lines = [f"{name}: {dtype} {shape}" for name, (dtype, shape) in self.inputs.items()]
        for node in self.nodes:
            attributes = [helper.printable_attribute(attribute) for attribute in node.attribute]
            arguments = ", ".join(map(str, [*map(describe, node.input), *attributes]))
            lines.append(f"{', '.join(node.output)} = {node.op_type}({arguments})")
        return "\n".join([*lines, f"outputs: {self.outputs}"])
