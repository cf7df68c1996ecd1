"""TensorFlow itself as the reference. Importing this takes many seconds, so only full tests and benchmarks do."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow.core.protobuf import config_pb2

from tests.support.client import Arrays

v1 = tf.compat.v1


def plain(value: Any) -> np.ndarray:
    """A result as tensord's client gives it: strings are str."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype != object:
        return array
    return np.array([item.decode(errors="surrogateescape") for item in array.flat], object).reshape(array.shape)


class Reference:
    """A session on one thread, over a SavedModel's folder, a GraphDef's file, or a GraphDef."""

    def __init__(self, model: Any, optimise: bool = True) -> None:
        config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
        config.graph_options.rewrite_options.disable_meta_optimizer = not optimise
        self.session = v1.Session(graph=tf.Graph(), config=config)
        with self.session.graph.as_default():
            if isinstance(model, Path) and model.is_dir():
                self.signatures = v1.saved_model.load(self.session, ["serve"], str(model)).signature_def
            else:
                graph = v1.GraphDef.FromString(model.read_bytes()) if isinstance(model, Path) else model
                tf.import_graph_def(graph, name="")

    def run(self, feeds: Mapping[str, Any], fetches: Any) -> Arrays:
        def full(name: str) -> str:
            return name if ":" in name else f"{name}:0"

        results = self.session.run({name: full(name) for name in fetches}, {full(k): v for k, v in feeds.items()})
        return {name: plain(value) for name, value in results.items()}

    def call(self, feeds: Mapping[str, Any], signature: str = "serving_default") -> Arrays:
        ports = self.signatures[signature]
        fetches = {key: port.name for key, port in ports.outputs.items()}
        results = self.run({ports.inputs[key].name: value for key, value in feeds.items()}, fetches.values())
        return {key: results[name] for key, name in fetches.items()}

    def bound(self, feeds: Mapping[str, Any]) -> Callable[[], object]:
        """The default signature, by the quickest way that Python has into a session."""
        ports = self.signatures["serving_default"]
        options = config_pb2.CallableOptions(
            feed=[ports.inputs[key].name for key in feeds], fetch=[port.name for port in ports.outputs.values()]
        )
        run, values = self.session._make_callable_from_options(options), list(feeds.values())
        return lambda: run(*values)


def tfjs_graph(path: Path) -> Any:
    """A TensorFlow.js graph-model as the GraphDef that it was converted from, with its weights as they are stored."""
    model = json.loads(path.read_text())
    graph = json_format.ParseDict(model["modelTopology"], v1.GraphDef(), ignore_unknown_fields=True)
    nodes = {node.name: node for node in graph.node}
    for group in model["weightsManifest"]:
        data, offset = b"".join((path.parent / shard).read_bytes() for shard in group["paths"]), 0
        for spec in group["weights"]:
            how = spec.get("quantization", spec)
            stored = np.frombuffer(data, how["dtype"], int(np.prod(spec["shape"])), offset)
            offset += stored.nbytes
            value = stored * np.float64(how["scale"]) + how["min"] if "scale" in how else stored
            tensor = tf.make_tensor_proto(value.astype(spec["dtype"]).reshape(spec["shape"]))
            nodes[spec["name"]].attr["value"].tensor.CopyFrom(tensor)
    for node in list(graph.node):
        if "fused_ops" in node.attr:
            _unfuse(graph, node)
    return graph


def _unfuse(graph: Any, node: Any) -> None:
    """The node keeps its name, and becomes the last of the ops that it stood for."""
    operands = list(node.input[2:])
    del node.input[2:]
    ops = [op.decode() for op in node.attr["fused_ops"].list.s]
    node.op = node.op.removeprefix("_").removeprefix("Fused")
    for name in ("fused_ops", "num_args", "epsilon", "leakyrelu_alpha"):
        node.attr.pop(name, None)
    for op in ops:
        before = graph.node.add()
        before.CopyFrom(node)
        before.name = f"{node.name}/before_{op}"
        inputs = [before.name, *([operands.pop(0)] if op == "BiasAdd" else [])]
        node.CopyFrom(v1.NodeDef(name=node.name, op=op, input=inputs, attr={"T": before.attr["T"]}))
