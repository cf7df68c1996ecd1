"""The baseline peer: ONNX Runtime behind bare ASGI, on uvloop, httptools and orjson, with no framework or checks."""

import os
import socket
import sys
from typing import Any

import numpy as np
import orjson
import uvicorn

from tests.bench.peers.runtime import open_session

DTYPES: dict[str, np.dtype] = {
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "INT64": np.dtype(np.int64),
    "INT32": np.dtype(np.int32),
    "UINT8": np.dtype(np.uint8),
    "BOOL": np.dtype(bool),
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
HEADER_LENGTH = b"inference-header-content-length"


class Application:
    def __init__(self, model: str, threads: int) -> None:
        self.session = open_session(model, threads)
        self.names = [output.name for output in self.session.get_outputs()]

    def infer_json(self, body: bytes) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        feeds = {
            entry["name"]: np.array(entry["data"], DTYPES[entry["datatype"]]).reshape(entry["shape"])
            for entry in orjson.loads(body)["inputs"]
        }
        outputs = [
            {"name": name, "datatype": DATATYPES[value.dtype], "shape": value.shape, "data": value.ravel()}
            for name, value in zip(self.names, self.session.run(self.names, feeds), strict=True)
        ]
        return orjson.dumps({"outputs": outputs}, option=orjson.OPT_SERIALIZE_NUMPY), []

    def infer_binary(self, body: bytes, offset: int) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        feeds = {}
        for entry in orjson.loads(body[:offset])["inputs"]:
            end = offset + entry["parameters"]["binary_data_size"]
            array = np.frombuffer(memoryview(body)[offset:end], DTYPES[entry["datatype"]])
            feeds[entry["name"]], offset = array.reshape(entry["shape"]), end
        values = self.session.run(self.names, feeds)
        outputs = [
            {
                "name": name,
                "datatype": DATATYPES[value.dtype],
                "shape": value.shape,
                "parameters": {"binary_data_size": value.nbytes},
            }
            for name, value in zip(self.names, values, strict=True)
        ]
        head = orjson.dumps({"outputs": outputs})
        return b"".join([head, *(value.data for value in values)]), [(HEADER_LENGTH, b"%d" % len(head))]

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        message = await receive()
        chunks = [message.get("body", b"")]
        while message.get("more_body"):
            message = await receive()
            chunks.append(message.get("body", b""))
        if message["type"] == "http.disconnect":
            return
        reply, headers = b"{}", list[tuple[bytes, bytes]]()
        if scope["method"] == "POST":
            length = dict(scope["headers"]).get(HEADER_LENGTH)
            body = b"".join(chunks)
            reply, headers = self.infer_binary(body, int(length)) if length else self.infer_json(body)
        headers.append((b"content-length", b"%d" % len(reply)))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


def main(model: str, port: int, workers: int, threads: int) -> None:
    for _ in range(workers - 1):
        if os.fork() == 0:
            break
    # A listener each: on a shared one, the first worker to wake takes every connection.
    listener = socket.create_server(("127.0.0.1", port), reuse_port=True)
    config = uvicorn.Config(
        Application(model, threads),
        loop="uvloop",
        http="httptools",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
