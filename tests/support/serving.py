"""Small models, repositories and raw connections, for the tests of the daemon itself."""

import http.client
import json
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper

from tests.support import oracle
from tests.support.client import Reply
from tests.support.graphs import graph, node

FOR_EVER = 1 << 60

# Counts to `trips`, and so takes as long as the caller likes. `x` comes back as it is.
SPIN = graph(
    node("trips", "Input", dtype="int64", shape=[]),
    node("x", "Input", dtype="float32", shape=["n"]),
    node("y", "Identity", "x"),
    node(
        "count",
        "While",
        0,
        cond=graph(node("more", "Less", "i", "trips"), inputs=["i"]),
        body=graph(node("j", "Add", "i", 1), inputs=["i"]),
    ),
    outputs=["count", "y"],
)


def adder(amount: float) -> onnx.ModelProto:
    """y = x + amount, for rows of two."""
    nodes = [helper.make_node("Add", ["x", "amount"], ["y"])]
    return oracle.make_model(nodes, {"x": (np.float32, ["n", 2])}, ["y"], {"amount": np.float32(amount)})


def write_model(folder: Path, versions: Mapping[int | str, onnx.ModelProto | bytes], config: str | None = None) -> Path:
    """A model's folder in a Triton repository. Files appear whole."""
    folder.mkdir(parents=True, exist_ok=True)
    if config is not None:
        (folder / "config.pbtxt").write_text(config)
    for number, model in versions.items():
        (folder / str(number)).mkdir(exist_ok=True)
        unfinished = folder / str(number) / ".model"
        unfinished.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        unfinished.rename(unfinished.with_name("model.onnx"))
    return folder


def request_bytes(method: str, path: str, body: Any = b"", *headers: str) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(data)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + data


def spin_request(trips: int, size: int = 0, **fields: Any) -> bytes:
    return request_bytes("POST", "/api/v1/models/spin/run", {"feeds": {"trips": trips, "x": [0] * size}, **fields})


class Wire:
    """A connection to loopback that sends bytes as they are given."""

    def __init__(self, port: int, sent: bytes = b"") -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.file = self.socket.makefile("rb")
        self.send(sent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.file.close()
        self.socket.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def reply(self, has_body: bool = True) -> Reply:
        status = int(self.file.readline().split()[1])
        headers = http.client.parse_headers(self.file)
        return Reply(status, headers, self.file.read(int(headers.get("Content-Length", 0)) if has_body else 0))

    def has_ended(self) -> bool:
        """Waits for the daemon to close the connection, or to send more."""
        return self.file.read(1) == b""
