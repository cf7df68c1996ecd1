"""ONNX Runtime as a custom model in KServe's Python server."""

import sys
from pathlib import Path
from typing import Any

import kserve
from kserve.utils.numpy_codec import from_np_dtype

from tests.bench.peers.runtime import open_session


class Model(kserve.Model):
    def __init__(self, path: str, threads: int) -> None:
        super().__init__(Path(path).stem)
        self.session = open_session(path, threads)
        self.names = [output.name for output in self.session.get_outputs()]
        self.ready = True

    async def predict(self, payload: Any, headers: Any = None, response_headers: Any = None) -> Any:
        values = self.session.run(self.names, {entry.name: entry.as_numpy() for entry in payload.inputs})
        outputs = [
            kserve.InferOutput(name, list(value.shape), from_np_dtype(value.dtype), data=value)
            for name, value in zip(self.names, values, strict=True)
        ]
        return kserve.InferResponse(
            payload.id or "0", self.name, outputs, use_binary_outputs=payload.use_binary_outputs
        )


if __name__ == "__main__":
    model, port, _, threads = sys.argv[1:5]
    del sys.argv[1:]
    kserve.ModelServer(http_port=int(port), enable_grpc=False, enable_latency_logging=False).start(
        [Model(model, int(threads))]
    )
