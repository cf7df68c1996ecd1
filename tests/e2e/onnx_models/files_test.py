"""ONNX files as they come: with external data, cut short, damaged, or asking for what tensord lacks."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from tests.support import oracle
from tests.support.client import ServerError
from tests.support.daemon import tensord

WEIGHT = np.float32([1, 2, 3])
FEEDS = {"x": np.float32([10, 20, 30])}


def adding(weight):
    model = oracle.make_model([helper.make_node("Add", ["x", "w"], ["y"])], FEEDS, ["y"])
    (model.graph.initializer if isinstance(weight, TensorProto) else model.graph.sparse_initializer).append(weight)
    return model


def external(location, **entries):
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    return adding(weight).SerializeToString()


@pytest.fixture
def folder(tmp_path):
    """A model's folder with weights in it, and the same weights just outside."""
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    (folder / "data" / "w.bin").write_bytes(bytes(5) + WEIGHT.tobytes())
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    return folder


def run_file(path, content):
    path.write_bytes(content)
    return tensord("run", path, "--feed", "x=[10,20,30]")


def test_external_data_is_read_from_the_models_folder(serve, folder):
    (folder / "add.onnx").write_bytes(external("data/w.bin", offset=5, length=12))
    assert serve(folder / "add.onnx").infer("add", FEEDS)["y"].tolist() == [11, 22, 33]


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("../outside.bin", {}, "outside the model's folder"),
        ("data/../../outside.bin", {}, "outside the model's folder"),
        ("{folder}/../outside.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
        ("absent.bin", {}, "absent.bin: No such file"),
        ("data", {}, "not a regular file"),
        ("data/w.bin", {"offset": 6}, "cut short"),
        ("data/w.bin", {"offset": -1}, "not a number of bytes"),
        ("data/w.bin", {"length": 8}, "needs 12 bytes"),
    ],
)
def test_external_data_that_is_elsewhere_or_incomplete_is_refused(folder, location, entries, message):
    result = run_file(folder / "add.onnx", external(location.format(folder=folder), **entries))
    assert result.returncode == 1
    assert "weight 'w'" in result.stderr and message in result.stderr


def test_a_download_caches_links_are_followed(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    for name, content in {"model.onnx": external("model.onnx_data"), "model.onnx_data": WEIGHT.tobytes()}.items():
        (blobs / str(len(name))).write_bytes(content)
        (snapshot / name).symlink_to(blobs / str(len(name)))
    assert tensord("run", snapshot / "model.onnx", "--feed", "x=[10,20,30]").returncode == 0


def test_an_upload_cannot_read_files(daemon, folder):
    with pytest.raises(ServerError, match=r"400 .*an uploaded model cannot read the file"):
        daemon.upload("reader", external(folder / "data" / "w.bin", offset=5))


@pytest.mark.parametrize(
    "weight",
    [
        helper.make_tensor("w", TensorProto.FLOAT, [3], [1, 0, 3]),
        helper.make_sparse_tensor(
            numpy_helper.from_array(np.float32([1, 3]), "w"), numpy_helper.from_array(np.array([0, 2])), [3]
        ),
    ],
)
def test_weights_may_be_lists_or_sparse(run_onnx, weight):
    assert run_onnx(adding(weight), FEEDS)["y"].tolist() == [11, 20, 33]


def test_every_unsupported_op_is_listed_at_once(daemon):
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1, "acme": 1]>
        main (bool c, float x) => (float y) {
            a = Twist(x)
            b = local.Wrapper(a)
            y = If(c) <then_branch = yes () => (float t) { t = acme.Bend(b) },
                       else_branch = no () => (float e) { e = Twist(b) }>
        }
        <domain: "local", opset_import: ["acme": 1]>
        Wrapper (x) => (y) { y = acme.Fold(x) }""")
    with pytest.raises(ServerError) as refusal:
        daemon.upload("lacking", model)
    assert sorted(refusal.value.message.split("unsupported ops: ")[1].split(", ")) == [
        "Twist",
        "acme.Bend",
        "acme.Fold",
    ]


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (21, "y = Relu <tilt = 1> (x)", "unknown attribute 'tilt'"),
        (21, "y = Cast <to = 14> (x)", "complex64 is not supported"),
        (21, "y = Add(x, absent)", "'absent' is used, but nothing makes it"),
        (21, "a = Add(x, y) y = Relu(a)", "'a' depends on itself"),
        (21, "y = Relu(x) y = Neg(x)", "given to two values"),
        (99, "y = Relu(x)", "opset 99 of ai.onnx is not supported"),
    ],
)
def test_a_malformed_graph_is_refused_with_its_cause(daemon, opset, body, message):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> main (float x) => (float y) {{ {body} }}'
    with pytest.raises(ServerError, match=f"400 .*{message}"):
        daemon.upload("malformed", parser.parse_model(text))


VARIED = parser.parse_model("""
    <ir_version: 10, opset_import: ["": 17, "ai.onnx.ml": 3]>
    main (float[N, 2] x) => (float[N, 2] y, int64[N, 1] i) <float[2] w = {1, 2}, int64 n = {2}, int64[1] k = {1}> {
        y = Loop(n, , x) <body = step (int64 t, bool c, float[N, 2] v) => (bool d, float[N, 2] u) {
            d = Identity(c)
            u = Mul(v, w)
        }>
        s = ai.onnx.ml.Scaler <offset = [0.5], scale = [2.0, 3.0]> (y)
        best, i = TopK <axis = 1> (s, k)
    }""").SerializeToString()


def test_a_file_cut_anywhere_is_refused(daemon):
    daemon.upload("cut", VARIED)
    # A file that lacks only its last opset is whole.
    for size in range(len(VARIED) - len(helper.make_opsetid("ai.onnx.ml", 3).SerializeToString()) - 2):
        assert daemon.request("PUT", "/api/v1/models/cut", VARIED[:size]).status == 400, size


def damage(daemon, content, feeds, random, rounds):
    for _ in range(rounds):
        damaged = bytearray(content)
        for position in random.integers(0, len(content), random.integers(1, 3)):
            damaged[position] = random.choice([0, 1, 2, 3, 127, 255, random.integers(256)])
        try:
            daemon.upload("damaged", bytes(damaged))
            daemon.infer("damaged", feeds, timeout=200_000)
        except ServerError as error:
            assert error.status in (400, 404, 413, 504), error


def test_a_damaged_file_is_refused_or_runs(daemon):
    damage(daemon, VARIED, {"x": np.ones((3, 2), np.float32)}, np.random.default_rng(0), 300)


@pytest.mark.full
def test_damaged_backend_models_are_refused_or_run(daemon):
    from tests.conformance import backend

    random = np.random.default_rng(0)
    for case in backend.cases():
        if not backend.departure(case.name) and "expanded" not in case.name:
            model, feeds, _ = backend.load(case)
            damage(daemon, model.SerializeToString(), feeds, random, 8)


@pytest.mark.full
@pytest.mark.parametrize("apart", [False, True])
def test_loading_needs_little_more_memory_than_the_weights(serve, tmp_path, apart):
    weights = {f"w{index}": np.full((1024, 4096), index, np.float32) for index in range(16)}
    nodes = [helper.make_node("Gather", [name, "i"], [f"{name}_row"]) for name in weights]
    model = oracle.make_model(nodes, {"i": np.array(0)}, [node.output[0] for node in nodes], weights)
    onnx.save(model, tmp_path / "tables.onnx", save_as_external_data=apart)
    daemon = serve(tmp_path / "tables.onnx")
    assert daemon.infer("tables", {"i": np.array(5)})["w7_row"][0] == 7
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    assert peak < 1.25 * sum(weight.nbytes for weight in weights.values())
