"""ONNX Runtime behind Triton's own HTTP front end, through PyTriton, with dynamic batching where the model allows."""

import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np
from pytriton.decorators import batch, sample
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

from tests.bench.peers.runtime import open_session

DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def main(model: str, port: int, threads: int) -> None:
    session = open_session(model, threads)
    inputs, outputs = session.get_inputs(), session.get_outputs()
    names = [output.name for output in outputs]
    batching = all(value.shape and not isinstance(value.shape[0], int) for value in inputs)

    def describe(value: Any) -> Any:
        shape = [size if isinstance(size, int) else -1 for size in value.shape]
        return Tensor(name=value.name, dtype=DTYPES[value.type], shape=tuple(shape[batching:]))

    def infer(**feeds: Any) -> dict[str, Any]:
        return dict(zip(names, session.run(names, feeds), strict=True))

    # Triton's Python backend must load this interpreter's libpython, and not the system's.
    os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    config = TritonConfig(http_address="127.0.0.1", http_port=port, allow_grpc=False, allow_metrics=False)
    with Triton(config=config) as triton:
        triton.bind(
            model_name=Path(model).stem,
            infer_func=(batch if batching else sample)(infer),
            inputs=[*map(describe, inputs)],
            outputs=[*map(describe, outputs)],
            config=ModelConfig(batching=batching, max_batch_size=1024),
            strict=False,
        )
        triton.serve()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[4]))
