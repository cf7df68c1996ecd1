"""Triton's repositories and extensions, through its own client."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from onnx import helper
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support import oracle
from tests.support.daemon import Daemon
from tests.support.serving import adder, write_model

X = np.float32([[1, 5]])
PORTS = 'input [{name: "x" data_type: TYPE_FP32 dims: [2]}] output [{name: "y" data_type: TYPE_FP32 dims: [2] %s}]'
BATCHED = "max_batch_size: 4 " + PORTS % ""
HINTS = """# Written for a GPU, with every kind of line ending.\rplatform: 'onnxruntime_onnx', max_batch_size : 4\r
dynamic_batching { preferred_batch_size: [ 2, 4 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 2, kind: KIND_GPU gpus: [0, 1] } ]
optimization { graph: { level: 1 } } response_cache { enable: true }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
input { name: "x" data_type: TYPE_FP32 dims: 1 dims: 2 reshape { shape: [ 2 ] } }
"""
ACCUMULATOR = """max_batch_size: 4
input [{name: "x" data_type: TYPE_FP32 dims: [1]}] output [{name: "y" data_type: TYPE_FP32 dims: [1]}]
sequence_batching {
  max_sequence_idle_microseconds: 600000000
  control_input [{name: "end" control [{kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 1000]}]}]
  state [{input_name: "h" output_name: "h_out" data_type: TYPE_FP32 dims: [-1]
          initial_state: {name: "ten" data_type: TYPE_FP32 dims: [1] data_file: "ten"}}]
}"""


def step(model, source, target, version=-1):
    maps = f'input_map {{key: "x" value: "{source}"}} output_map {{key: "y" value: "{target}"}}'
    return f'{{model_name: "{model}" model_version: {version} {maps}}}'


def ensemble(*steps):
    return f'platform: "ensemble" {BATCHED} ensemble_scheduling {{ step [{", ".join(steps)}] }}'


# By the words that each must be refused with.
REFUSED = {
    "is_shape_tensor": 'input [{name: "x" is_shape_tensor: true}]',
    "decoupled": "model_transaction_policy { decoupled: true }",
    "batch_input": "batch_input [{kind: BATCH_ELEMENT_COUNT}]",
    "'python' is not supported": 'backend: "python"',
    "did you mean 'max_batch_size'": "max_batchsize: 8",
    "line 2": 'max_batch_size: 8\ninput [{name: "x"',
    "configured as INT32, but the model has FP32": 'input [{name: "x" data_type: TYPE_INT32}]',
    "no input 'z'": 'input [{name: "z"}]',
    "outside the model's folder": 'output [{name: "y" label_filename: "../labelled/labels.txt"}]',
    "outside the version's folder": 'default_model_filename: "../../plain/1/model.onnx"',
    "'absent' is not found": ensemble(step("absent", "x", "y")),
    "takes 'nothing'": ensemble(step("plain", "nothing", "half"), step("plain", "half", "y")),
    "in a circle": ensemble(step("plain", "y", "half"), step("plain", "half", "y")),
    "no step makes the output 'y'": ensemble(step("plain", "x", "other")),
    "sequence_batching": ensemble(step("accumulator", "x", "y")),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    three = {1: adder(1), 2: adder(2), "00010": adder(10)}
    write_model(root / "plain", {1: adder(1)})
    write_model(root / "latest", three, 'name: "latest" backend: "onnxruntime"')
    write_model(root / "all", three, "version_policy: { all { } }")
    write_model(root / "two", three, "version_policy { latest { num_versions: 2 } }")
    write_model(root / "specific", three, "version_policy { specific { versions: [1] } }")
    write_model(root / "hinted", {1: adder(1)}, "\ufeff" + HINTS)
    write_model(root / "labelled", {1: adder(0)}, "max_batch_size: 4 " + PORTS % 'label_filename: "labels.txt"')
    (root / "labelled/labels.txt").write_bytes(b"cat\r\ndog\r")
    write_model(root / "chain", {}, ensemble(step("all", "half", "y", 2), step("latest", "x", "half")))
    write_model(root / "a_nest", {}, ensemble(step("chain", "x", "half"), step("chain", "half", "y")))
    write_model(root / "own_tail", {}, ensemble(step("own_tail", "x", "y")))
    nodes = [helper.make_node("Add", ["x", "h"], ["h_out"]), helper.make_node("Add", ["h_out", "end"], ["y"])]
    inputs = dict.fromkeys(["x", "h", "end"], (np.float32, ["n", 1]))
    write_model(root / "accumulator", {1: oracle.make_model(nodes, inputs, ["y", "h_out"])}, ACCUMULATOR)
    (root / "accumulator/initial_state").mkdir()
    (root / "accumulator/initial_state/ten").write_bytes(np.float32(10).tobytes())
    for index, config in enumerate(REFUSED.values()):
        write_model(root / f"refused{index}", {1: adder(1)}, config)
    with Daemon(root) as daemon:
        yield daemon


@pytest.fixture
def client(repository):
    with triton.InferenceServerClient(f"127.0.0.1:{repository.port}") as client:
        yield client


def inputs_of(**feeds):
    return [
        triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in feeds.items()
    ]


def added(client, model, **options):
    return client.infer(model, inputs_of(x=X), **options).as_numpy("y")[0, 0] - X[0, 0]


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("plain", "1")
    assert not client.is_model_ready("plain", "2") and not client.is_model_ready("refused0")
    assert {"binary_tensor_data", "statistics"} < set(client.get_server_metadata()["extensions"])
    port = {"datatype": "FP32", "shape": [-1, 2]}
    assert client.get_model_metadata("plain") == {
        "name": "plain",
        "versions": ["1"],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "x", **port}],
        "outputs": [{"name": "y", **port}],
    }


@pytest.mark.parametrize(
    ("model", "versions"), [("latest", [10]), ("all", [1, 2, 10]), ("two", [2, 10]), ("specific", [1])]
)
def test_the_version_policy_says_what_is_served(client, model, versions):
    assert client.get_model_metadata(model)["versions"] == [str(number) for number in versions]
    assert [added(client, model, model_version=str(number)) for number in versions] == versions
    assert added(client, model) == versions[-1]


def test_hints_are_accepted_and_shapes_are_honoured(client):
    config = client.get_model_config("hinted")
    assert (config["max_batch_size"], config["input"][0]["dims"], config["output"][0]["dims"]) == (4, [1, 2], [2])
    assert "sequence_batching" not in config
    assert client.infer("hinted", inputs_of(x=X[None])).as_numpy("y").tolist() == [[2, 6]]
    with pytest.raises(InferenceServerException, match="batch-size must be <= 4"):
        client.infer("hinted", inputs_of(x=np.ones((5, 1, 2), np.float32)))


def test_what_would_change_results_is_refused_by_name(client):
    index = {entry["name"]: entry for entry in client.get_model_repository_index()}
    for name, words in [*((f"refused{n}", words) for n, words in enumerate(REFUSED)), ("own_tail", "of itself")]:
        assert index[name]["state"] == "UNAVAILABLE"
        assert words in index[name]["reason"]


@pytest.mark.parametrize("binary", [True, False])
def test_classification(client, binary):
    asked = [triton.InferRequestedOutput("y", binary, class_count=3)]
    classes = client.infer("labelled", inputs_of(x=np.float32([[0.25, 5], [2, -1]])), outputs=asked).as_numpy("y")
    assert classes.astype(str).tolist() == [["5.000000:1:dog", "0.250000:0:cat"], ["2.000000:0:cat", "-1.000000:1:dog"]]


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compression(client, coding):
    x = np.zeros((5000, 2), np.float32)
    options = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}
    np.testing.assert_array_equal(client.infer("plain", inputs_of(x=x), **options).as_numpy("y"), x + 1)


def test_implicit_state_and_control_inputs(client):
    def send(sequence, x, **flags):
        result = client.infer("accumulator", inputs_of(x=np.float32([[x]])), sequence_id=sequence, **flags)
        return result.as_numpy("y").item()

    assert [port["name"] for port in client.get_model_metadata("accumulator")["inputs"]] == ["x"]
    assert [send(1, 1, sequence_start=True), send("b", 5, sequence_start=True), send(1, 1)] == [11, 15, 12]
    assert [send("b", 5, sequence_end=True), send(1, 2, sequence_start=True)] == [1020, 12]
    with pytest.raises(InferenceServerException, match="must specify the START flag"):
        send("b", 1)
    with pytest.raises(InferenceServerException, match="non-zero or non-empty correlation ID"):
        send(0, 1)


def test_statistics_count_rows_and_failures(client):
    def counts():
        (stats,) = client.get_inference_statistics("labelled", "1")["model_stats"]
        return np.array([stats["inference_count"], *(stats["inference_stats"][k]["count"] for k in ("queue", "fail"))])

    before = counts()
    client.async_infer("labelled", inputs_of(x=np.ones((3, 2), np.float32)), priority=1, timeout=10**8).get_result()
    with pytest.raises(InferenceServerException):
        client.infer("labelled", inputs_of(z=X))
    assert (counts() - before).tolist() == [3, 1, 1]
    assert {"plain", "all"} < {stats["name"] for stats in client.get_inference_statistics()["model_stats"]}


def test_unloading_and_loading_with_a_configuration_or_files(client):
    client.unload_model("specific")
    assert not client.is_model_ready("specific")
    client.load_model("specific", config=json.dumps({"version_policy": {"specific": {"versions": [2]}}}))
    assert added(client, "specific") == 2
    client.load_model("specific")
    client.load_model("sent", config="{}", files={"file:3/model.onnx": adder(7).SerializeToString()})
    assert (added(client, "specific"), added(client, "sent", model_version="3")) == (1, 7)
    with pytest.raises(InferenceServerException, match="failed to load 'sent'"):
        client.load_model("sent", config="{}", files={"file:4/model.onnx": b"broken"})
    assert added(client, "sent") == 7


def test_an_upload_that_was_unloaded_loads_again_alone_or_with_its_ensemble(repository, client):
    for number in (5, 6):
        repository.upload("kept", adder(number))
    client.unload_model("kept")
    assert not client.is_model_ready("kept")
    client.load_model("kept")
    assert added(client, "kept", model_version="2") == 6
    config = client.get_model_config("chain")
    for step in config["ensemble_scheduling"]["step"]:
        step.update(model_name="kept", model_version=-1)
    client.unload_model("kept")
    client.load_model("chain", config=json.dumps(config))
    assert added(client, "chain") == 12
    client.load_model("chain")
    repository.call("DELETE", "/api/v1/models/kept")


@pytest.mark.parametrize("model", ["hinted", "labelled", "accumulator", "chain"])
def test_a_reported_configuration_loads_as_itself(client, model):
    config = client.get_model_config(model)
    client.load_model(model, config=json.dumps(config))
    assert client.get_model_config(model) == config
    client.load_model(model)


def test_an_ensemble_runs_its_steps_and_follows_its_members(client):
    assert client.get_model_metadata("chain")["platform"] == "ensemble"
    assert (added(client, "chain"), added(client, "a_nest")) == (12, 24)
    assert client.get_inference_statistics("chain")["model_stats"][0]["inference_count"] == 3
    client.load_model("latest", config=json.dumps({"version_policy": {"specific": {"versions": [1]}}}))
    assert (added(client, "chain"), added(client, "a_nest")) == (3, 6)
    client.unload_model("a_nest", unload_dependents=True)
    assert not any(client.is_model_ready(model) for model in ("a_nest", "chain", "latest", "all"))
    client.load_model("a_nest")
    assert (added(client, "a_nest"), added(client, "latest")) == (24, 10)


def test_the_asyncio_client(repository):
    async def infer():
        async with triton_aio.InferenceServerClient(f"127.0.0.1:{repository.port}") as client:
            return await asyncio.gather(*(client.infer("plain", inputs_of(x=X + n)) for n in range(4)))

    assert [result.as_numpy("y")[0, 0] for result in asyncio.run(infer())] == [2, 3, 4, 5]


@pytest.fixture(scope="module")
def examples(corpus, tmp_path_factory):
    """Triton's own example models, and its ensemble tests' configurations over them."""
    root = tmp_path_factory.mktemp("examples")
    shutil.copytree(corpus / "triton/model_repository", root, dirs_exist_ok=True)
    for folder in (corpus / "triton/configs_only/qa/L0_simple_ensemble/models").glob("ensemble_*"):
        shutil.copytree(folder, root / folder.name)
    shutil.copytree(root / "simple/1", root / "partial_add_sub/1")
    with Daemon(root) as daemon:
        yield daemon


def test_tritons_example_repository(examples, corpus):
    a, b = np.arange(32, dtype=np.int32).reshape(2, 16), np.full((2, 16), 3, np.int32)
    forms = {"simple": a.dtype, "simple_int8": np.int8, "simple_string": str}
    for model, dtype in forms.items():
        outputs = examples.infer(model, {"INPUT0": a.astype(dtype), "INPUT1": b.astype(dtype)})
        assert [outputs[name].astype(int).tolist() for name in outputs] == [(a + b).tolist(), (a - b).tolist()]
    assert examples.infer("ensemble_partial_add_sub", {"INPUT0": a, "INPUT1": b})["OUTPUT0"].tolist() == a.tolist()
    controls = {"START": [[1]], "END": [[1]], "READY": [[1]]}
    feeds = {"INPUT": np.int32([[5]]), **{name: np.int32(value) for name, value in controls.items()}}
    path = corpus / "triton/model_repository/simple_dyna_sequence/1/model.onnx"
    expected = oracle.run_reference(path, feeds | {"CORRID": np.uint64([[77]])})
    flags = {"sequence_id": 77, "sequence_start": True, "sequence_end": True}
    oracle.assert_outputs_close(examples.infer("simple_dyna_sequence", {"INPUT": feeds["INPUT"]}, **flags), expected)


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        "-m simple",
        "-m simple -b 4 --async --concurrency-range 8 --input-tensor-format json --output-tensor-format json",
        "-m simple_string --string-data 7 -x 1",
        "-m simple_sequence --concurrency-range 4",
        "-m simple_dyna_sequence --request-rate-range 200 --serial-sequences",
        "-m ensemble_add_sub_int32_int32_int32",
    ],
)
def test_perf_analyzer(examples, options):
    """PERF_ANALYZER is the command, where it is not on the PATH."""
    program = shlex.split(os.environ.get("PERF_ANALYZER", "perf_analyzer"))
    if not shutil.which(program[0]):
        pytest.skip("perf_analyzer is not installed")
    command = [*program, "-u", f"127.0.0.1:{examples.port}", "-p", "300", "-s", "999", *options.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Successful request count" in result.stdout
