"""The backend tests that come with the `onnx` package, and those of them that tensord does not pass."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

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


def _padded(name: str, items: list[np.ndarray]) -> Arrays:
    """A sequence as it crosses the wire."""
    rank = max(item.ndim for item in items)
    shapes = np.array([item.shape + (-1,) * (rank - item.ndim) for item in items], np.int64)
    stack = np.zeros((len(items), *np.abs(shapes).max(0)), items[0].dtype)
    for index, item in enumerate(items):
        stack[index, ...][tuple(slice(size) for size in np.abs(shapes[index]))] = item.reshape(np.abs(shapes[index]))
    return {name: stack, f"{name}_shapes": shapes}


def _read_all(case: Path, side: str, ports: Iterable[onnx.ValueInfoProto]) -> Arrays:
    arrays: Arrays = {}
    for index, port in enumerate(ports):
        value = _read(case / "test_data_set_0" / f"{side}_{index}.pb", port.type)
        if isinstance(value, list):
            arrays |= _padded(port.name, value) if value else {port.name: np.zeros(0, np.float32)}
        elif value is not None:
            arrays[port.name] = value
    return arrays


def load(case: Path) -> tuple[onnx.ModelProto, Arrays, Arrays]:
    """The model, its feeds and the expected outputs."""
    model = onnx.load(case / "model.onnx")
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in weights]
    return model, _read_all(case, "input", inputs), _read_all(case, "output", model.graph.output)
