"""What a benchmark is. Each module in scenarios/ registers some: through served.add, engine.add or @scenario."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tests.bench import scenarios


@dataclass(frozen=True)
class Settings:
    seconds: float  # of one timed round
    rounds: int  # for each contender, taking turns; its best round counts
    quick: bool  # one core only
    peers: tuple[str, ...]  # real servers to try beside the baseline


@dataclass
class Row:
    """One line of a table. Rows with the same `table` print together, and their `cells` name the columns."""

    table: str
    label: str
    cells: dict[str, str | float] = field(default_factory=dict)
    ratio: float | None = None  # how many times better tensord is than the best peer
    goal: float | None = None  # for the ratio


Measure = Callable[[Settings], Iterable[Row]]
CORES = sorted(os.sched_getaffinity(0))

_scenarios: dict[str, Measure] = {}


def scenario(name: str) -> Callable[[Measure], Measure]:
    """Registers a function that yields rows. A name is "group/what", such as "state/durable-updates"."""

    def register(measure: Measure) -> Measure:
        _scenarios[name] = measure
        return measure

    return register


def all_scenarios() -> dict[str, Measure]:
    for module in pkgutil.iter_modules(scenarios.__path__):
        importlib.import_module(f"{scenarios.__name__}.{module.name}")
    return _scenarios


def pinned_to(cores: Iterable[int]) -> list[str]:
    """A command prefix."""
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


def note(text: str) -> None:
    """Progress and remarks, which stay out of the tables."""
    print(text, file=sys.stderr, flush=True)
