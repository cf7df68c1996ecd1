"""Checks that includes run one way: each folder may include only itself and those listed before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ENGINE = [
    "base",
    "kernels",
    "tensor",
    "graph",
    "ops",
    "import",
    "passes",
    "exec",
    "store",
    "scope",
    "service",
    "training",
]
LAYERS = [*(f"engine/{folder}/" for folder in ENGINE), "api/", "server/"]
# Libraries that only one part may know of.
CONFINED = {"cblas.h": "engine/kernels/", "sqlite3.h": "engine/store/", "libpq-fe.h": "engine/store/"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: str) -> int | None:
    return next((index for index, layer in enumerate(LAYERS) if path.startswith(layer)), None)


def faults(root: Path) -> Iterator[str]:
    for file in sorted(file for top in ("engine", "api", "server") for file in (root / top).rglob("*.[ch]")):
        name = file.relative_to(root).as_posix()
        own = layer_of(name)
        if own is None:
            yield f"{name}: is in none of the layers"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            header = match[1]
            if ".." in header or header.startswith("tests/") or (layer_of(header) or 0) > own:
                yield f"{name}:{number}: {LAYERS[own]} may not include {header}"
            if not name.startswith(CONFINED.get(header, "")):
                yield f"{name}:{number}: only {CONFINED[header]} may include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parents[1])) or 0)
