"""Models that others made, and PyTorch's exports of well-known ones, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support import oracle, paths, zoo
from tests.support.zoo import classical, detectors, exports

DTYPE_OF_ORT = {"float": np.float32, "double": np.float64, "string": object}


def made_up(random, port, open_size):
    name = port.type.removeprefix("tensor(").removesuffix(")")
    shape = [dim if isinstance(dim, int) else open_size for dim in port.shape]
    if name in ("float", "double"):
        return random.normal(size=shape).astype(DTYPE_OF_ORT[name])
    numbers = random.integers(0, 2, shape)
    return numbers.astype(str).astype(object) if name == "string" else numbers.astype(name)


def assert_same_answers(actual, expected):
    """Where ONNX Runtime gives a list of maps, tensord gives their values and keys."""
    for name, maps in expected.items():
        if isinstance(maps, list):
            keys = actual.pop(f"{name}_keys").tolist()
            assert [set(row) for row in keys] == [set(row) for row in maps]
            expected[name] = np.float32([[row[key] for key in keys[0]] for row in maps])
    oracle.assert_outputs_close(actual, expected)


@pytest.mark.parametrize(
    "path", sorted(paths.CORPUS.rglob("*.onnx")), ids=lambda path: str(path.relative_to(paths.CORPUS))
)
def test_corpus(serve, daemon, path):
    session = oracle.open_session(path, optimise=False)
    random = np.random.default_rng(0)
    feeds = {port.name: made_up(random, port, 12) for port in session.get_inputs()}
    if path.stem == "silero_vad":
        feeds = zoo.feeds("silero-vad", batch=2)
    elif path.parent.name == "yunet":
        feeds = zoo.feeds("yunet", side=96 if "dynamic" in path.stem else 320)
    if path.parent.name == "external_data":
        daemon = serve(path)
    else:
        daemon.upload(path.stem, path.read_bytes())
    assert_same_answers(daemon.infer(path.stem, feeds), oracle.run_reference(session, feeds))


def check_model(serve, name, sizes, tolerances=None):
    daemon, session = serve(zoo.path(name)), oracle.open_session(zoo.path(name), optimise=False)
    for size in sizes:
        feeds = zoo.feeds(name, **size)
        expected = oracle.run_reference(session, feeds)
        assert all(np.abs(value).max() > 1e-3 for value in expected.values()), "the outputs are too small to compare"
        actual = daemon.infer(name, feeds)
        assert actual.keys() == expected.keys()
        for output, value in expected.items():
            oracle.assert_close(actual[output], value, (tolerances or {}).get(output, oracle.TOLERANCE), output)


@pytest.mark.full
@pytest.mark.parametrize("name", exports.names(exports.PRETRAINED | exports.ARCHITECTURES))
def test_pytorch_export(serve, name):
    # DETR's boxes magnify rounding. From PyTorch in float64, ONNX Runtime is 4e-5 away unoptimised and 8e-5 optimised,
    # and tensord 1.1e-4; on the logits all three are within 2e-6.
    tolerances = {"pred_boxes": 3e-4} if name.startswith("detr") else None
    check_model(serve, name, [{"batch": 1, "length": 9}, {"batch": 2, "length": 37}], tolerances)


@pytest.mark.full
@pytest.mark.parametrize("name", detectors.DETECTORS)
def test_detector(serve, name):
    check_model(serve, name, [{"length": 12}, {"length": 21}])


@pytest.mark.full
def test_piper_voice(serve):
    check_model(serve, "piper", [{"length": 7}, {"length": 60}])


@pytest.mark.full
@pytest.mark.parametrize("name", exports.OPTIMISED)
def test_optimised_export(serve, name):
    check_model(serve, f"{name}-optimised", [{"batch": 1, "length": 9}, {"batch": 3, "length": 37}])


@pytest.mark.full
@pytest.mark.parametrize("name", classical.PIPELINES)
def test_classical_pipeline(daemon, name):
    daemon.upload(name, zoo.path(name).read_bytes())
    for batch in 1, 200:
        feeds = zoo.feeds(name, batch=batch)
        assert_same_answers(daemon.infer(name, feeds), oracle.run_reference(zoo.path(name), feeds))
