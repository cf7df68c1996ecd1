"""What the optimiser makes of a model."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import onnx

from tests.support.client import Arrays
from tests.support.daemon import tensord


def planned_ops(model: onnx.ModelProto | Path, feeds: Arrays) -> Counter[str]:
    """How many steps of each op a run has, on made-up inputs with the shapes of `feeds`."""
    shapes = [f"--shape={name}={','.join(map(str, value.shape))}" for name, value in feeds.items() if value.ndim]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        if not isinstance(model, Path):
            onnx.save(model, file.name)
            model = Path(file.name)
        result = tensord("bench", model, *shapes, "--seconds", "0.001", "--json")
    assert result.returncode == 0, result.stderr
    return Counter(step["op"] for step in json.loads(result.stdout)["steps"])
