"""Whole models: those of the corpus, and those that the installed TensorFlow and Keras export."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import oracle, zoo
from tests.support.client import ServerError
from tests.support.daemon import Daemon, tensord
from tests.support.scopes import Scope
from tests.support.streams import speech

WORDS = ["a b  c", "one.two", "", "x y"]


@pytest.fixture(scope="module")
def reference():
    from tests.support import tf_reference

    return tf_reference


def predict(daemon, model, feeds, signature="", scope=None):
    """The outputs as nested lists: the one output itself, or a dict of several."""
    body = {"signature_name": signature, "inputs": {key: value.tolist() for key, value in feeds.items()}}
    return daemon.call("POST", f"/v1/models/{model}:predict", body, {"X-Scope": scope} if scope else None)["outputs"]


def assert_predicted(outputs, expected):
    outputs = outputs if len(expected) > 1 else dict.fromkeys(expected, outputs)
    oracle.assert_outputs_close({key: np.array(outputs[key], value.dtype) for key, value in expected.items()}, expected)


def made_up(random, tensor, examples):
    """A feed for one of TensorFlow's tensors."""
    import tensorflow as tf

    shape = [3] if tensor.shape.rank is None else [2 if size is None else size for size in tensor.shape]
    if examples:
        features = [{"x": tf.train.Feature(float_list={"value": [x]})} for x in random.integers(0, 2, shape) * 2.0]
        return np.array(
            [tf.train.Example(features={"feature": f}).SerializeToString().decode() for f in features], object
        )
    if tensor.dtype == tf.string:
        return random.choice(WORDS, shape).astype(object)
    return random.uniform(0, 1 if tensor.dtype.is_floating else 9, shape).astype(tensor.dtype.as_numpy_dtype)


def test_every_tensorflow_model_of_the_corpus_loads(corpus):
    models = [file for file in corpus.rglob("*.pb") if "dl4j" not in str(file) and file.name != "fingerprint.pb"]
    models += corpus.glob("tfjs-*/**/model*.json")
    assert len(models) == 34
    for model in models:
        result = tensord("inspect", model)
        assert result.returncode == 0, result.stderr


def test_a_training_graph_learns_through_its_own_targets(corpus, daemon):
    daemon.upload("line", (corpus / "tf-rust/regression_checkpoint/model.pb").read_bytes())
    Scope(daemon, "line").create()
    x = np.linspace(-1, 1, 20, dtype=np.float32)
    with pytest.raises(ServerError, match="'w' is read before it has been initialised"):
        daemon.run("line", {}, ["w"], scope="line")
    daemon.run("line", {}, [], scope="line", targets=["init"])
    for _ in range(40):
        daemon.run("line", {"x": x, "y": 0.1 * x + 0.3}, [], scope="line", targets=["train"])
    learnt = daemon.run("line", {}, ["w:0", "b"], scope="line")
    np.testing.assert_allclose([learnt["w:0"], learnt["b"]], [[0.1], [0.3]], atol=1e-3)


@pytest.mark.full
def test_every_signature_of_every_saved_model_matches_tensorflow(corpus, reference):
    random, checked = np.random.default_rng(0), 0
    for folder in sorted(file.parent for file in corpus.rglob("saved_model.pb")):
        theirs = reference.Reference(folder)
        with Daemon(folder, "--default-scope", "one") as daemon:
            for name in sorted(set(theirs.signatures) - {"__saved_model_init_op"}):
                inputs = theirs.signatures[name].inputs
                tensors = {key: theirs.session.graph.get_tensor_by_name(port.name) for key, port in inputs.items()}
                # One signature has two keys for some of its tensors.
                tensors = {key: tensor for key, tensor in tensors.items() if key not in ("u8", "u16", "u32")}
                feeds = {
                    key: made_up(random, tensor, key == "inputs" and tensor.dtype.name == "string")
                    for key, tensor in tensors.items()
                }
                if "delta" in feeds:
                    feeds["delta"] = np.array(3, np.float32)
                assert_predicted(predict(daemon, folder.name, feeds, name), theirs.call(feeds, name))
                checked += 1
    assert checked == 49


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "shapes", "output"),
    [
        ("tract/tf/hey_snips_3.pb", {"inputs": [200, 40]}, "logits"),
        ("tract/tf/hey_snips_3.pb", {"inputs": [83, 40]}, "logits"),
        ("tract/tf/plus3.pb", {"input": [2, 3]}, "output"),
        ("tf-rust/addition/model.pb", {"x": [], "y": []}, "z"),
        ("mlnet-testdata/tf/cifar_model/frozen_model.pb", {"Input": [3, 32, 32, 3]}, "Output"),
        ("tfjs-testdata/graph/dense_model/model.json", {"dense_dense1_input": [3, 1]}, "Identity"),
        ("tfjs-testdata/graph/load_predict/model.json", {"Placeholder": [2, 2]}, "MatMul"),
        ("tfjs-testdata/graph/load_predict/model_new.json", {"Placeholder": [2, 2]}, "MatMul"),
        ("tfjs-testdata/graph/rn_graph_model/model.json", {"dense_dense2_input": [3, 10]}, "Identity"),
    ],
)
def test_bare_graphs_match_tensorflow(corpus, serve, reference, file, shapes, output):
    path, random = corpus / file, np.random.default_rng(0)
    dtype = np.int32 if output == "z" else np.float32
    feeds = {name: np.array(random.normal(0, 3, shape), dtype) for name, shape in shapes.items()}
    expected = reference.Reference(reference.tfjs_graph(path) if path.suffix == ".json" else path).run(feeds, [output])
    oracle.assert_outputs_close(serve(path).infer(path.stem, feeds), expected)


@pytest.mark.full
@pytest.mark.parametrize("name", ["regression", "regression_checkpoint"])
def test_training_graphs_take_the_same_steps_as_in_tensorflow(corpus, daemon, reference, name):
    path, scope = corpus / "tf-rust" / name / "model.pb", Scope(daemon, name).create()
    theirs, x = reference.Reference(path), np.linspace(-1, 2, 7, dtype=np.float32)
    theirs.session.run("init")
    daemon.upload(name, path.read_bytes())
    for variable, value in theirs.run({}, ["w", "b"]).items():
        scope.put(f"{name}/{variable}", value)
    for _ in range(3):
        theirs.session.run("train", {"x:0": x, "y:0": x * x})
        daemon.run(name, {"x": x, "y": x * x}, [], scope=name, targets=["train"])
    oracle.assert_outputs_close(daemon.run(name, {}, ["w", "b"], scope=name), theirs.run({}, ["w", "b"]))


@pytest.mark.full
def test_the_hand_detector_matches_its_graph_run_by_tensorflow(corpus, serve, reference):
    path = corpus / "tfjs-handtrack" / "model.json"
    names = [name.removesuffix(":0") for name in json.loads(path.read_text())["signature"]["outputs"]]
    blocks = np.random.default_rng(0).integers(0, 256, (1, 12, 16, 3), np.uint8)
    feeds = {"input_tensor": blocks.repeat(20, 1).repeat(20, 2)}
    expected = reference.Reference(reference.tfjs_graph(path)).run(feeds, names)
    oracle.assert_outputs_close(serve(path.parent).infer("tfjs-handtrack", feeds), expected)


@pytest.mark.full
def test_dtln_keeps_a_state_for_each_of_several_streams_at_once(corpus, serve, reference):
    folder = corpus / "dtln" / "dtln_saved_model"
    audio = speech()
    streams = [[audio[None, start + 128 * step :][:, :512] for step in range(40)] for start in range(0, 60000, 15000)]
    daemon = serve(folder)

    def denoise(index):
        client = daemon.client()
        where = {"scope": Scope(client, f"s{index}").create().id} if index % 2 else {"sequence_id": index + 1}
        start = [{} if index % 2 else {"sequence_start": step == 0} for step in range(40)]
        blocks = zip(streams[index], start, strict=True)
        return np.stack([client.infer(folder.name, {"input_1": x}, **where, **more)["conv1d_1"] for x, more in blocks])

    with ThreadPoolExecutor(len(streams)) as pool:
        for stream, ours in zip(streams, pool.map(denoise, range(len(streams))), strict=True):
            theirs = reference.Reference(folder)
            oracle.assert_close(ours, np.stack([theirs.call({"input_1": block})["conv1d_1"] for block in stream]))


@pytest.mark.full
@pytest.mark.parametrize("name", ["keras-mobilenetv2", "keras-text-lstm", "tf-dynamic-rnn"])
def test_exported_models_match_tensorflow(serve, reference, name):
    daemon, theirs = serve(zoo.path(name)), reference.Reference(zoo.path(name))
    for batch in (1, 5):
        feeds = zoo.feeds(name, seed=batch, batch=batch)
        oracle.assert_outputs_close(daemon.infer(name, feeds), theirs.call(feeds))


@pytest.mark.full
@pytest.mark.parametrize("way", ["export", "save"])
def test_a_keras_model_finds_its_variables_however_it_was_saved(tmp_path, serve, way):
    import keras
    import tensorflow as tf

    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    network.set_weights([np.float32([[2]]), np.float32([1])])
    if way == "export":
        network.export(tmp_path / "dense", verbose=False)
    else:
        tf.saved_model.save(network, tmp_path / "dense")
    assert serve(tmp_path).call("POST", "/v1/models/dense:predict", {"instances": [[3]]}) == {"predictions": [[7]]}


@pytest.mark.full
@pytest.mark.parametrize("layer", ["LSTM", "GRU"])
def test_a_stateful_keras_rnn_has_one_state_for_each_client(tmp_path, serve, reference, layer):
    import keras

    from tests.support.zoo.tensorflow_models import export

    x = keras.Input((3, 4), batch_size=1)
    export(keras.Model(x, getattr(keras.layers, layer)(5, stateful=True)(x)), tmp_path / "rnn", "x", (1, 3, 4))
    daemon, random = serve(tmp_path), np.random.default_rng(0)
    theirs = {Scope(daemon, name).create().id: reference.Reference(tmp_path / "rnn") for name in "ab"}
    for scope in "abaabb":
        feeds = {"x": random.standard_normal((1, 3, 4), np.float32)}
        assert_predicted(predict(daemon, "rnn", feeds, scope=scope), theirs[scope].call(feeds))
