"""Where each target starts: inputs that are valid, so that mutations reach past the first check."""

import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy

from tests.support.client import encode_v2
from tests.support.paths import CORPUS, ROOT

Seeds = Iterator[bytes]
LARGEST = 32 * 1024

COUNTER = {
    "nodes": [
        {"name": "x", "op": "Input", "dtype": "float32", "shape": ["batch", 2]},
        {"name": "w", "op": "Variable", "shape": [2, 2]},
        {"name": "calls", "op": "Variable", "dtype": "int64", "initializer": 0, "trainable": False},
        {"name": "y", "op": "MatMul", "inputs": ["x", "w"]},
        {"name": "loss", "op": "ReduceSum", "inputs": ["y"], "keepdims": 0},
        {"name": "tick", "op": "AssignAdd", "inputs": ["calls", 1]},
    ],
    "outputs": ["y", "tick"],
}

CONFIG = b"""name: "simple" platform: "onnxruntime_onnx" max_batch_size: 8 # comment
version_policy: { specific { versions: [1, 3] } }
input [ { name: "x" data_type: TYPE_FP32 dims: [ -1, 2 ] reshape { shape: [2, -1] } } ]
output { name: 'y\\x41\\101\\n' data_type: TYPE_STRING dims: 1 label_filename: "labels.txt" }
sequence_batching { max_sequence_idle_microseconds: 5000000
  control_input [{ name: "S" control [{ kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1.0e0] }] }]
  state [{ input_name: "h" output_name: "g" dims: [-1] initial_state: { dims: [1] zero_data: true } }] }
parameters { key: "TF_SIGNATURE_DEF" value: { string_value: "a" "b" } }
"""


def _request(method: str, path: str, body: object = b"", headers: dict[str, str] | None = None) -> bytes:
    """Some have a length, and some are chunked."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", *(f"{k}: {v}" for k, v in (headers or {}).items())]
    if not data:
        return "\r\n".join([*lines, "", ""]).encode()
    if len(path) % 2:
        return "\r\n".join([*lines, f"Content-Length: {len(data)}", "", ""]).encode() + data
    head = "\r\n".join([*lines, "Transfer-Encoding: chunked", "", ""]).encode()
    return b"%s%x\r\n%s\r\n0\r\n\r\n" % (head, len(data), data)


def _requests() -> Seeds:
    flowers = {"measurements": np.ones((2, 4), np.float32)}
    x = {"x": [[1, 2.5]]}
    infer, scope, counter = "/v2/models/iris/infer", "/api/v1/scopes/a%2Fb", "/api/v1/models/counter"
    inside = {"X-Scope": "a%2Fb", "Idempotency-Key": "k", "X-Request-Id": "r"}
    outputs = [{"name": "probabilities", "parameters": {"classification": 2}}]
    sequence = {"sequence_id": 7, "sequence_start": True, "sequence_end": False, "timeout": 900000}
    plain, _ = encode_v2(flowers, False, id="1", outputs=outputs)
    yield _request("POST", infer, plain, {"Expect": "100-continue"})
    yield _request("POST", infer, *encode_v2(flowers))
    yield _request("POST", infer, bytes(32), {"Inference-Header-Content-Length": "0"})
    yield _request("POST", infer, gzip.compress(plain), {"Content-Encoding": "gzip", "Accept-Encoding": "gzip;q=0.5"})
    yield _request("POST", "/v2/models/counter/infer", *encode_v2({"x": np.ones((1, 2), "f")}, parameters=sequence))
    yield _request("POST", "/v1/models/iris:predict", {"instances": [[1, 2, 3, 4], {"measurements": [1, 2, 3, 4]}]})
    yield _request("POST", "/v1/models/iris/versions/1:predict", {"inputs": {"measurements": [[1, 2, 3, 4]]}})
    yield _request("POST", "/v1/models/iris:classify", {"examples": [{"a": [1, 2.0], "b": {"b64": "AA=="}}]})
    for path in ("", "/health/ready", "/models/iris/config", "/models/iris/versions/1", "/models/stats"):
        yield _request("GET", f"/v2{path}", headers={"Origin": "http://localhost"})
    for path in ("/", "/metrics", "/v1/models/iris/metadata", "/api/v1/models", counter, "/api/v1/scopes?limit=2"):
        yield _request("HEAD", path)
    yield _request("POST", "/v2/repository/index", {"ready": True})
    yield _request("POST", "/v2/repository/models/iris/load", {"parameters": {"config": '{"max_batch_size": 4}'}})
    yield _request("PUT", "/api/v1/models/sent", COUNTER) + _request("DELETE", "/api/v1/models/sent")
    yield _request("POST", f"{counter}/gradients", {"feeds": x, "of": "loss", "wrt": ["w", "x"]})
    yield _request("POST", f"{counter}/partial-runs", {"fetches": ["y"]})
    train = {"feeds": x, "loss": "loss", "variables": ["w"], "optimizer": {"kind": "adam", "learning_rate": 0.1}}
    for call in (
        _request("POST", f"{counter}/run", {"feeds": x, "fetches": ["y"], "targets": ["tick"]}, inside),
        _request("POST", f"{counter}/train", train, inside | {"If-Match": '"0"'}),
        _request("PUT", f"{scope}/variables/v", {"dtype": "int8", "shape": [2], "data": [1, 2]})
        + _request("GET", f"{scope}/variables/v")
        + _request("POST", f"{scope}/rename", {"from": "v", "to": "u"})
        + _request("GET", f"{scope}/export")
        + _request("POST", f"{scope}/erase", {"names": ["u"]}),
    ):
        yield _request("PUT", scope, {"durable": False, "ttl_seconds": 5}) + call + _request("DELETE", scope)


def http() -> Seeds:
    for index, request in enumerate(_requests()):
        yield bytes([0x86 if index % 4 == 0 else 0]) + request


def tensor() -> Seeds:
    rng = np.random.default_rng(0)
    floats = rng.normal(size=80) * 10.0 ** rng.integers(-6, 6, 80)
    for dtype in range(15):
        for value in (floats.tolist(), floats.round(3).tolist(), rng.integers(0, 127, (2, 60)).tolist()):
            yield bytes([dtype]) + json.dumps(value, separators=(", " if dtype % 2 else ",", ":")).encode()
        yield bytes([dtype]) + b'{"shape":[2,1],"data":["\\u00e9\\ud83d\\ude00",{"b64":"/w=="}],"dtype":"string"}'
        yield bytes([dtype]) + b"[[NaN, -Infinity], [1e0, true]]"


def npy() -> Seeds:
    for dtype in ("<f4", ">f8", "<f2", "i1", ">u2", "<i8", "?", "S3", "<U2", ">U1"):
        for array in (np.ones((), dtype), np.ones((2, 3, 2), dtype, order="F"), np.ones((0, 2), dtype)):
            for version in ((1, 0), (3, 0)):
                file = io.BytesIO()
                np.lib.format.write_array(file, array, version)
                yield file.getvalue()


def _files(folder: Path, pattern: str) -> list[Path]:
    return [path for path in sorted(folder.rglob(pattern)) if path.stat().st_size <= LARGEST]


def pbtxt() -> Seeds:
    yield CONFIG
    yield b'{"name": "simple", "input": [{"name": "x", "dims": ["1", 2]}], "parameters": {"a": {"string_value": "b"}}}'
    yield from (path.read_bytes() for path in _files(CORPUS, "config.pbtxt"))


def onnx_models() -> Seeds:
    """ONNX's conformance models, less those that only spell out another."""
    paths = _files(Path(onnx.__file__).parent / "backend/test/data", "model.onnx") + _files(CORPUS, "*.onnx")
    yield from (path.read_bytes() for path in paths if "expanded" not in path.parent.name)


def json_graphs() -> Seeds:
    yield json.dumps(COUNTER).encode()
    yield from (path.read_bytes() for path in _files(ROOT / "examples", "*.json"))
    for page in (ROOT / "docs").glob("*.md"):
        for match in re.finditer(r'\{\s*"nodes"', text := page.read_text()):
            try:
                yield json.dumps(json.JSONDecoder().raw_decode(text, match.start())[0]).encode()
            except json.JSONDecodeError:
                continue


def graphdef() -> Seeds:
    yield from (path.read_bytes() for path in _files(CORPUS, "*.pb") if path.name != "saved_model.pb")


def _folder(files: dict[int, Path]) -> bytes:
    """As fuzz_model_folder reads it."""
    return b"".join(b"<file %d>%s" % (number, path.read_bytes()) for number, path in files.items() if path.exists())


def saved_model() -> Seeds:
    for path in _files(CORPUS, "saved_model.pb"):
        variables = path.parent / "variables"
        yield _folder({0: path, 1: variables / "variables.index", 2: variables / "variables.data-00000-of-00001"})


def tfjs() -> Seeds:
    for path in _files(CORPUS, "model.json"):
        for weights in _files(path.parent, "*.bin"):
            yield _folder({3: path, 4: weights}).replace(weights.name.encode(), b"weights.bin")


def checkpoint() -> Seeds:
    """As fuzz_checkpoint reads them. The first has a header and one float, whose checksum is wrong."""
    yield b"\4\0\0\0\0\0" + b"\0\0\2\x08\1" + b"\0\1\6v\x08\1\x12\0\x28\4" + bytes(5)
    for path in _files(CORPUS, "variables.index"):
        index = path.read_bytes()
        entries_end = index[-48] if index[-48] < 0x80 else index[-48] - 0x80 + (index[-47] << 7)
        for data in (shard.read_bytes() for shard in _files(path.parent, "variables.data-00000-*")):
            yield len(data).to_bytes(2, "little") + data + index[: entries_end - 4]


def safetensors_files() -> Seeds:
    for dtype in ("f4", "f2", "f8", "i1", "u2", "i8", "?"):
        tensors = {"a/é": np.ones((2, 3), dtype), "scalar": np.ones((), "f4"), "empty": np.ones((0, 2), dtype)}
        yield safetensors.numpy.save(tensors, {"format": "np"})


TARGETS: dict[str, Callable[[], Seeds]] = {
    "http": http,
    "tensor": tensor,
    "npy": npy,
    "pbtxt": pbtxt,
    "onnx": onnx_models,
    "json": json_graphs,
    "graphdef": graphdef,
    "saved_model": saved_model,
    "tfjs": tfjs,
    "checkpoint": checkpoint,
    "safetensors": safetensors_files,
}
