"""Models from the corpus, under names of their own."""

import shutil
from pathlib import Path

import numpy as np

from tests.support import zoo
from tests.support.client import Arrays
from tests.support.paths import in_corpus


def audio_chunk(random: np.random.Generator, batch: int = 1) -> Arrays:
    """64 samples of context and 512 new ones at 16 kHz, in the middle of a stream."""
    return {
        "input": random.normal(0, 0.1, (batch, 576)).astype(np.float32),
        "state": random.normal(0, 0.1, (2, batch, 128)).astype(np.float32),
        "sr": np.array(16000, np.int64),
    }


def photo(random: np.random.Generator, batch: int = 1, side: int = 320) -> Arrays:
    return {"input": random.uniform(0, 255, (batch, 3, side, side)).astype(np.float32)}


@zoo.model("silero-vad", audio_chunk)
def silero_vad(target: Path) -> None:
    shutil.copyfile(in_corpus("silero-vad/silero_vad.onnx"), target)


@zoo.model("yunet", photo)
def yunet(target: Path) -> None:
    shutil.copyfile(in_corpus("yunet/yunet_n_dynamic.onnx"), target)


@zoo.model("mnist", zoo.normal_input("Input3", 1, 28, 28))
def mnist(target: Path) -> None:
    shutil.copyfile(in_corpus("mnist/mnist.onnx"), target)
