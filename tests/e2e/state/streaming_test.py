"""Bound state and sequences."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import safetensors.numpy

from tests.support import oracle, streams, zoo
from tests.support.client import ServerError, encode_v2
from tests.support.daemon import Daemon, StartError, wait_until
from tests.support.scopes import Scope, metric

MODELS = {
    "acc": "(float[n] x, float[n] total) => (float[n] y, float[n] next) { y = Add(x, total) next = Identity(y) }",
    # The two outputs sort the other way round from their inputs.
    "pair": """(float[1] h, float[1] h_n) => (float[1] h_out, float[1] h_n_out, float[2] both)
        <float[1] one = {1}, float[1] ten = {10}> {
            h_out = Add(h, one)
            h_n_out = Add(h_n, ten)
            both = Concat <axis = 0> (h_out, h_n_out)
        }""",
    "attend": """(float[b, 2, n, 4] q, float[b, 2, t, 4] keys) => (float[b, 2, n, 4] y, float[b, 2, u, 4] more) {
            more = Concat <axis = -2> (keys, q)
            turned = Transpose <perm = [0, 1, 3, 2]> (more)
            scores = MatMul(q, turned)
            weights = Softmax(scores)
            y = MatMul(weights, more)
        }""",
}
BINDINGS = ["total=next", "h=h_out", "h_n=h_n_out", "keys=more:3x2x0x4"]
# The counter, after as many trips round a loop as it is asked for.
SLOW = {
    "nodes": [
        {"name": "step", "op": "Input", "dtype": "int64", "shape": []},
        {"name": "trips", "op": "Input", "dtype": "int64", "shape": []},
        {"name": "count", "op": "Variable", "dtype": "int64", "initializer": 0},
        {"name": "up", "op": "AssignAdd", "inputs": ["count", "step"]},
        {"name": "size", "op": "Range", "inputs": [0, "trips", 1]},
        {"name": "work", "op": "ReduceSum", "inputs": ["size"], "keepdims": 0},
    ],
    "outputs": ["up", "work"],
}


def parse(name):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {name} {MODELS[name]}')


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("streaming")
    for name in MODELS:
        onnx.save(parse(name), path / f"{name}.onnx")
    return path


@pytest.fixture(scope="module")
def streamer(folder):
    with Daemon(folder, *(f"--state={binding}" for binding in BINDINGS)) as daemon:
        yield daemon


def feed(client, value, sequence, scope=None, **flags):
    flags = {f"sequence_{name}": flag for name, flag in flags.items()}
    return client.infer("acc", {"x": np.float32([value])}, scope=scope, sequence_id=sequence, **flags)["y"].item()


def test_bound_state_leaves_the_signature_and_needs_a_home(streamer):
    metadata = streamer.call("GET", "/v2/models/acc")
    assert [[port["name"] for port in metadata[side]] for side in ("inputs", "outputs")] == [["x"], ["y"]]
    with pytest.raises(ServerError, match=r"400 .*(X-Scope|correlation ID)"):
        streamer.infer("acc", {"x": np.float32([1])})


def test_states_are_paired_by_name(streamer):
    scope = Scope(streamer, "pairs").create()
    scope.run("pair")
    assert scope.run("pair")["both"].tolist() == [2, 20]
    assert (scope.get("pair/h"), scope.get("pair/h_n")) == (2, 20)


def test_state_is_never_inherited_but_is_forked(streamer):
    parent = Scope(streamer, "parent").create()
    parent.run("acc", {"x": [5]})
    fork = Scope(streamer, parent.post("fork")["id"])
    assert parent.child("child").run("acc", {"x": [1]})["y"] == 1
    assert feed(streamer, 1, "under", scope="parent", start=True) == 1
    assert fork.run("acc", {"x": [1]})["y"] == parent.run("acc", {"x": [1]})["y"] == 6
    parent.post("initialize", model="acc", collection="state")
    assert parent.run("acc", {"x": [1]})["y"] == 1


def test_sequences_start_go_on_and_end(streamer):
    with pytest.raises(ServerError, match=r"400 .*must specify the START flag on the first request of the sequence"):
        feed(streamer, 1, 7)
    assert [feed(streamer, 1, 7, start=True), feed(streamer, 5, "other", start=True), feed(streamer, 1, 7)] == [1, 5, 2]
    with pytest.raises(ServerError, match="400"):
        streamer.infer("acc", {"x": np.float32([[1]])}, sequence_id=7, sequence_start=True)
    with pytest.raises(ServerError, match="START"):
        streamer.infer("pair", {}, sequence_id=7)
    assert [feed(streamer, 1, 7), feed(streamer, 9, 7, start=True), feed(streamer, 1, 7, end=True)] == [3, 9, 10]
    assert feed(streamer, 4, 8, start=True, end=True) == 4
    for ended in (7, 8):
        with pytest.raises(ServerError, match="START"):
            feed(streamer, 1, ended)
    assert not Scope(streamer, "other").exists()


def test_a_sequence_has_the_weights_of_its_scope(streamer):
    scope = Scope(streamer, "tuned").create()
    scope.put("pair/ten", [100])
    streamer.infer("pair", {}, scope="tuned", sequence_id=1, sequence_start=True)
    assert streamer.infer("pair", {}, scope="tuned", sequence_id=1)["both"].tolist() == [2, 200]
    assert scope.describe()["variables"] == ["pair/ten"]


def test_an_idle_sequence_expires(serve, folder):
    daemon = serve(folder, "--state", "total=next", "--sequence-idle", "1ms")
    assert feed(daemon, 100, "a", start=True) == 100
    time.sleep(0.005)
    with pytest.raises(ServerError, match="START"):
        feed(daemon, 1, "a")


@pytest.mark.full
def test_a_dropped_sequence_frees_its_place_once(serve, folder):
    daemon = serve(folder, "--state", "total=next", "--sequence-idle", "3s", "--max-sequences", 2)
    feed(daemon, 100, "a", start=True)
    body, _ = encode_v2({"x": np.float32([100])}, False, parameters={"sequence_id": "a"})
    with socket.create_connection(("127.0.0.1", daemon.port)) as leaving:
        leaving.sendall(b"POST /v2/models/acc/infer HTTP/1.1\r\nHost: localhost\r\n")
        leaving.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    wait_until(lambda: metric(daemon, "tensord_sequences") == 0, "the sequence to expire")
    assert [feed(daemon, 1, "b", start=True), feed(daemon, 5, "c", start=True)] == [1, 5]
    assert [feed(daemon, 1, "b"), feed(daemon, 5, "c")] == [2, 10]
    with pytest.raises(ServerError, match="429"):
        feed(daemon, 1, "d", start=True)


def test_a_sequence_past_the_limit_is_refused_and_the_others_go_on(serve, folder):
    daemon = serve(folder, "--state", "total=next", "--max-sequences", 2)
    feed(daemon, 1, "a", start=True)
    feed(daemon, 5, "b", start=True)
    with pytest.raises(ServerError, match=r"429 2 sequences.*--max-sequences"):
        feed(daemon, 1, "c", start=True)
    assert [feed(daemon, 1, "a", end=True), feed(daemon, 5, "b"), feed(daemon, 3, "c", start=True)] == [2, 10, 3]


@pytest.mark.full
def test_queued_or_running_work_is_not_idle_time(serve):
    daemon = serve("--sequence-idle", "20ms")
    daemon.upload("slow", SLOW)
    requests = b""
    for turn in range(5):
        parameters = {"sequence_id": 1, "sequence_start": turn == 0, "sequence_end": turn == 4}
        body, _ = encode_v2({"step": np.int64(1), "trips": np.int64(40_000_000)}, False, parameters=parameters)
        requests += b"POST /v2/models/slow/infer HTTP/1.1\r\nHost: localhost\r\n"
        requests += b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    with socket.create_connection(("127.0.0.1", daemon.port)) as connection, connection.makefile("rb") as replies:
        started = time.monotonic()
        connection.sendall(requests)
        totals = []
        for _ in range(5):
            head = b"".join(iter(replies.readline, b"\r\n")).lower()
            reply = json.loads(replies.read(int(head.split(b"content-length:")[1].split()[0])))
            totals += reply["outputs"][0]["data"]
    assert totals == [1, 2, 3, 4, 5]
    assert time.monotonic() - started > 5 * 0.02, "the steps must outlast the idle limit for this to show anything"


@pytest.mark.parametrize(
    ("binding", "words"),
    [
        ("keys=more", r"several sizes free"),
        ("keys=more:1,3,0,4", r"expected float32 \[-1, 2, -1, 4\]"),
        ("keys=mroe:1,2,0,4", "more"),
        ("kyes=more", "no model has an input 'kyes'"),
        ("keys", "INPUT=OUTPUT"),
    ],
)
def test_a_wrong_binding_stops_the_start(serve, folder, binding, words):
    with pytest.raises(StartError, match=words):
        serve(folder / "attend.onnx", "--state", binding)


def test_a_growing_cache_matches_the_reference_through_forks_and_restarts(start, folder):
    daemon, random = start(folder / "attend.onnx", "--state", BINDINGS[-1]), np.random.default_rng(0)

    def step(scope, keys, count):
        q = random.standard_normal((3, 2, count, 4), np.float32)
        expected = oracle.run_reference(parse("attend"), {"q": q, "keys": keys})
        oracle.assert_close(scope.run("attend", {"q": q})["y"], expected["y"])
        return expected["more"]

    first, keys = Scope(daemon, "first").create(), np.zeros((3, 2, 0, 4), np.float32)
    for count in (40, 1, 1, 3, 30):
        keys = step(first, keys, count)
    second = Scope(daemon, first.post("fork")["id"])
    with pytest.raises(ServerError, match="400"):
        first.run("attend", {"q": np.zeros((1, 2, 1, 4), np.float32)})
    keys, other = step(first, keys, 1), step(second, keys, 2)
    daemon.restart()
    keys, other = step(first, keys, 1), step(second, other, 1)
    np.testing.assert_array_equal(first.get("attend/keys"), keys)
    np.testing.assert_array_equal(safetensors.numpy.load(second.request("GET", "/export").body)["attend/keys"], other)
    first.put("attend/keys", keys[:, :, :7])
    step(first, keys[:, :, :7], 1)


def test_a_step_of_a_growing_state_stores_only_what_is_new(serve):
    nodes = [
        {"name": "row", "op": "Input", "dtype": "float32", "shape": ["n", 1024]},
        {"name": "log", "op": "Variable", "shape": [None, 1024], "initializer": [[0] * 1024]},
        {"name": "longer", "op": "Concat", "inputs": ["log", "row"], "axis": 0},
        {"name": "keep", "op": "Assign", "inputs": ["log", "longer"]},
        {"name": "size", "op": "Shape", "inputs": ["keep"]},
    ]
    daemon = serve()
    daemon.upload("m", {"nodes": nodes, "outputs": ["size"]})
    Scope(daemon, "s").create()
    daemon.infer("m", {"row": np.ones((500, 1024), np.float32)}, scope="s")
    log = daemon.folder / "tensord/state.db-wal"
    before = log.stat().st_size
    for _ in range(10):
        size = daemon.infer("m", {"row": np.ones((1, 1024), np.float32)}, scope="s")["size"]
    assert size.tolist() == [511, 1024]
    assert 0 < log.stat().st_size - before < 10 * 50_000


@pytest.mark.parametrize(("count", "steps"), [(8, 4), pytest.param(200, 60, marks=pytest.mark.full)])
def test_interleaved_speech_streams_match_onnx_runtime(corpus, serve, count, steps):
    path = corpus / "silero-vad/silero_vad.onnx"
    daemon, session = serve(path, *streams.SILERO_STATE), onnxruntime.InferenceSession(path)
    chunks = [streams.speech_chunks(stream, steps) for stream in range(count)]

    def listen(members):
        """Half the streams are sequences, and half are durable scopes."""
        client, heard = daemon.client(), {stream: [] for stream in members}
        for stream in members:
            Scope(client, str(stream)).create()
        for step in range(steps):
            for stream in members:
                home = {"sequence_id": stream, "sequence_start": step == 0} if stream % 2 else {"scope": str(stream)}
                heard[stream].append(client.infer("silero_vad", chunks[stream][step], **home)["output"])
        return heard

    threads = min(count, 25)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(listen, [range(first, count, threads) for first in range(threads)])
        heard = {stream: outputs for part in parts for stream, outputs in part.items()}
    for stream in range(count):
        state, expected = np.zeros((2, 1, 128), np.float32), []
        for feeds in chunks[stream]:
            probability, state = session.run(None, feeds | {"state": state})
            expected.append(probability)
        np.testing.assert_allclose(heard[stream], expected, atol=1e-4, err_msg=f"stream {stream}")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("distilgpt2", [464, 3139, 286, 4881, 318]),
        ("tiny-llama-sdpa-dynamo", [5, 17, 3]),
        ("tiny-gpt2-eager-traced", [5, 17, 3]),
    ],
)
def test_a_decoder_with_its_cache_in_a_scope_gives_the_reference_tokens(serve, name, prompt):
    decoder = streams.Decoder(zoo.path(name))
    daemon = serve(zoo.path(name), *decoder.state_options())
    tokens = streams.greedy(decoder.served(Scope(daemon, "chat").create()), prompt, 40)
    assert tokens == streams.greedy(decoder.reference(), prompt, 40)
