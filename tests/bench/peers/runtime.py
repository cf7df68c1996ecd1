"""ONNX Runtime for the peers. It imports nothing else, which would count against their start-up time and memory."""

from typing import Any

import onnxruntime


def open_session(model: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
