"""A seeded ensemble of full trees, in the form that XGBoost's exporter writes."""

from pathlib import Path

import numpy as np
import onnx

from tests.support import zoo
from tests.support.oracle import make_model

TREES, DEPTH, FEATURES = 300, 6, 32


@zoo.model("trees", zoo.normal_input("x", FEATURES))
def trees(target: Path) -> None:
    random = np.random.default_rng(0)
    tree, node = np.divmod(np.arange(TREES * (2 ** (DEPTH + 1) - 1)), 2 ** (DEPTH + 1) - 1)
    leaf = node >= 2**DEPTH - 1
    ensemble = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree,
        nodes_nodeids=node,
        nodes_modes=np.where(leaf, "LEAF", "BRANCH_LT").tolist(),
        nodes_featureids=random.integers(0, FEATURES, node.size),
        nodes_values=random.normal(0, 0.7, node.size),
        nodes_truenodeids=np.where(leaf, 0, 2 * node + 1),
        nodes_falsenodeids=np.where(leaf, 0, 2 * node + 2),
        target_treeids=tree[leaf],
        target_nodeids=node[leaf],
        target_ids=np.zeros(leaf.sum(), np.int64),
        target_weights=random.normal(0, 0.1, leaf.sum()),
    )
    model = make_model([ensemble], {"x": (np.float32, ["batch", FEATURES])}, ["y"], opset=17)
    onnx.save(onnx.shape_inference.infer_shapes(model), target)
