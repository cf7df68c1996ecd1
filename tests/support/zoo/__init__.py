"""Models by name, downloaded or exported on first use and then cached.

    path = zoo.path("resnet50")
    feeds = zoo.feeds("minilm", batch=2, tokens=16)

To add models, put a module in this folder that registers them with `@zoo.model`. Import heavy frameworks inside the
function, so that listing and using cached models does not need them.
"""

import fcntl
import functools
import importlib
import pkgutil
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.client import Arrays
from tests.support.paths import CACHE

Maker = Callable[[Path], None]
Sampler = Callable[..., Arrays]


@dataclass(frozen=True)
class Recipe:
    file_name: str
    make: Maker
    sample: Sampler | None


_recipes: dict[str, Recipe] = {}


def model(name: str, sample: Sampler | None = None, suffix: str = ".onnx") -> Callable[[Maker], Maker]:
    """Registers a function that writes one file or folder at the path it is given.

    `sample(random, **sizes)` makes feeds for it from a NumPy generator.
    """

    def register(make: Maker) -> Maker:
        _recipes[name] = Recipe(name + suffix, make, sample)
        return make

    return register


@functools.cache
def recipes() -> dict[str, Recipe]:
    for module in pkgutil.iter_modules(__path__):
        if module.name != "__main__":
            importlib.import_module(f"{__name__}.{module.name}")
    return _recipes


def path(name: str) -> Path:
    """The model's file or folder. tensord serves it as `name`."""
    recipe = recipes()[name]
    target = CACHE / recipe.file_name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=CACHE, prefix=".making-") as folder:
                recipe.make(Path(folder) / recipe.file_name)
                (Path(folder) / recipe.file_name).rename(target)
    return target


def feeds(name: str, seed: int = 0, **sizes: int) -> Arrays:
    sample = recipes()[name].sample
    assert sample, f"{name} has no sample feeds"
    return sample(np.random.default_rng(seed), **sizes)


def download(repository: str, file_name: str, target: Path) -> None:
    """Fetches one file from huggingface.co."""
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file_name), target)


def padding_mask(random: np.random.Generator, batch: int, tokens: int) -> np.ndarray:
    """The first row is full, and the others are padded."""
    lengths = np.append(tokens, random.integers(1, tokens + 1, batch - 1))
    return (np.arange(tokens) < lengths[:, None]).astype(np.int64)


def normal_input(name: str, *dims: int) -> Sampler:
    """A sampler for one float32 input of shape [batch, *dims]."""
    return lambda random, batch=1: {name: random.standard_normal((batch, *dims), dtype=np.float32)}
