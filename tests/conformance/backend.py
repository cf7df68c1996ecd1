"""The backend tests that come with the `onnx` package, and those of them that tensord does not pass."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.client import Arrays

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
SUITES = ["node", "simple", "pytorch-converted", "pytorch-operator"]


@dataclass(frozen=True)
class Departure:
    names: str  # a regular expression
    reason: str
    refusal: str | None = None  # what the error at load must say; None if the model runs and its values differ


DEPARTURES = [
    Departure(
        r".*(FLOAT8|FLOAT4|INT4|INT2|e4m3|e5m2|e8m0|float4|int4|int2).*",
        "Inputs, outputs and casts of under 8 bits, and 8-bit floats. Weights of 4 and 2 bits are supported.",
        "dtype .* is not supported",
    ),
    Departure(r"test_image_decoder_.*", "ImageDecoder: clients send decoded pixels.", "unsupported ops: ImageDecoder"),
    Departure(
        r"test_(adagrad|adam|momentum|nesterov_momentum|gradient_of)(_.*)?",
        "The preview training domain. tensord differentiates and trains models itself.",
        "unsupported ops: ai.onnx.preview.training",
    ),
    Departure(
        r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)",
        "The expected values are draws from NumPy's generator.",
    ),
    Departure(
        r"test_resize_downsample_scales_(linear|cubic)_align_corners",
        "The corners of the output fall on those of the input, as in ONNX Runtime and PyTorch.",
    ),
    Departure(
        r"test_qlinearmatmul_\dD_int8_.*",
        "The expected values wrap round. tensord saturates, as the specification says and ONNX Runtime does.",
    ),
    Departure(
        r"test_maxunpool_export_with_output_shape",
        "tensord counts the indices through output_shape, as MaxPool made them and ONNX Runtime does.",
    ),
    Departure(
        r"test_dft_inverse(_opset19)?",
        "The expected values hold rounding errors of 2e-7 where the exact result, and tensord's, is 0.",
    ),
]


def departure(name: str) -> Departure | None:
    return next((entry for entry in DEPARTURES if re.fullmatch(entry.names, name)), None)


def cases() -> list[Path]:
    return [case for suite in SUITES for case in sorted((DATA / suite).iterdir())]


def _read(path: Path, kind: onnx.TypeProto) -> Any:
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def _feed_sequence(graph: onnx.GraphProto, port: onnx.ValueInfoProto, items: list[np.ndarray]) -> Arrays:
    feeds = {f"{port.name}[{index}]": item for index, item in enumerate(items)}
    kind = port.type.optional_type.elem_type if port.type.HasField("optional_type") else port.type
    element = kind.sequence_type.elem_type.tensor_type.elem_type
    graph.input.extend(helper.make_tensor_value_info(name, element, item.shape) for name, item in feeds.items())
    op, attributes = ("SequenceConstruct", {}) if items else ("SequenceEmpty", {"dtype": element})
    graph.node.append(helper.make_node(op, feeds, [port.name], **attributes))  # type: ignore[arg-type]
    graph.input.remove(port)
    return feeds


def _fetch_sequence(graph: onnx.GraphProto, port: onnx.ValueInfoProto, items: list[np.ndarray]) -> Arrays:
    expected = {f"{port.name}.length": np.array(len(items))}
    graph.node.append(helper.make_node("SequenceLength", [port.name], expected))  # type: ignore[arg-type]
    for index, item in enumerate(items):
        name = f"{port.name}[{index}]"
        graph.initializer.append(numpy_helper.from_array(np.array(index), f"{name}.index"))
        graph.node.append(helper.make_node("SequenceAt", [port.name, f"{name}.index"], [name]))
        expected[name] = item
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in expected)
    graph.output.remove(port)
    return expected


def load(case: Path) -> tuple[onnx.ModelProto, Arrays, Arrays]:
    """The model, feeds and expected outputs. A sequence crosses the wire as one tensor for each of its items."""
    model = onnx.load(case / "model.onnx")
    graph = model.graph
    weights = {weight.name for weight in graph.initializer}
    sides = (
        ("input", [port for port in graph.input if port.name not in weights], _feed_sequence),
        ("output", list(graph.output), _fetch_sequence),
    )
    arrays: list[Arrays] = [{}, {}]
    for values, (side, ports, unpack) in zip(arrays, sides, strict=True):
        for index, port in enumerate(ports):
            value = _read(case / "test_data_set_0" / f"{side}_{index}.pb", port.type)
            if isinstance(value, list):
                values |= unpack(graph, port, value)
            elif value is not None:
                values[port.name] = value
    return model, arrays[0], arrays[1]
