"""ONNX Runtime as the reference, small ONNX models made in memory, and the measure of agreement."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.support.client import Arrays

TOLERANCE = 1e-4


def value_info(name: str, dtype: Any, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    dtype = np.dtype(dtype)
    element = onnx.TensorProto.STRING if dtype.kind in "OSU" else helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element, shape)


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Any],
    outputs: Iterable[str],
    weights: Mapping[str, Any] | None = None,
    opset: int = 21,
) -> onnx.ModelProto:
    """Each of `inputs` is a sample array or a (dtype, shape) pair. The outputs' types are left to inference."""
    types = {name: kind if isinstance(kind, tuple) else (kind.dtype, kind.shape) for name, kind in inputs.items()}
    graph = helper.make_graph(
        nodes,
        "test",
        [value_info(name, *kind) for name, kind in types.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()],
    )
    versions = {"": opset, "ai.onnx.ml": 3, "com.microsoft": 1}
    domains = sorted({"", *(node.domain for node in nodes)})
    opsets = [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in domains]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def open_session(model: onnx.ModelProto | Path, threads: int = 1, optimise: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_reference(model: Any, feeds: Mapping[str, Any]) -> Arrays:
    """All the outputs of a model, a file or an open session. The first two run op by op, unoptimised."""
    session = model if isinstance(model, onnxruntime.InferenceSession) else open_session(model, optimise=False)
    values = session.run(None, {name: np.asarray(value) for name, value in feeds.items()})
    return {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest error as a share of the expected range, which is taken to include zero.

    Infinite if the two differ in where they hold NaNs and infinities.
    """
    actual, expected = np.asarray(actual).astype(np.float64), np.asarray(expected).astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return np.inf
    error = np.abs(actual[finite] - expected[finite]).max(initial=0)
    return float(error / (expected[finite].max(initial=0) - expected[finite].min(initial=0) or 1))


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float = TOLERANCE, name: str = "value") -> None:
    """The same dtype and shape; floats within `tolerance` by `relative_error`, and anything else exactly."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype, f"{name}: dtype {actual.dtype}, expected {expected.dtype}"
    assert actual.shape == expected.shape, f"{name}: shape {actual.shape}, expected {expected.shape}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    error = relative_error(actual, expected)
    assert error <= tolerance, f"{name}: error {error:.3g} of the range\ngot {actual!r}\nexpected {expected!r}"


def assert_outputs_close(actual: Arrays, expected: Arrays, tolerance: float = TOLERANCE) -> None:
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert_close(actual[name], value, tolerance, name)
