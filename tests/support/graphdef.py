"""Writes small GraphDefs without TensorFlow."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

DTYPE_CODES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "object": 7, "int64": 9, "bool": 10, "float16": 19}


@dataclass
class Shape:
    dims: Sequence[int] | None


@dataclass
class Function:
    name: str


def varint(value: int) -> bytes:
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def entry(number: int, key: str, value: str | bytes) -> bytes:
    return field(number, field(1, key) + field(2, value))


def shape_message(dims: Sequence[int] | None) -> bytes:
    return field(3, 1) if dims is None else b"".join(field(2, field(1, size)) for size in dims)


def attr_value(value: Any) -> bytes:
    if isinstance(value, list):
        return field(1, b"".join(attr_value(item) for item in value))
    if isinstance(value, np.ndarray):
        is_text = value.dtype == object
        elements = b"".join(field(8, text) for text in value.flat) if is_text else field(4, value.tobytes())
        return field(8, field(1, DTYPE_CODES[value.dtype.name]) + field(2, shape_message(value.shape)) + elements)
    if isinstance(value, Shape):
        return field(7, shape_message(value.dims))
    if isinstance(value, Function):
        return field(10, field(1, value.name))
    if isinstance(value, type):
        return field(6, DTYPE_CODES[np.dtype(value).name])
    return field({str: 2, int: 3, float: 4, bool: 5}[type(value)], value)


def node(name: str, op: str, *inputs: str, **attrs: Any) -> bytes:
    """An attribute is a number, text, a NumPy array or type, a Shape, a Function, or a list."""
    links = b"".join(field(3, source) for source in inputs)
    return field(1, name) + field(2, op) + links + b"".join(entry(5, k, attr_value(v)) for k, v in attrs.items())


def constant(name: str, value: Any, dtype: type, *after: str) -> bytes:
    return node(name, "Const", *after, dtype=dtype, value=np.array(value, dtype))


def placeholder(name: str, dtype: type, dims: Sequence[int] | None) -> bytes:
    return node(name, "Placeholder", dtype=dtype, shape=Shape(dims))


def function(name: str, arguments: Sequence[str], nodes: Sequence[bytes], results: Sequence[str]) -> bytes:
    names = [f"result{index}" for index in range(len(results))]
    signature = field(1, name) + b"".join(field(2, field(1, argument)) for argument in arguments)
    signature += b"".join(field(3, field(1, result)) for result in names)
    returns = b"".join(entry(4, result, source) for result, source in zip(names, results, strict=True))
    return field(1, signature) + b"".join(field(3, item) for item in nodes) + returns


def graph(nodes: Sequence[bytes], functions: Sequence[bytes] = ()) -> bytes:
    library = field(2, b"".join(field(1, item) for item in functions))
    return b"".join(field(1, item) for item in nodes) + library + field(4, field(1, 1000))
