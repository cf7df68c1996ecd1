"""Whether two answers for a random graph agree. Such a graph may fail, and may magnify rounding without bound."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tests.support import oracle
from tests.support.client import Arrays, ServerError
from tests.support.random_graphs.graph import RandomGraph

Answer = Arrays | ServerError


def answer(call: Callable[..., Arrays], *arguments: Any, **keys: Any) -> Answer:
    try:
        return call(*arguments, **keys)
    except ServerError as error:
        if error.status != 400:
            raise
        return error


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Relative to a range that holds 0 and 1, since a result may be what is left when such numbers cancel.

    An infinity counts as NaN: which of them a formula gives depends on the order of its terms.
    """
    return oracle.relative_error(*(np.append(np.where(np.isinf(y), np.nan, y), 1) for y in (actual, expected)))


def _shaken(g: RandomGraph, value: np.ndarray) -> np.ndarray:
    if value.dtype != np.float32:
        return value
    noise = g.random.uniform(-1e-5, 1e-5, value.shape).astype(np.float32)
    return value * np.where(value == np.round(value), np.float32(1), 1 + noise)


def _shaken_model(g: RandomGraph) -> onnx.ModelProto:
    model = g.model()
    for weight in model.graph.initializer:
        weight.CopyFrom(numpy_helper.from_array(_shaken(g, g.weights[weight.name]), weight.name))
    return model


def _is_unsteady(g: RandomGraph, feeds: Arrays, name: str, error: float) -> bool:
    """Whether changing the fifth digit of feeds and weights moves an output about as far, as at the edge of a step."""
    feeds = {key: g.values[key] for key in g.inputs} | feeds
    first = oracle.run_reference(g.model(), feeds)[name]
    shaken = ((_shaken_model(g), {key: _shaken(g, value) for key, value in feeds.items()}) for _ in range(20))
    return any(_error(oracle.run_reference(*trial)[name], first) >= error / 2 for trial in shaken)


def assert_agree(g: RandomGraph, feeds: Arrays, actual: Answer, expected: Answer, what: str) -> None:
    if isinstance(actual, ServerError) or isinstance(expected, ServerError):
        errors = [str(one) if isinstance(one, ServerError) else "an answer" for one in (actual, expected)]
        assert type(actual) is type(expected), f"{what}: {errors[0]}, not {errors[1]}\n{g}"
        return
    for name, value in expected.items():
        got = actual[name]
        kinds = [f"{y.dtype} {y.shape}" for y in (got, value)]
        assert kinds[0] == kinds[1], f"{what}: {name} is {kinds[0]}, not {kinds[1]}\n{g}"
        if value.dtype.kind == "O":
            assert np.array_equal(got, value), f"{what}: {name} differs\n{g}"
        elif (error := _error(got, value)) > oracle.TOLERANCE:
            assert _is_unsteady(g, feeds, name, error), f"{what}: {name} is off by {error:.3g}\n{g}"
