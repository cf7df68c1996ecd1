"""A small client of tensord that keeps its connection open. Use one per thread."""

import http.client
import json
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from typing import Any
from urllib.parse import quote

import ml_dtypes
import numpy as np

Arrays = dict[str, np.ndarray]
Headers = Mapping[str, str] | None

HEADER_LENGTH = "Inference-Header-Content-Length"
DTYPE_OF_V2: dict[str, np.dtype] = {
    "BOOL": np.dtype(bool),
    "BYTES": np.dtype(object),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
}
V2_OF_DTYPE = {dtype: name for name, dtype in DTYPE_OF_V2.items()}


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def ok(self) -> "Reply":
        """This reply if it is a success; otherwise raises ServerError."""
        if self.status >= 300:
            raise ServerError(self)
        return self


class ServerError(Exception):
    """An error reply. Its text is "<status> <message>", for `pytest.raises(ServerError, match=...)`."""

    def __init__(self, reply: Reply) -> None:
        self.status = reply.status
        self.message: str = reply.json()["error"]
        self.code: str | None = reply.json().get("code")
        super().__init__(f"{self.status} {self.message}")


def _is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "OSU"


def v2_datatype(array: np.ndarray) -> str:
    return "BYTES" if _is_text(array) else V2_OF_DTYPE[array.dtype]


def _to_bytes(array: np.ndarray) -> bytes:
    if not _is_text(array):
        return array.tobytes()
    items = (item.encode() if isinstance(item, str) else bytes(item) for item in array.flat)
    return b"".join(struct.pack("<I", len(item)) + item for item in items)


def _from_bytes(data: bytes, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "O":
        return np.frombuffer(data, dtype)
    items, offset = [], 0
    while offset < len(data):
        end = offset + 4 + struct.unpack_from("<I", data, offset)[0]
        items.append(data[offset + 4 : end].decode(errors="surrogateescape"))
        offset = end
    return np.array(items, dtype=object)


def encode_v2(feeds: Mapping[str, Any], binary: bool = True, **fields: Any) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a v2 infer request. `fields` go at its top level."""
    inputs, blobs = [], []
    for name, value in feeds.items():
        array = np.asarray(value)
        entry: dict[str, Any] = {"name": name, "shape": array.shape, "datatype": v2_datatype(array)}
        if binary:
            blobs.append(_to_bytes(array))
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            entry["data"] = array.ravel().tolist()
        inputs.append(entry)
    if not binary:
        return json.dumps({"inputs": inputs, **fields}).encode(), {"Content-Type": "application/json"}
    fields["parameters"] = {"binary_data_output": True, **fields.get("parameters", {})}
    head = json.dumps({"inputs": inputs, **fields}).encode()
    return b"".join([head, *blobs]), {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(head))}


def decode_v2(reply: Reply) -> Arrays:
    """The outputs of a v2 infer reply, binary or JSON. Strings come as str."""
    offset = int(reply.headers.get(HEADER_LENGTH, len(reply.body)))
    outputs = {}
    for output in json.loads(reply.body[:offset])["outputs"]:
        dtype = DTYPE_OF_V2[output["datatype"]]
        if "data" in output:
            array = np.array(output["data"], dtype)
        else:
            end = offset + output["parameters"]["binary_data_size"]
            array, offset = _from_bytes(reply.body[offset:end], dtype), end
        outputs[output["name"]] = array.reshape(output["shape"])
    return outputs


def to_native(value: Any) -> Any:
    """A NumPy value as an /api/v1 tensor. Anything else is sent as it is, to be typed by the graph."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    dtype = "string" if _is_text(array) else array.dtype.name
    return {"dtype": dtype, "shape": array.shape, "data": array.ravel().tolist()}


def from_native(tensor: Mapping[str, Any]) -> np.ndarray:
    return np.array(tensor["data"], object if tensor["dtype"] == "string" else tensor["dtype"]).reshape(tensor["shape"])


def scope_header(scope: str | None) -> dict[str, str]:
    return {} if scope is None else {"X-Scope": quote(scope, safe="")}


class Client:
    def __init__(self, port: int, headers: Headers = None, timeout: float = 300) -> None:
        """`headers` go with every request."""
        self.port = port
        self.headers = dict(headers or {})
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)

    def close(self) -> None:
        """The next request connects again."""
        self._connection.close()

    def request(self, method: str, path: str, body: Any = None, headers: Headers = None) -> Reply:
        """Gives the reply whatever its status. A body that is not bytes or str is sent as JSON."""
        self.send(method, path, body, headers)
        return self.receive()

    def send(self, method: str, path: str, body: Any = None, headers: Headers = None) -> None:
        if body is not None and not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        with self._closing_on_failure():
            self._connection.request(method, path, body, {**self.headers, **(headers or {})})

    def receive(self) -> Reply:
        with self._closing_on_failure():
            response = self._connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, http.client.HTTPException):
            self.close()
            raise

    def call(self, method: str, path: str, body: Any = None, headers: Headers = None) -> Any:
        """Gives the reply's JSON, or None if it is empty. Like all the calls below, it raises ServerError."""
        reply = self.request(method, path, body, headers).ok()
        return reply.json() if reply.body else None

    def upload(self, model: str, content: Any) -> Any:
        """`content` is a JSON graph (a dict or text), a protobuf message, or a file's bytes."""
        if hasattr(content, "SerializeToString"):
            content = content.SerializeToString()
        return self.call("PUT", f"/api/v1/models/{quote(model, safe='')}", content)

    def infer(
        self,
        model: str,
        feeds: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        *,
        binary: bool = True,
        scope: str | None = None,
        **parameters: Any,
    ) -> Arrays:
        """Infers over the v2 protocol. `parameters` are the request's, such as `sequence_id`."""
        fields: dict[str, Any] = {"parameters": parameters} if parameters else {}
        if outputs is not None:
            fields["outputs"] = [{"name": name, "parameters": {"binary_data": binary}} for name in outputs]
        body, headers = encode_v2(feeds, binary, **fields)
        path = f"/v2/models/{quote(model, safe='')}/infer"
        return decode_v2(self.request("POST", path, body, headers | scope_header(scope)).ok())

    def run(
        self,
        model: str,
        feeds: Mapping[str, Any] | None = None,
        fetches: Iterable[str] | None = None,
        *,
        scope: str | None = None,
        **fields: Any,
    ) -> Arrays:
        """Runs over /api/v1 in JSON. `fields` go in the body, such as `targets`."""
        body = {"feeds": {name: to_native(value) for name, value in (feeds or {}).items()}, **fields}
        if fetches is not None:
            body["fetches"] = list(fetches)
        reply = self.call("POST", f"/api/v1/models/{quote(model, safe='')}/run", body, scope_header(scope))
        return {name: from_native(tensor) for name, tensor in reply["outputs"].items()}
