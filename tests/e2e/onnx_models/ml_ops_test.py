"""The ops of ai.onnx.ml on seeded cases, against ONNX Runtime."""

from statistics import NormalDist

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support import oracle
from tests.support.client import ServerError

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Few enough that features often equal thresholds.
VALUES = [-np.inf, -3.5, -1, -1e-45, -0.0, 0, 1e-45, 0.1, float(np.nextafter(np.float32(0.1), 1)), 1, 2, 3e38, np.inf]
FEATURES = 5


def ml_model(op, feeds, outputs=("y",), version=3, **attributes):
    node = helper.make_node(op, feeds, outputs, domain="ai.onnx.ml", **attributes)
    model = oracle.make_model([node], {name: (x.dtype, [None, *x.shape[1:]]) for name, x in feeds.items()}, outputs)
    model.opset_import[1].version = version
    return model


def grow(random, trees, leaves, targets, votes, prefix="target", modes=MODES, weights=None):
    """The attributes of ragged trees. `votes` of a tree's number gives the targets of each of its leaves."""
    nodes, cast = [], []
    for tree in range(trees):
        children, open_nodes = {}, [0]
        for _ in range(random.integers(leaves // 2, leaves)):
            parent = open_nodes.pop(random.integers(len(open_nodes)) if random.random() < 0.7 else -1)
            children[parent] = (2 * len(children) + 1, 2 * len(children) + 2)
            open_nodes += children[parent]
        for node in range(2 * len(children) + 1):
            mode = modes[random.integers(len(modes))] if node in children else "LEAF"
            nodes.append((tree, node, mode, *children.get(node, (0, 0))))
        cast += [(tree, leaf, target % targets) for leaf in open_nodes for target in votes(tree)]
    names = ["treeids", "nodeids", "modes", "truenodeids", "falsenodeids"]
    return {
        **{f"nodes_{name}": column for name, column in zip(names, zip(*nodes, strict=True), strict=True)},
        **{
            f"{prefix}_{name}": column
            for name, column in zip([*names[:2], "ids"], zip(*cast, strict=True), strict=True)
        },
        "nodes_featureids": random.integers(0, FEATURES, len(nodes)),
        "nodes_values": random.choice(VALUES, len(nodes)),
        "nodes_missing_value_tracks_true": random.integers(0, 2, len(nodes)),
        f"{prefix}_weights": (weights or random.normal)(size=len(cast)),
    }


def rows(random, count, dtype=np.float32):
    return {"x": random.choice(np.float32([*VALUES, np.nan, np.nan, 0.5]), (count, FEATURES)).astype(dtype)}


@pytest.mark.parametrize(
    ("trees", "leaves", "targets", "votes", "aggregate", "dtype"),
    [
        (19, 12, 1, lambda tree: [0], "SUM", np.float32),
        (16, 70, 1, lambda tree: [0], "AVERAGE", np.float64),
        (8, 300, 1, lambda tree: [0], "SUM", np.float32),
        (30, 6, 3, lambda tree: [tree], "SUM", np.float32),
        (9, 20, 3, lambda tree: [0, 1, 2], "AVERAGE", np.float32),
        (9, 9, 3, lambda tree: [tree], "MIN", np.float32),
        (3, 1, 2, lambda tree: [0, 1], "MAX", np.float64),
    ],
)
def test_tree_regressors_route_every_value_alike(check_onnx, trees, leaves, targets, votes, aggregate, dtype):
    random = np.random.default_rng(trees)
    attributes = grow(random, trees, leaves, targets, votes) | {"base_values": random.normal(size=targets)}
    feeds = rows(random, 150, dtype)
    model = ml_model("TreeEnsembleRegressor", feeds, n_targets=targets, aggregate_function=aggregate, **attributes)
    together = check_onnx(model, feeds, 1e-6)["y"]
    np.testing.assert_array_equal(check_onnx(model, {"x": feeds["x"][77:78]}, 1e-5)["y"], together[77:78])


@pytest.mark.parametrize(
    ("labels", "votes", "transform", "positive"),
    [
        ([7, 9], lambda tree: [0], "LOGISTIC", False),
        (["no", "yes"], lambda tree: [0], "NONE", True),
        (["a", "b", "c"], lambda tree: [tree], "SOFTMAX", False),
        ([3, 1, 2], lambda tree: [0, 1, 2], "NONE", True),
        ([0, 1, 2, 3], lambda tree: [0, 1, 3], "SOFTMAX_ZERO", True),
    ],
)
def test_tree_classifiers(check_onnx, labels, votes, transform, positive):
    random = np.random.default_rng(0)
    weights = (lambda size: random.uniform(0, 0.1, size)) if positive else None
    attributes = grow(random, 10, 8, len(labels), votes, "class", weights=weights)
    attributes["classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"] = labels
    feeds = rows(random, 70)
    check_onnx(ml_model("TreeEnsembleClassifier", feeds, ["label", "p"], post_transform=transform, **attributes), feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_and_thresholds_keep_the_precision_of_the_input(run_onnx, dtype):
    above = np.nextafter(dtype(0.1), dtype(1))
    x = np.array([[0.1], [above], [2], [3], [4], [7], [np.nan]], dtype)
    tensors = {
        "nodes_modes": np.uint8([0, 6]),
        "nodes_splits": np.array([0.1, 0], dtype),
        "membership_values": np.array([7, 3, 2, 3, np.nan], dtype),
        "leaf_weights": np.array([10, 20, 30], dtype),
    }
    lists = {"nodes_featureids": [0, 0], "nodes_truenodeids": [0, 1], "nodes_trueleafs": [1, 1], "tree_roots": [0]}
    lists |= {"nodes_falsenodeids": [1, 2], "nodes_falseleafs": [0, 1], "nodes_missing_value_tracks_true": [0, 1]}
    attributes = lists | {name: numpy_helper.from_array(value) for name, value in tensors.items()}
    model = ml_model("TreeEnsemble", {"x": x}, version=5, n_targets=1, leaf_targetids=[0, 0, 0], **attributes)
    assert run_onnx(model, {"x": x})["y"].ravel().tolist() == [10, 30, 20, 20, 30, 20, 20]


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [0.001, 0.8],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "leads back to itself"),
        ({"nodes_falsenodeids": [5, 0, 0]}, "node that does not exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes numbered 1"),
        ({"nodes_featureids": [2, 0, 0]}, "at least 3 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "-1 is not the position of a feature"),
        ({"nodes_values": [0.0]}, "has 1 values, but needs 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'BRANCH' is not a mode"),
        ({"target_ids": [0, 1]}, "target 1 of 1"),
        ({"post_transform": "CUBE"}, "'post_transform' is 'CUBE'"),
    ],
)
def test_malformed_trees_are_refused(daemon, change, message):
    with pytest.raises(ServerError, match=f"400 .*{message}"):
        daemon.upload("bad", ml_model("TreeEnsembleRegressor", {"x": np.zeros((1, 2), np.float32)}, **STUMP | change))


def test_probit_is_exact(run_onnx):
    feeds = {"x": np.float32([[0, -1], [0, 1]])}
    y = run_onnx(ml_model("TreeEnsembleRegressor", feeds, post_transform="PROBIT", **STUMP), feeds)["y"]
    np.testing.assert_allclose(y.ravel(), [NormalDist().inv_cdf(p) for p in STUMP["target_weights"]], rtol=1e-6)


def model_cases():
    normal = np.random.default_rng(0).normal
    two = ["label", "scores"]
    for classes, transform in (1, "NONE"), (2, "LOGISTIC"), (4, "SOFTMAX"):
        linear = {"coefficients": normal(size=classes * FEATURES), "intercepts": normal(size=classes)}
        yield "LinearRegressor", ["y"], linear | {"targets": classes}
        labels = {"classlabels_strings": list("wxyz")[: max(classes, 2)], "post_transform": transform}
        yield "LinearClassifier", two, linear | labels
    for kernel, sizes in ("LINEAR", [2, 3]), ("POLY", [2, 1, 3]), ("RBF", [4, 2]), ("SIGMOID", [1, 2, 3, 2]):
        count, pairs = sum(sizes), len(sizes) * (len(sizes) - 1) // 2
        svm = {
            "kernel_type": kernel,
            "kernel_params": [0.2, 0.5, 3.0],
            "support_vectors": normal(size=count * FEATURES),
        }
        regressor = {"coefficients": normal(size=count), "rho": [0.3], "n_supports": count}
        yield "SVMRegressor", ["y"], svm | regressor | {"one_class": int(kernel == "POLY")}
        svm |= {"coefficients": normal(size=count * (len(sizes) - 1)), "rho": normal(size=pairs)}
        svm |= {"vectors_per_class": sizes, "classlabels_ints": list(range(5, 5 + len(sizes)))}
        yield "SVMClassifier", two, svm
        yield "SVMClassifier", two, svm | {"prob_a": normal(size=pairs), "prob_b": normal(size=pairs)}
    yield "Scaler", ["y"], {"offset": normal(size=FEATURES), "scale": normal(size=FEATURES)}
    yield "Binarizer", ["y"], {"threshold": 0.25}
    yield "FeatureVectorizer", ["y"], {"inputdimensions": [FEATURES + 2]}
    yield "FeatureVectorizer", ["y"], {"inputdimensions": [FEATURES - 2]}
    for norm in "MAX", "L1", "L2":
        yield "Normalizer", ["y"], {"norm": norm}


@pytest.mark.parametrize(("op", "outputs", "attributes"), list(model_cases()))
def test_numeric_ops(run_onnx, op, outputs, attributes):
    feeds = {"x": np.random.default_rng(1).normal(size=(20, FEATURES)).astype(np.float32)}
    feeds["x"][3] = 0
    model = ml_model(op, feeds, outputs, **attributes)
    oracle.assert_outputs_close(run_onnx(model, feeds), oracle.run_reference(model, feeds), 1e-5)


WORDS = np.array([["b", "é"], ["", "unknown"]], object)
WHOLE = np.array([[2**40, -1], [3, 0]])
REAL = np.float32([[np.nan, -0.0], [1.5, 7]])


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("LabelEncoder", WORDS, {"keys_strings": ["é", "b", ""], "values_floats": [1.0, 2.0, 3.0]}),
        ("LabelEncoder", WHOLE, {"keys_int64s": [2**40, 3], "values_strings": ["x", "y"], "default_string": "?"}),
        ("LabelEncoder", REAL, {"keys_floats": [np.nan, 0.0, 1.5], "values_int64s": [4, 5, 6], "version": 4}),
        ("LabelEncoder", WHOLE, {"classes_strings": ["p", "q"], "version": 1}),
        ("CategoryMapper", WORDS, {"cats_strings": ["b", "é"], "cats_int64s": [3, 9], "default_int64": 7}),
        ("CategoryMapper", WHOLE, {"cats_strings": ["b", "é"], "cats_int64s": [3, -1]}),
        ("OneHotEncoder", WORDS, {"cats_strings": ["é", "", "b"]}),
        ("OneHotEncoder", WHOLE.astype(np.float32), {"cats_int64s": [3, -1]}),
        ("Imputer", REAL, {"imputed_value_floats": [5.0, 6.0], "replaced_value_float": np.nan}),
        ("Imputer", WHOLE, {"imputed_value_int64s": [8], "replaced_value_int64": -1}),
    ],
)
def test_categorical_ops(run_onnx, op, x, attributes):
    model = ml_model(op, {"x": x}, **attributes)
    oracle.assert_outputs_close(run_onnx(model, {"x": x}), oracle.run_reference(model, {"x": x}), 0)


def test_an_unknown_category_can_be_an_error(run_onnx):
    with pytest.raises(ServerError, match=r"400 .*category that the model does not know"):
        run_onnx(ml_model("OneHotEncoder", {"x": WORDS}, cats_strings=["b"], zeros=0), {"x": WORDS})


def test_zip_map_gives_values_and_keys_row_by_row(daemon):
    feeds = {"x": np.float32([[0.25, 0.75], [1, 0]])}
    daemon.upload("zipped", ml_model("ZipMap", feeds, ["p"], classlabels_strings=["cat", "dog"]))
    for outputs in daemon.infer("zipped", feeds, binary=False), daemon.run("zipped", feeds):
        maps = [dict(zip(*row, strict=True)) for row in zip(outputs["p_keys"], outputs["p"], strict=True)]
        assert maps == [{"cat": 0.25, "dog": 0.75}, {"cat": 1, "dog": 0}]


@pytest.mark.parametrize(
    ("op", "attributes", "expected"),
    [
        ("DictVectorizer", {"int64_vocabulary": [9, 4, 1]}, [3, 0, 2]),
        ("CastMap", {}, [2, 1, 3]),
        ("CastMap", {"map_form": "SPARSE", "max_map": 4}, [0, 2, 0, 1]),
    ],
)
def test_a_map_is_fed_as_values_and_keys(run_onnx, op, attributes, expected):
    model = ml_model(op, {"x": REAL}, **attributes)
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(TensorProto.INT64, values))
    assert run_onnx(model, {"x": np.float32([1, 2, 3]), "x_keys": np.array([3, 1, 9])})["y"].tolist() == [expected]
