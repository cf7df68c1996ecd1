"""ONNX's own backend tests, over HTTP and at ONNX's own tolerances."""

import numpy as np
import onnx
import pytest

from tests.conformance import backend
from tests.support import paths
from tests.support.client import ServerError


@pytest.mark.parametrize("case", backend.cases(), ids=lambda case: case.name)
def test_backend(daemon, case):
    departure = backend.departure(case.name)
    if departure and departure.refusal:
        with pytest.raises(ServerError, match=departure.refusal):
            daemon.upload("backend", onnx.load(case / "model.onnx"))
        return
    model, feeds, expected = backend.load(case)
    daemon.upload("backend", model)
    outputs = daemon.infer("backend", feeds)
    assert outputs.keys() == expected.keys()
    for name, wanted in expected.items():
        actual = outputs[name]
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), name
        if departure:
            continue
        if "float" in wanted.dtype.name:
            tolerance = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), tolerance, 1e-7, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=name)


def test_the_manual_gives_the_tally_and_every_departure():
    page = " ".join((paths.ROOT / "docs" / "ops.md").read_text().split())
    names = [case.name for case in backend.cases()]
    for entry in backend.DEPARTURES:
        count = sum(backend.departure(name) is entry for name in names)
        assert f"| {count} | {entry.reason} |" in page
    assert f"passes {sum(not backend.departure(name) for name in names):,} of the {len(names):,}" in page
