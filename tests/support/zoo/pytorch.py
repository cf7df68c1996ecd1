"""Saving a PyTorch module with either of its ONNX exporters."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tests.support.client import Arrays

Axes = dict[str, dict[int, str]]
Forward = Callable[..., Any]


def export_module(
    module: Any,
    forward: Forward,
    sample: Arrays,
    axes: Axes,
    target: Path,
    dynamo: bool = False,
    outputs: Sequence[str] | None = None,
) -> None:
    """Saves forward(module, *inputs), with the named axes left open."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *inputs: Any) -> Any:
            return forward(self.model, *inputs)

    options: dict[str, Any] = {"dynamic_axes": axes, "opset_version": 17}
    if dynamo:
        shapes = tuple(dict.fromkeys(axes[name], torch.export.Dim.AUTO) for name in sample)
        options = {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    inputs = tuple(torch.from_numpy(value) for value in sample.values())
    torch.onnx.export(
        Wrapper().eval(), inputs, target, dynamo=dynamo, input_names=list(sample), output_names=outputs, **options
    )
