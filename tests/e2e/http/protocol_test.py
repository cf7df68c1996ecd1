"""Tensors over the v2 protocol: exact, in every dtype, as people send them, and refused clearly when wrong."""

import gzip
import json
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import triton_to_np_dtype

from tests.support.client import DTYPE_OF_V2, HEADER_LENGTH, ServerError, decode_v2
from tests.support.graphs import graph, node


@pytest.fixture(scope="module")
def echo(server):
    """Has a model for each datatype, named after it, that returns its input `x` as `y`."""
    for name, dtype in DTYPE_OF_V2.items():
        given = node("x", "Input", dtype="string" if name == "BYTES" else dtype.name, shape=["a", "b"])
        server.upload(name, graph(given, node("y", "Identity", "x")))
    return server


def send(server, datatype, data, count=None, **headers):
    """`data` is JSON text."""
    count = len(json.loads(data)) if count is None else count
    body = f'{{"inputs": [{{"name": "x", "shape": [1, {count}], "datatype": "{datatype}", "data": {data}}}]}}'
    return server.request("POST", f"/v2/models/{datatype}/infer", body, headers)


def sample(datatype):
    dtype, rng = DTYPE_OF_V2[datatype], np.random.default_rng(0)
    if datatype == "BYTES":
        return np.array([["", 'a "b" \\ \n\0', "é€😀"], [",]", "NaN", "x" * 300]], object)
    if datatype == "BOOL":
        return rng.random((3, 300)) < 0.5
    values = np.frombuffer(rng.bytes(900 * dtype.itemsize), dtype).copy()
    if dtype.kind in "iu":
        values[:450] >>= rng.integers(0, 8 * dtype.itemsize, 450).astype(dtype)
        values[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        values[:450] = rng.standard_normal(450)
        values[:5] = np.inf, -np.inf, -0.0, 0.1, 1
        with np.errstate(invalid="ignore"):
            values[np.isnan(values)] = np.nan
    return values.reshape(3, 300)


@pytest.mark.kernels
@pytest.mark.parametrize("datatype", DTYPE_OF_V2)
def test_every_dtype_comes_back_bit_for_bit(echo, datatype):
    x = sample(datatype)
    for y in (
        echo.infer(datatype, {"x": x}),
        echo.infer(datatype, {"x": x}, binary=False),
        echo.run(datatype, {"x": x}),
    ):
        assert (y["y"].dtype, y["y"].shape) == (x.dtype, x.shape)
        assert y["y"].tolist() == x.tolist() if datatype == "BYTES" else y["y"].tobytes() == x.tobytes()
    assert echo.infer(datatype, {"x": x[:, :0]}, binary=False)["y"].shape == (len(x), 0)


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_sends_and_reads_every_dtype(echo, binary):
    with triton.InferenceServerClient(f"127.0.0.1:{echo.port}") as client:
        for datatype in set(DTYPE_OF_V2) - (set() if binary else {"BF16"}):
            x = sample(datatype).astype(triton_to_np_dtype(datatype))
            given = triton.InferInput("x", list(x.shape), datatype).set_data_from_numpy(x, binary)
            result = client.infer(datatype, [given], outputs=[triton.InferRequestedOutput("y", binary)], request_id="é")
            y = result.as_numpy("y")
            if datatype == "BYTES":
                assert y.tolist() == [[text.encode() if binary else text for text in row] for row in x]
            else:
                assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
            assert result.get_response()["id"] == "é"


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("datatype", "sent", "expected"),
    [
        ("FP32", "[2345678.5, 0.3, 3e-8, 2e10, 4, -0]", "[2345678.5,0.3,3e-8,2e10,4.0,-0.0]"),
        ("FP32", "[16777217, 1.00000005960464477539062500001, 1e-46]", "[16777216.0,1.0000001,0.0]"),
        ("FP32", "[NaN,Infinity , -Infinity,\r\n\t1E+2 ]", "[NaN,Infinity,-Infinity,100.0]"),
        ("FP64", "[0.30000000000000004, 9007199254740991, 5e-324]", "[0.30000000000000004,9007199254740991.0,5e-324]"),
        ("FP16", "[0.5, 65504, 0.1]", "[0.5,65504.0,0.0999755859375]"),
        ("INT64", "[9007199254740993, 1.0, 1e3, -0, 12.50e1]", "[9007199254740993,1,1000,0,125]"),
        ("UINT64", "[18446744073709551615, 7]", "[18446744073709551615,7]"),
        ("BOOL", "[true, 0, 1]", "[true,false,true]"),
        ("BYTES", r'["\u00e9\ud83d\ude00", {"b64": "aGk="}]', '["é😀","hi"]'),
    ],
)
def test_numbers_are_read_in_any_spelling_and_written_in_the_shortest(echo, datatype, sent, expected):
    assert f'"data":{expected}}}' in send(echo, datatype, sent).ok().body.decode()


def test_results_that_are_not_finite_keep_their_places(echo):
    echo.upload("log", graph(node("x", "Input", dtype="float32", shape=[3]), node("y", "Log", "x")))
    reply = echo.request("POST", "/v2/models/log/infer", {"inputs": [{"name": "x", "data": [0, -1, 1]}]})
    assert b'"data":[-Infinity,NaN,0.0]' in reply.body


INPUT = {"name": "x", "shape": [2, 2], "datatype": "FP32", "data": [1, 2, 3, 4]}
CLEAN = json.dumps({"inputs": [INPUT]})


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ("\ufeff" + CLEAN + "\r\n", {"Content-Type": "application/x-www-form-urlencoded"}),
        (json.dumps({"inputs": [INPUT]}, indent="\t", sort_keys=True).replace("\n", "\r\n"), {}),
        ({"id": "", "outputs": None, "parameters": {"mine": [{}]}, "inputs": [INPUT | {"parameters": {}}]}, {}),
        ({"inputs": [INPUT | {"data": [[1, 2], [3.0, 4]], "shape": [2.0, 2], "datatype": "fp32"}]}, {}),
        ({"inputs": [{"data": [[1, 2], [3, 4]], "name": "x"}], "outputs": []}, {}),
        (CLEAN, {HEADER_LENGTH: str(len(CLEAN))}),
        (np.float32([1, 2, 3, 4]).tobytes(), {HEADER_LENGTH: "0"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"Content-Encoding": "gzip"}),
        (zlib.compress(CLEAN.encode()), {"Content-Encoding": "deflate"}),
    ],
    ids=range(9),
)
def test_a_request_as_people_send_it_gives_the_same_result(server, body, headers):
    reply = server.request("POST", "/v2/models/add/infer", body, headers).ok()
    assert decode_v2(reply)["y"].tolist() == [[2, 3], [4, 5]]


def test_any_json_serves_where_a_value_is_free(server, corpus):
    texts = [path.read_bytes() for path in sorted((corpus / "jsontestsuite").glob("y_*.json"))]
    assert texts
    for text in texts:
        for path, before in (("models/add/infer", CLEAN[:-1] + ","), ("repository/index", "{")):
            body = before.encode() + b'"parameters": {"free": ' + text + b"}}"
            assert server.request("POST", f"/v2/{path}", body).status == 200, text


def changed(**fields):
    return {"inputs": [INPUT | fields]}


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        (changed(shape="2"), r"input 'x'.*\"shape\""),
        (changed(shape=[-2]), r"input 'x'.*\"shape\" has the size -2"),
        (changed(shape=[1, 4]), r"input 'x'.*expected the shape \[.*2\], but got \[1, ?4\]"),
        (changed(shape=[1 << 40, 2]), r"input 'x'.*elements, but the data has 4"),
        (changed(data=[1, 2, 3]), r"input 'x'.*needs 4 elements, but the data has 3"),
        (changed(data=[[1, 2], [3]]), r"input 'x'.*ragged"),
        (changed(data=[1, 2, [3], 4]), r"input 'x'.*expected a number, but found `\[3"),
        (changed(data=[1, "2", 3, 4]), r"input 'x'.*expected a number, but found `\"2\""),
        (changed(data=[1, None, 3, 4]), r"input 'x'.*a number or NaN"),
        (changed(data=[1, 2, 3, 1e39]), r"input 'x'.*1e\+39 is outside the range of float32"),
        (changed(datatype="INT32"), r"input 'x'.*expected the datatype FP32, but got INT32"),
        (changed(name="z"), r"no input 'z'; it has 'x'"),
        (changed(parameters={"binary_data_size": 16}), r"input 'x'.*binary_data_size is 16, but 0 bytes"),
        ({"inputs": [INPUT, INPUT]}, r"'x' is given twice"),
        ({"inputs": []}, r"lacks 'x'"),
        ({"inputs": [INPUT], "outputs": [{"name": "z"}]}, r"no output 'z'; it has 'y'"),
        ({"inputs": [INPUT], "parameters": {"timeout": "soon"}}, r"'timeout'"),
        (CLEAN.replace('"data"', '"shape": [1, 2], "data"'), r"\"shape\" is given twice"),
        (CLEAN.replace("2, 3", "2 3"), r"expected ',' or '\]'.*line 1, column \d+"),
        (CLEAN.replace("2, 3", "2,, 3"), r"expected a number"),
        (CLEAN.replace("4]", "04]"), r"expected a number"),
        (CLEAN.replace("4]", "4,]"), r"expected a number"),
        (CLEAN[:-5], r"the JSON ends"),
        (CLEAN + "}", r"expected the end"),
        (CLEAN.replace('"', "'"), r"double quotes"),
        (CLEAN.encode("utf-16"), r"UTF-16"),
        ('{"free": ' + "[" * 100_000, r"nests deeper than 256"),
        ("", r"expected an object"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_a_wrong_request_is_explained_and_the_next_one_works(server, body, pattern):
    with pytest.raises(ServerError, match=f"^400 .*{pattern}"):
        server.call("POST", "/v2/models/add/infer", body)
    assert server.call("POST", "/v2/models/add/infer", CLEAN)["outputs"][0]["data"] == [2, 3, 4, 5]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("datatype", "number"),
    [("INT8", 128), ("UINT8", -1), ("INT32", 1 << 31), ("UINT32", -1), ("INT64", 1 << 63), ("UINT64", 1 << 64),
     ("UINT64", -1), ("INT16", 1.5), ("FP16", 70000), ("BOOL", 2)],
)  # fmt: skip
def test_a_number_that_does_not_fit_is_refused_and_never_wrapped(echo, datatype, number):
    with pytest.raises(ServerError, match=f"^400 input 'x'.*{number}"):
        send(echo, datatype, json.dumps([1] * 300 + [number, 1])).ok()


@pytest.mark.parametrize(
    ("datatype", "size", "data", "pattern"),
    [
        ("FP32", 4, bytes(4), "8 bytes"),
        ("FP32", 8, bytes(9), "1 bytes of binary data belong to no tensor"),
        ("BYTES", 9, b"\xff\xff\xff\x7f" + bytes(5), "input 'x'"),
    ],
)
def test_binary_data_of_the_wrong_size_is_refused(echo, datatype, size, data, pattern):
    given = {"name": "x", "shape": [1, 2], "datatype": datatype, "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [given]}).encode()
    with pytest.raises(ServerError, match=f"^400 .*{pattern}"):
        echo.call("POST", f"/v2/models/{datatype}/infer", head + data, {HEADER_LENGTH: str(len(head))})


def test_a_scalar_input_takes_either_spelling(server):
    inputs = [node("x", "Input", dtype="float32", shape=[2]), node("k", "Input", dtype="float32", shape=[])]
    server.upload("scale", graph(*inputs, node("y", "Mul", "x", "k")))
    for k in (np.float32(3), np.float32([3])):
        assert server.infer("scale", {"x": np.float32([1, 2]), "k": k}, binary=False)["y"].tolist() == [3, 6]


@pytest.mark.parametrize(
    ("model", "pattern"),
    [("add/versions/2.1", r"400 .*version '2\.1'"), ("add/versions/9", "404 .*version 9"), ("ad", "404 .*'ad' is not")],
)
def test_an_unknown_model_or_version_is_named(server, model, pattern):
    with pytest.raises(ServerError, match=pattern):
        server.call("POST", f"/v2/models/{model}/infer", CLEAN)


def test_compression_is_bounded_and_negotiated(echo):
    with pytest.raises(ServerError, match=r"413 .*inflates"):
        echo.call("POST", "/v2/models/add/infer", gzip.compress(bytes(1 << 20)) * 40, {"Content-Encoding": "gzip"})
    with pytest.raises(ServerError, match=r"400 .*cut short"):
        echo.call("POST", "/v2/models/add/infer", gzip.compress(CLEAN.encode())[:-9], {"Content-Encoding": "gzip"})
    unknown = echo.request("POST", "/v2/models/add/infer", CLEAN, {"Content-Encoding": "br"})
    assert (unknown.status, unknown.headers["Accept-Encoding"]) == (501, "gzip, deflate")
    codings = {"gzip": "gzip", "gzip;q=0.5, deflate": "deflate", "gzip;q=0": None, "gzip, deflate": None, "br": None}
    for accepted, coding in codings.items():
        reply = send(echo, "INT8", json.dumps([1] * 500), **{"Accept-Encoding": accepted})
        assert reply.headers["Content-Encoding"] == coding
        body = zlib.decompress(reply.body, 31 if coding == "gzip" else 15) if coding else reply.body
        assert json.loads(body)["outputs"][0]["data"] == [1] * 500


def test_a_query_that_would_be_passed_over_is_refused(server):
    for call in ("POST /api/v1/models/add/run", "GET /api/v1/models/add/export", "POST /v2/models/add/infer"):
        with pytest.raises(ServerError, match=r"^400 .*the header X-Scope"):
            server.call(*f"{call}?scope=ada".split())
    with pytest.raises(ServerError, match=r"^400 .*'limits'; this call takes parent after limit"):
        server.call("GET", "/api/v1/scopes?after=a&limits=1")
    assert server.request("GET", "/v2/models/add?trace=1").status == 200
    assert server.request("GET", "/api/v1/scopes?&limit=1&").status == 200
