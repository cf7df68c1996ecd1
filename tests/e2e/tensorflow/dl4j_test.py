"""Frozen TensorFlow 1 graphs with the outputs that their authors recorded."""

import csv
import json
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support.client import ServerError, from_native
from tests.support.daemon import tensord

RANDOM_OPS = {"RandomUniform", "Multinomial"}
# TopKV2 with sorted=False promises no order.
UNORDERED = "topk/rank2_k5"


@dataclass
class Case:
    name: str
    model: Path
    ops: set
    feeds: dict
    expected: dict


def read_tensors(folder, kind):
    """The words of each tensor, by name, in its shape where that was recorded in full."""
    tensors = {}
    for file in sorted(folder.rglob(f"*.{kind}.csv")):
        name = file.relative_to(folder).as_posix().removesuffix(f".{kind}.csv").replace("____", "/")
        words = np.array(file.read_text().split())
        shape = [int(float(size)) for size in re.split(r"[\s,]+", file.with_suffix(".shape").read_text()) if size]
        scalar = shape == [0] and words.size == 1
        tensors[re.sub(r"\.(\d+)$", r":\1", name)] = words.reshape([] if scalar else shape)
    return tensors


def numbers(words):
    return np.char.replace(np.char.replace(words, "True", "1"), "False", "0").astype(float) if words.size else words


def read_cases(index, root):
    with index.open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for row in rows:
        folder = root / row["case"]
        dtypes = dict(re.findall(r"(\S+):0 (\w+)\[", row["inputs"]))
        feeds = {
            name: numbers(words).astype(dtypes[name]) for name, words in read_tensors(folder, "placeholder").items()
        }
        yield Case(
            row["case"], folder / "frozen_model.pb", set(row["ops"].split()), feeds, read_tensors(folder, "prediction")
        )


def by_index(top):
    """Rows of values and then rows of their indices, with each pair moved to its index."""
    order = np.argsort(np.split(top, 2)[1])
    return np.take_along_axis(top, np.concatenate([order, order]), 1)


def check(case, outputs):
    for name, words in case.expected.items():
        assert outputs[name].shape == words.shape, f"{case.name}: {name}"
        if words.size:
            actual, expected = outputs[name].astype(float), numbers(words)
            if case.name == UNORDERED:
                actual, expected = by_index(actual), by_index(expected)
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, err_msg=f"{case.name}: {name}")


def run_served(daemon, case):
    daemon.upload("dl4j", case.model.read_bytes())
    return daemon.run("dl4j", case.feeds, case.expected)


def run_plain(case, folder):
    arguments = [f"--fetch={name}" for name in case.expected]
    for name, value in case.feeds.items():
        np.save(folder / f"{name}.npy", value)
        arguments.append(f"--feed={name}={folder / name}.npy")
    result = tensord("run", case.model, "--plain", *arguments)
    assert result.returncode == 0, f"{case.name}: {result.stderr}"
    return {name: from_native(tensor) for name, tensor in json.loads(result.stdout)["outputs"].items()}


@pytest.fixture(scope="module")
def control_flow(corpus):
    root = corpus / "dl4j-tf1-control-flow"
    return list(read_cases(root / "INDEX.tsv", root))


@pytest.fixture(scope="module")
def single_ops(corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("dl4j")
    with tarfile.open(corpus / "dl4j-tf1-ops" / "cases.tar.gz") as archive:
        archive.extractall(root, filter="data")
    return list(read_cases(corpus / "dl4j-tf1-ops" / "INDEX.tsv", root))


@pytest.mark.parametrize("folding", [True, False])
def test_control_flow_graphs_give_the_recorded_outputs(daemon, control_flow, tmp_path, folding):
    deterministic = [case for case in control_flow if not case.ops & RANDOM_OPS]
    assert len(deterministic) == 112
    for case in deterministic:
        check(case, run_served(daemon, case) if folding else run_plain(case, tmp_path))


@pytest.mark.full
def test_single_ops_give_the_recorded_outputs_or_are_refused_by_name(daemon, single_ops):
    refused = 0
    for case in (case for case in single_ops if not case.ops & RANDOM_OPS):
        try:
            check(case, run_served(daemon, case))
        except ServerError as error:
            assert error.message.removeprefix("unsupported ops: ") in case.ops, f"{case.name}: {error}"
            refused += 1
    assert len(single_ops) == 1210
    assert refused <= 21


@pytest.mark.full
def test_random_graphs_match_tensorflow_in_distribution(daemon, control_flow, single_ops):
    """Each element's mean over many runs, against TensorFlow's, within six standard errors."""
    import tensorflow as tf

    runs = 400
    cases = [case for case in control_flow + single_ops if case.ops & RANDOM_OPS]
    assert len(cases) == 17
    for case in cases:
        (name,) = case.expected
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(case.model.read_bytes()), name="")
            theirs = np.stack([session.run(f"{name}:0") for _ in range(runs)])
        daemon.upload("dl4j", case.model.read_bytes())
        ours = np.stack([daemon.run("dl4j", {}, [name])[name] for _ in range(runs)])
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), case.name
        for power in (1, 2):
            a, b = ours.astype(float) ** power, theirs.astype(float) ** power
            error = np.sqrt((a.var(axis=0) + b.var(axis=0)) / runs)
            assert (np.abs(a.mean(axis=0) - b.mean(axis=0)) <= 6 * error + 1e-5).all(), case.name
