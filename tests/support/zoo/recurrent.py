"""Two bidirectional recurrent layers with seeded weights, exported from PyTorch. They take 100 steps of 64 features."""

import functools
from pathlib import Path

import numpy as np

from tests.support import zoo
from tests.support.zoo.pytorch import export_module

sequences = zoo.normal_input("x", 100, 64)


def export_layers(cell: str, target: Path) -> None:
    import torch

    torch.manual_seed(0)
    layers = getattr(torch.nn, cell)(64, 128, num_layers=2, bidirectional=True, batch_first=True)
    sample = sequences(np.random.default_rng(0))
    export_module(layers, lambda model, x: model(x)[0], sample, {"x": {0: "batch", 1: "steps"}}, target)


for _cell in ("LSTM", "GRU"):
    zoo.model(_cell.lower(), sequences)(functools.partial(export_layers, _cell))
