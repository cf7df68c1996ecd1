"""TF Serving's REST API and its ways of starting."""

import base64
import gzip
import json
import shutil

import numpy as np
import pytest

from tests.support import graphdef as tf
from tests.support.client import ServerError
from tests.support.daemon import Daemon, StartError, free_port, wait_until


def identity(dtype, shape):
    nodes = [
        {"name": "x", "op": "Input", "dtype": dtype, "shape": shape},
        {"name": "y", "op": "Identity", "inputs": ["x"]},
    ]
    return {"nodes": nodes, "outputs": ["y"]}


def predict(daemon, model, **body):
    return daemon.call("POST", f"/v1/models/{model}:predict", body)


@pytest.fixture
def pair(daemon):
    """Two inputs and three outputs, of which one is named for bytes."""
    nodes = [
        tf.placeholder("a", np.float32, [-1, 2]),
        tf.placeholder("tag", object, [-1]),
        tf.node("doubled", "AddV2", "a", "a"),
        tf.node("text", "Identity", "tag"),
        tf.node("raw_bytes", "Identity", "tag"),
    ]
    daemon.upload("pair", tf.graph(nodes))
    return daemon


@pytest.fixture(scope="module")
def upstream(corpus):
    with Daemon(corpus / "tf-serving") as daemon:
        yield daemon


def test_rows_and_columns_with_names(pair):
    hi = {"b64": base64.b64encode(b"hi").decode()}
    rows = predict(pair, "pair", instances=[{"a": [1, 2], "tag": "hi"}, {"tag": hi, "a": [3, 4.5]}])
    assert rows == {
        "predictions": [
            {"doubled": [2, 4], "text": "hi", "raw_bytes": hi},
            {"doubled": [6, 9], "text": "hi", "raw_bytes": hi},
        ]
    }
    columns = predict(pair, "pair", inputs={"a": [[1, 2]], "tag": [hi], "ignored": [1]}, signature_name="")
    assert columns == {"outputs": {"doubled": [[2, 4]], "text": ["hi"], "raw_bytes": [hi]}}


def test_a_lone_input_needs_no_name(daemon):
    daemon.upload("text", identity("string", ["n"]))
    assert predict(daemon, "text", instances=[{"b64": "aGk="}, "é"]) == {"predictions": ["hi", "é"]}
    assert predict(daemon, "text", instances=[{"x": "a"}]) == {"predictions": ["a"]}
    daemon.upload("scalar", identity("int64", []))
    assert predict(daemon, "scalar", inputs=2**63 - 1) == {"outputs": 2**63 - 1}
    packed = gzip.compress(b'{"inputs": {"x": 3}}')
    assert daemon.call("POST", "/V1/Models/scalar:PREDICT", packed, {"Content-Encoding": "gzip"}) == {"outputs": 3}


def test_floats_survive_the_trip(daemon):
    daemon.upload("floats", identity("float32", ["n"]))
    sent = [2345678.5, 0.3, 3e-8, 2e10, 4]
    reply = daemon.request("POST", "/v1/models/floats:predict", {"instances": sent}).ok()
    assert np.float32(reply.json()["predictions"]).tobytes() == np.float32(sent).tobytes()
    assert reply.body.endswith(b",4.0]}")
    reply = daemon.request("POST", "/v1/models/floats:predict", '{"instances": [-Infinity, NaN]}')
    assert reply.body == b'{"predictions":[-Infinity,NaN]}'
    daemon.upload("halves", identity("float16", ["n"]))
    halves = predict(daemon, "halves", instances=[0.5, 65504, 0.1])["predictions"]
    assert np.float16(halves).tolist() == [0.5, 65504, 0.0999755859375]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "Missing 'inputs' or 'instances' key"),
        ({"inputs": {}, "instances": []}, "only one of 'inputs' or 'instances'"),
        ({"instances": []}, "No values in 'instances'"),
        ({"instances": 3}, "must be a list"),
        ({"instances": [[1, 2]]}, "one input; it has 'a', 'tag'"),
        ({"instances": [{"a": [1, 2], "tog": "x"}]}, "instance 0: .*no input 'tog'; it has 'a', 'tag'"),
        ({"instances": [{"a": [1, 2], "tag": "x"}, {"a": [1, 2]}]}, "instance 1: it lacks 'tag'"),
        ({"instances": [{"a": [1, 2]}, {"a": [1, 2], "tag": "x"}]}, "'tag' is missing from an earlier instance"),
        ({"instances": [{"a": [1, 2], "tag": "x"}, {"a": [1], "tag": "x"}]}, "instance 1: input 'a'"),
        ({"instances": [{"a": [1, 2], "tag": "x"}, 7]}, "instance 1: .*expected an object"),
        ({"inputs": {"a": [[1, 2]]}}, "lacks the signature's input 'tag'"),
        ({"inputs": {"a": [[1, 2, 3]], "tag": ["x"]}}, r"input 'a': expected the shape \[-1, 2\], but got \[1, 3\]"),
        ({"inputs": {"a": [[1, 2]], "tag": [1]}}, "input 'tag'"),
        ({"inputs": {}, "signature_name": "s"}, 'Serving signature name: "s" not found in signature def'),
        ('{"inputs": {"a": [[1, 2]], "a": [[1, 2]], "tag": ["x"]}}', "given twice"),
        ('{"instances": [{"a": [1, 2], "tag": "x"}] x', "line 1"),
    ],
)
def test_a_bad_request_says_what_is_wrong(pair, body, message):
    with pytest.raises(ServerError, match=f"^400 .*{message}"):
        pair.call("POST", "/v1/models/pair:predict", body)


def test_an_output_without_rows_needs_the_column_form(daemon):
    graph = identity("float32", ["n"])
    graph["nodes"].append({"name": "fixed", "op": "Constant", "value": [1.0, 2.0, 3.0]})
    daemon.upload("mixed", {**graph, "outputs": ["y", "fixed"]})
    with pytest.raises(ServerError, match=r"400 output 'fixed' has shape \[3\].*'inputs'"):
        predict(daemon, "mixed", instances=[1, 2])
    assert predict(daemon, "mixed", inputs=[1, 2]) == {"outputs": {"y": [1, 2], "fixed": [1, 2, 3]}}


@pytest.mark.parametrize(
    ("method", "path", "message"),
    [
        ("POST", "absent:predict", r"404 Servable not found for request: Latest\(absent\)"),
        ("POST", "pair/versions/999:predict", r"404 Servable not found for request: Specific\(pair, 999\)"),
        ("POST", "pair/labels/best:predict", "400 Unrecognized servable version label: best"),
        ("POST", "pair:explain", "400 Malformed request: POST /v1/models/pair:explain"),
        ("POST", "pair:classify", "400 signature 'serving_default' is not for classify"),
        ("GET", "absent", "404 Could not find any versions of model absent"),
        ("GET", "absent/metadata", "404 Servable not found"),
        ("GET", "pair/versions/999", "404 Could not find version 999 of model pair"),
        ("GET", "pair/versions/1.5", "400 .*1.5"),
    ],
)
def test_paths_that_lead_nowhere(pair, method, path, message):
    with pytest.raises(ServerError, match=message):
        pair.call(method, f"/v1/models/{path}", {"examples": [{}]} if method == "POST" else None)


HALF_PLUS_TWO = ["saved_model_half_plus_two_cpu", "saved_model_half_plus_two_2_versions"]


@pytest.mark.parametrize("model", HALF_PLUS_TWO)
def test_the_example_in_tf_servings_readme(upstream, model):
    assert predict(upstream, model, instances=[1.0, 2.0, 5.0]) == {"predictions": [2.5, 3.0, 4.5]}
    assert predict(upstream, model, instances=[[1.0], [2.0]]) == {"predictions": [[2.5], [3.0]]}


@pytest.mark.parametrize("model", [*HALF_PLUS_TWO, "saved_model_half_plus_two_tf2_cpu"])
def test_classify_and_regress(upstream, model):
    def call(verb, **body):
        return upstream.call("POST", f"/v1/models/{model}:{verb}", {"signature_name": f"{verb}_x_to_y", **body})

    assert call("regress", examples=[{"x": 1.0}, {"x": [2.0], "other": ["a", "b"]}]) == {"results": [2.5, 3.0]}
    assert call("regress", context={"x": 4.0}, examples=[{}, {"x": 2.0}]) == {"results": [4.0, 3.0]}
    assert call("classify", examples=[{"x": 1.0}, {"x": 2.0}]) == {"results": [[["", 2.5]], [["", 3.0]]]}
    for examples, message in [
        ([{"x": 1}], "feature 'x' of example 0: expected floats, such as 1.0, but got integers"),
        ([{"x": 1.0}, {"y": 1.0}], "feature 'x' of example 1: it is required"),
        ([{"x": [1.0, 2.0]}], "expected 1 values, but got 2"),
        ([{"x": [[1.0]]}], "feature 'x': it must be a value or a flat list"),
        ([], "empty"),
    ]:
        with pytest.raises(ServerError, match=f"400 .*{message}"):
            call("regress", examples=examples)


def test_status_and_metadata(upstream):
    path = "/v1/models/saved_model_half_plus_two_2_versions"
    available = {"version": "124", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert upstream.call("GET", path) == {"model_version_status": [available]}
    metadata = upstream.call("GET", f"{path}/versions/124/metadata")
    assert metadata["model_spec"] == {"name": path.split("/")[-1], "signature_name": "", "version": "124"}
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    shape = {"dim": [{"size": "-1", "name": ""}, {"size": "1", "name": ""}], "unknown_rank": False}
    assert signatures["serving_default"] == {
        "inputs": {"x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "x:0"}},
        "outputs": {"y": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "y:0"}},
        "method_name": "tensorflow/serving/predict",
        "defaults": {},
    }
    assert signatures["regress_x_to_y"]["inputs"]["inputs"]["tensor_shape"] == {"dim": [], "unknown_rank": True}


def test_a_saved_model_answers_on_all_three_protocols(upstream):
    feeds = {"x": np.float32([[1], [4]])}
    assert upstream.infer("saved_model_half_plus_three", feeds)["y"].tolist() == [[3.5], [5]]
    assert upstream.run("saved_model_half_plus_three", feeds)["y"].tolist() == [[3.5], [5]]
    assert predict(upstream, "saved_model_half_plus_three", inputs=[[1], [4]]) == {"outputs": [[3.5], [5]]}


def test_a_counter_needs_a_scope_unless_started_as_tf_serving(upstream):
    assert predict(upstream, "saved_model_counter", signature_name="get_counter") == {"outputs": 0}
    with pytest.raises(ServerError, match=r"400 .*X-Scope"):
        predict(upstream, "saved_model_counter", signature_name="incr_counter")
    with pytest.raises(ServerError, match=r'400 .*"serving_default" not found.*"get_counter"'):
        predict(upstream, "saved_model_counter")


def test_the_counter_is_shared_and_survives_a_restart(corpus, serve):
    port = free_port()
    base = corpus / "tf-serving" / "saved_model_counter"
    flags = [
        "--port=8500",
        f"--rest_api_port={port}",
        "--model_name=c",
        f"--model_base_path={base}",
        "--enable_batching",
    ]
    daemon = serve(*flags, "--rest_api_num_threads=8", "--file_system_poll_wait_seconds=0", port=port)

    def call(signature, **body):
        return predict(daemon, "c", signature_name=signature, **body)["outputs"]

    assert [call("get_counter"), call("incr_counter", inputs={}), call("incr_counter_by", inputs=3)] == [0, 1, 4]
    daemon.kill()
    daemon.start()
    assert [call("get_counter", instances=[]), call("incr_counter"), call("reset_counter")] == [4, 5, 0]


def test_the_images_variables_name_the_model(corpus, serve):
    daemon = serve(env={"MODEL_NAME": "matrix_half_plus_two", "MODEL_BASE_PATH": str(corpus / "tf-serving")})
    assert predict(daemon, "matrix_half_plus_two", instances=[np.eye(3).tolist()])["predictions"][0][0] == [2.5, 2, 2]
    assert [model["name"] for model in daemon.call("POST", "/v2/repository/index")] == ["matrix_half_plus_two"]


def test_a_config_file_gives_versions_and_labels(tmp_path, serve):
    for version in (1, 2, 3):
        (tmp_path / "m" / str(version)).mkdir(parents=True)
        graph = {"nodes": [{"name": "y", "op": "Constant", "value": version}], "outputs": ["y"]}
        (tmp_path / "m" / str(version) / "model.json").write_text(json.dumps(graph))
    config = tmp_path / "models.config"
    config.write_text(f"""model_config_list {{
      config {{
        name: 'some' base_path: '{tmp_path}/m/' model_platform: 'tensorflow'
        model_version_policy {{ specific {{ versions: 1 versions: 2 }} }}
        version_labels {{ key: 'stable' value: 1 }}
        version_labels {{ key: 'canary' value: 2 }}
      }},
      config: {{ name: "latest", base_path: "{tmp_path}/m" }}
    }}""")
    daemon = serve(f"--model_config_file={config}")
    paths = ["some", "some/versions/1", "some/labels/stable", "some/labels/canary", "latest"]
    assert [predict(daemon, path)["outputs"] for path in paths] == [2, 1, 1, 2, 3]
    for path, versions in [("some", ["2", "1"]), ("some/labels/stable", ["1"])]:
        assert [
            item["version"] for item in daemon.call("GET", f"/v1/models/{path}")["model_version_status"]
        ] == versions

    config.write_text("model_config_list {\n config { name: 'a' basepath: '/x' } }")
    with pytest.raises(StartError, match=r"models.config: .*line 2.*base_path"):
        serve(f"--model_config_file={config}")


def test_a_version_goes_live_only_once_its_weights_are_whole(corpus, tmp_path, serve):
    old, new = (
        next((corpus / "tf-serving" / f"saved_model_half_plus_{name}").iterdir()) for name in ("two_cpu", "three")
    )
    shutil.copytree(old, tmp_path / "1")
    daemon = serve("--model_name=m", f"--model_base_path={tmp_path}", "--poll=20ms")

    def wait_for_complaint(words):
        def complains():
            newest = daemon.call("GET", "/v1/models/m")["model_version_status"][0]
            return newest["version"] == "2" and words in newest["status"]["error_message"]

        wait_until(complains, f"a status that says {words}")
        assert predict(daemon, "m", inputs=[[0]]) == {"outputs": [[2]]}

    shard = "variables/variables.data-00000-of-00001"
    (tmp_path / "2" / "variables").mkdir(parents=True)
    shutil.copyfile(new / "saved_model.pb", tmp_path / "2" / "saved_model.pb")
    wait_for_complaint("variables/variables.index")
    shutil.copyfile(new / "variables/variables.index", tmp_path / "2" / "variables/variables.index")
    wait_for_complaint(shard)
    (tmp_path / "2" / shard).write_bytes(bytes((new / shard).stat().st_size))
    wait_for_complaint("checksum")
    shutil.copyfile(new / shard, tmp_path / "2" / shard)
    wait_until(lambda: predict(daemon, "m", inputs=[[0]]) == {"outputs": [[3]]}, "version 2")
