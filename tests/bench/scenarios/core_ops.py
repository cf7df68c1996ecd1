"""Single ops in the shapes that models give them, beside ONNX Runtime on one thread."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from tests.bench.engine import feed_arguments, median_microseconds, tensord_microseconds
from tests.bench.scenario import Row, Settings, scenario
from tests.support import oracle

RANDOM = np.random.default_rng(0)
FAR = 2**62


def floats(*shape: int) -> np.ndarray:
    return RANDOM.uniform(0.5, 2, shape).astype(np.float32)


def below(limit: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
    return RANDOM.integers(0, limit, shape).astype(dtype)


def cases() -> Iterator[tuple[str, str, list[Any], dict[str, Any]]]:
    """A label, the op, its inputs and its attributes. Arrays are fed, and the rest are weights."""
    image, tokens, scores, photo = (
        floats(1, 64, 56, 56),
        floats(1, 128, 768),
        floats(1, 12, 128, 128),
        floats(1, 3, 320, 320),
    )
    pixels, mask, ids = (
        below(256, 1, 320, 320, 3, dtype=np.uint8),
        below(2, 1, 1, 128, 128, dtype=bool),
        below(99, 256, 256),
    )
    yield "per channel", "Add", [image, floats(64, 1, 1)], {}
    yield "per channel, 7x7", "Mul", [floats(1, 960, 7, 7), floats(1, 960, 1, 1)], {}
    yield "per colour", "Sub", [floats(1, 320, 320, 3), floats(3)], {}
    yield "per row of 4", "Mul", [floats(30000, 4), floats(30000, 1)], {}
    yield "outer", "Sub", [floats(400, 1, 2), floats(1, 400, 2)], {}
    yield "int64", "Add", [ids, ids[0]], {}
    yield "int64", "Equal", [ids, 7], {}
    yield "int64", "Div", [ids, 7], {}
    yield "masks", "And", [mask, mask[..., :1, :]], {}
    yield "mask", "Not", [mask], {}
    yield "by 1.5", "Pow", [tokens, np.float32(1.5)], {}
    yield "scores", "Where", [mask, scores, np.float32(-1e9)], {}
    yield "int64", "Where", [ids > 49, ids, 0], {}
    yield "int64 to float", "Cast", [ids], {"to": 1}
    yield "float to int32", "Cast", [tokens], {"to": 6}
    yield "float to uint8", "Cast", [photo], {"to": 2}
    yield "int64 to bool", "Cast", [ids], {"to": 9}
    yield "bool to int64", "Cast", [ids > 49], {"to": 7}
    yield "heads", "Transpose", [floats(1, 128, 12, 64)], {"perm": [0, 2, 1, 3]}
    yield "to channels last", "Transpose", [image], {"perm": [0, 2, 3, 1]}
    yield "colours last", "Transpose", [photo], {"perm": [0, 2, 3, 1]}
    yield "colours first", "Transpose", [floats(1, 320, 320, 3)], {"perm": [0, 3, 1, 2]}
    yield "colours first, uint8", "Transpose", [pixels], {"perm": [0, 3, 1, 2]}
    yield "pixel shuffle", "Transpose", [floats(1, 16, 2, 2, 56, 56)], {"perm": [0, 1, 4, 2, 5, 3]}
    yield "channels", "Concat", [image, image], {"axis": 1}
    yield "boxes", "Concat", [floats(30000, 2), floats(30000, 2)], {"axis": 1}
    yield "half a head", "Slice", [floats(1, 12, 128, 64), [32], [FAR], [3]], {}
    yield "every other", "Slice", [photo, [1, 0], [FAR, FAR], [2, 3], [2, 2]], {}
    yield "reversed", "Slice", [tokens, [-1], [-FAR], [2], [-1]], {}
    yield "embedding", "Gather", [floats(8000, 384), below(8000, 1, 128)], {}
    yield "columns", "Gather", [floats(256, 512), below(512, 256)], {"axis": 1}
    yield "relative positions", "GatherElements", [floats(12, 128, 512), below(512, 12, 128, 128)], {"axis": 2}
    yield "points", "GatherND", [floats(200, 200), below(200, 30000, 2)], {}
    yield "rows", "ScatterND", [floats(512, 256), below(512, 64, 1), floats(64, 256)], {}
    yield "mask", "Expand", [floats(1, 1, 1, 128), [1, 12, 128, 128]], {}
    yield "pairs", "Expand", [floats(50000, 1), [50000, 2]], {}
    yield "zeros", "Pad", [image, [0, 0, 1, 1, 0, 0, 1, 1]], {}
    yield "reflected", "Pad", [image, [0, 0, 3, 3, 0, 0, 3, 3]], {"mode": "reflect"}
    yield "rows", "ReduceMean", [tokens, [2]], {}
    yield "tokens", "ReduceSum", [tokens, [1]], {}
    yield "7x7", "ReduceMean", [floats(1, 2048, 7, 7), [2, 3]], {}
    yield "rows of 4", "ReduceSum", [floats(30000, 4), [1]], {}
    yield "columns of 4", "ReduceMax", [floats(30000, 4), [0]], {}
    yield "int64", "ReduceSum", [ids, [1]], {}
    yield "vocabulary", "ArgMax", [floats(4, 50257)], {"axis": 1}
    yield "80 classes", "ArgMax", [floats(2000, 80)], {"axis": 1}
    yield "planes", "ArgMax", [floats(1, 21, 100, 100)], {"axis": 1}
    yield "rows", "CumSum", [tokens, 2], {}
    yield "columns, int64", "CumSum", [ids, 0], {}
    yield "50 of a vocabulary", "TopK", [floats(1, 50257), [50]], {}
    yield "a whole sort", "TopK", [floats(1, 8400), [8400]], {}
    yield "int64", "Unique", [ids], {}
    yield "causal", "Trilu", [scores], {"upper": 0}


@scenario("ops/core")
def measure(settings: Settings) -> Iterator[Row]:
    seconds = settings.seconds / 50
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "op.onnx"
        for label, op, inputs, attributes in cases():
            named = {f"x{index}": value for index, value in enumerate(inputs)}
            feeds = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
            weights = {name: value for name, value in named.items() if name not in feeds}
            node = make_node(op, list(named), ["y", "indices"] if op == "TopK" else ["y"], **attributes)
            onnx.save(oracle.make_model([node], feeds, ["y"], weights), path)
            arguments, session = [str(path), *feed_arguments(feeds, Path(folder))], oracle.open_session(path)
            ours = min(tensord_microseconds(arguments, seconds) for _ in range(settings.rounds))
            run = functools.partial(session.run, None, feeds)
            theirs = min(median_microseconds(run, seconds) for _ in range(settings.rounds))
            cells: dict[str, str | float] = {"tensord, µs": ours, "ONNX Runtime, µs": theirs}
            yield Row("Single ops, 1 thread", f"{op}, {label}", cells, theirs / ours)
