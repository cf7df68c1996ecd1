"""Many one-node cases as one ONNX model, each checked element by element against a reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.support import oracle
from tests.support.client import Arrays

FLOATS = ["float32", "float64", "float16"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
NUMBERS = [*FLOATS, *SIGNED, *UNSIGNED]
OPSET = 24
RELATIVE_ERROR = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-6, "float64": 1e-13}


@dataclass
class Case:
    op: str
    inputs: Sequence[np.ndarray | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    output_count: int = 1
    expected: Sequence[Any] | None = None  # NumPy's answer, where ONNX's reference has none or a wrong one
    scale: float = 0  # of the terms of a sum, to which its error is relative

    def __str__(self) -> str:
        return f"{self.op} {self.attributes} of " + ", ".join(np.array_repr(np.asarray(x)) for x in self.inputs)


class Draw:
    """Seeded shapes and tensors that lean towards the awkward."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def number(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def choice(self, options: Sequence[Any]) -> Any:
        return options[self.number(0, len(options) - 1)]

    def shape(self, least_rank: int = 0, most_rank: int = 4, empty: bool = True) -> tuple[int, ...]:
        """One axis may span several vectors."""
        dims = [self.choice([1, 2, 2, 3, 3, 4, 5]) for _ in range(self.number(least_rank, most_rank))]
        if dims and self.number(0, 1):
            dims[self.number(0, len(dims) - 1)] = self.choice([0] * empty + [7, 15, 16, 17, 33, 70])
        return tuple(dims)

    def broadcasting_to(self, shape: Sequence[int]) -> tuple[int, ...]:
        kept = shape[self.choice([0, self.number(0, len(shape))]) :]
        return tuple(dim if self.number(0, 2) else 1 for dim in kept)

    def axis(self, axis: int, rank: int) -> int:
        return axis - rank * self.number(0, 1)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        return [self.axis(int(axis), rank) for axis in self.random.permutation(rank)[: self.number(least, rank)]]

    def tensor(self, shape: Sequence[int], dtype: str, extremes: bool = False) -> np.ndarray:
        if dtype == "string":
            return np.asarray(np.array(["", "a", "é", "long " * 9], object)[self.random.integers(0, 4, shape)], object)
        if dtype == "bool":
            return np.asarray(self.random.integers(0, 2, shape), bool)
        if "float" in dtype:
            values: Any = self.random.normal(0, 2, shape)
            rare = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, 2.5, -1.5, 30, -30, 1e-3], dtype)
        else:
            limits = np.iinfo(dtype)
            values = self.random.integers(max(limits.min, -9), 10, shape)
            rare = np.array([limits.min, limits.max, limits.min + 1, limits.max - 1, 0, 1], dtype)
        chosen = self.random.random(shape) < 0.2 * extremes
        return np.where(chosen, self.random.choice(rare, shape), np.asarray(values).astype(dtype))


def ints(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def _node(index: int, case: Case) -> onnx.NodeProto:
    inputs = ["" if value is None else f"x{index}_{k}" for k, value in enumerate(case.inputs)]
    outputs = [f"y{index}_{k}" for k in range(case.output_count)]
    return helper.make_node(case.op, inputs, outputs, f"{case.op}{index}", **case.attributes)


def _reference(node: onnx.NodeProto, tensors: Arrays) -> Sequence[Any]:
    """Half floats are computed wide and rounded once."""
    narrow = any(value.dtype == np.float16 for value in tensors.values()) and node.op_type != "Cast"
    wide = {name: x.astype(np.float32) if narrow and x.dtype == np.float16 else x for name, x in tensors.items()}
    with np.errstate(all="ignore"):
        results = [np.asarray(y) for y in ReferenceEvaluator(node, opsets={"": OPSET}).run(None, wide)]
        return [y.astype(np.float16) if narrow and y.dtype == np.float32 else y for y in results]


def _mismatch(actual: np.ndarray, expected: np.ndarray, scale: float) -> bool:
    if expected.dtype.kind == "U":
        expected = expected.astype(object)
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return True
    error = RELATIVE_ERROR.get(expected.dtype.name)
    if error is None:
        return not np.array_equal(actual, expected)
    wide = actual.astype(np.float64), expected.astype(np.float64)
    return not np.allclose(*wide, rtol=error, atol=error * scale + 1e-37, equal_nan=True)


def check_cases(run: Callable[[onnx.ModelProto, Arrays], Arrays], cases: Sequence[Case], draw: Draw) -> None:
    """Each input is at random a weight, a feed of fixed shape, or a feed with open sizes."""
    nodes = [_node(index, case) for index, case in enumerate(cases)]
    tensors = [
        {name: np.asarray(value) for name, value in zip(node.input, case.inputs, strict=True) if name}
        for node, case in zip(nodes, cases, strict=True)
    ]
    weights, feeds, types = {}, {}, {}
    for own in tensors:
        for position, (name, value) in enumerate(own.items()):
            if position and draw.number(0, 1):
                weights[name] = value
            else:
                feeds[name] = value
                types[name] = (value.dtype, draw.choice([value.shape, [None] * value.ndim]))
    outputs = run(oracle.make_model(nodes, types, [y for node in nodes for y in node.output], weights, OPSET), feeds)
    faults = []
    for node, case, own in zip(nodes, cases, tensors, strict=True):
        for name, expected in zip(node.output, case.expected or _reference(node, own), strict=True):
            if _mismatch(outputs[name], np.asarray(expected), case.scale):
                faults.append(f"{case}\ngot {outputs[name]!r}\nexpected {expected!r}")
    assert not faults, f"{len(faults)} cases differ:\n\n" + "\n\n".join(sorted(faults, key=len)[:6])
