"""Random graphs with a state, and a daemon that keeps it."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from tests.support.daemon import Daemon
from tests.support.random_graphs.graph import ROWS, RandomGraph

STATE, NEXT = "state", "next"


def add_state(g: RandomGraph, like: str) -> int:
    """Declares zeros of the shape of `like`, but for one free axis, which starts at size 1. Gives that axis."""
    shape = g.shape(like)
    free: int = g.pick(*(axis for axis, size in enumerate(shape) if size % ROWS == 0 or size == 1))
    g.values[STATE] = np.zeros(shape, np.float32)
    g.inputs[STATE] = (np.dtype(np.float32), ["free" if axis == free else size for axis, size in enumerate(shape)])
    return free


def keep(g: RandomGraph, x: str) -> None:
    g.nodes.append(helper.make_node("Identity", [x], [NEXT]))
    g.fetch(NEXT)


def sequence(stream: int, step: int, steps: int) -> dict[str, int]:
    return {"sequence_id": stream + 1, "sequence_start": step == 0, "sequence_end": step == steps - 1}


def streaming_daemon(folder: Path) -> Daemon:
    """`--state` needs a model to start with."""
    g = RandomGraph(0, 0, 0)
    x = g.feed(g.normal(1))
    add_state(g, x)
    g.fetch(g.Add(x, STATE))
    keep(g, x)
    onnx.save(g.model(), folder / "first.onnx")
    return Daemon(folder, "--threads", "1", "--state", f"{STATE}={NEXT}")
