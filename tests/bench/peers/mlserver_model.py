"""ONNX Runtime as a custom runtime in MLServer, in the server's own process, which is its fastest setting here."""

import asyncio
import sys
from pathlib import Path
from typing import Any

import mlserver
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

from tests.bench.peers.runtime import open_session


class Model(mlserver.MLModel):
    async def load(self) -> bool:
        self.session = open_session(sys.argv[1], int(sys.argv[4]))
        self.names = [output.name for output in self.session.get_outputs()]
        return True

    async def predict(self, payload: Any) -> Any:
        values = self.session.run(self.names, {entry.name: NumpyCodec.decode_input(entry) for entry in payload.inputs})
        outputs = [NumpyCodec.encode_output(name, value) for name, value in zip(self.names, values, strict=True)]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def main(model: str, port: int) -> None:
    settings = mlserver.Settings(
        host="127.0.0.1", http_port=port, grpc_port=0, metrics_endpoint=None, parallel_workers=0, debug=False
    )
    await mlserver.MLServer(settings).start([mlserver.ModelSettings(name=Path(model).stem, implementation=Model)])


if __name__ == "__main__":
    mlserver.utils.install_uvloop_event_loop()
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
