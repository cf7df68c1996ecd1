"""JSON graphs as Python values."""

from typing import Any

Node = dict[str, Any]


def node(name: str, op: str, *inputs: Any, **keys: Any) -> Node:
    return {"name": name, "op": op, **({"inputs": list(inputs)} if inputs else {}), **keys}


def graph(*nodes: Node, outputs: Any = None, **keys: Any) -> dict[str, Any]:
    """A graph or a subgraph. Its output is its last node unless `outputs` says otherwise."""
    return {"nodes": list(nodes), "outputs": [nodes[-1]["name"]] if outputs is None else outputs, **keys}


def chain(length: int) -> dict[str, Any]:
    """x plus `length`, one node at a time, listed last to first."""
    names = ["x", *(f"n{index}" for index in range(length))]
    steps = [node(names[index + 1], "Add", names[index], 1) for index in reversed(range(length))]
    return graph(*steps, node("x", "Input", dtype="int64", shape=[]), outputs={"y": names[-1]})
