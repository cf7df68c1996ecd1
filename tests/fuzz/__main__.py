"""Runs fuzz targets, one after another. tests/fuzz/run.sh builds them first.

Each starts from its seeds, and from the inputs that earlier runs kept in the cache folder.
An input that breaks it is saved, and `--replay FILE` runs that one alone.
"""

import argparse
import hashlib
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz import seeds
from tests.support.paths import CACHE, ROOT

SANITIZERS = {
    # An allocation that is too large must fail as it would in service, and not end the run.
    "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=256:quarantine_size_mb=64",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
}


def _prepare(target: str, scratch: Path) -> None:
    (scratch / "seeds").mkdir()
    for seed in seeds.TARGETS[target]():
        (scratch / "seeds" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    (scratch / "models").mkdir()
    shutil.copy(ROOT / "examples/iris.onnx", scratch / "models")
    (scratch / "models/counter.json").write_text(json.dumps(seeds.COUNTER))


def _fuzz(target: str, options: argparse.Namespace) -> bool:
    kept = CACHE / "fuzz" / target
    kept.mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={options.seconds}", f"-max_len={seeds.LARGEST}", f"-artifact_prefix={kept}-"]
    flags += ["-timeout=120", "-rss_limit_mb=4096", "-malloc_limit_mb=2000000000", "-print_final_stats=1"]
    inputs = [path.resolve() for path in options.replay] or (["seeds"] if options.fresh else [kept, "seeds"])
    # In memory, since some targets write each input to files.
    with tempfile.TemporaryDirectory(prefix="tensord-fuzz-", dir="/dev/shm") as scratch:
        _prepare(target, Path(scratch))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        environment = os.environ | SANITIZERS | {"TENSORD_FUZZ": target}
        command = [options.program.resolve(), *flags, *inputs]
        result = subprocess.run(command, cwd=scratch, env=environment, stderr=subprocess.PIPE)
    log = result.stderr.decode(errors="replace")
    if result.returncode:
        print("\n".join(line for line in log.splitlines() if not re.match(r"#\d+\t", line))[-8000:])
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    runs, edges = (int([0, *re.findall(pattern, log)][-1]) for pattern in (r"executed_units: (\d+)", r"cov: (\d+)"))
    outcome = "FAILED" if result.returncode else "clean"
    print(f"{target}: {outcome} after {runs:,} inputs and {seconds:.0f} s of CPU, reaching {edges:,} edges", flush=True)
    return not result.returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/fuzz/run.sh", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(seeds.TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
    parser.add_argument("--fresh", action="store_true", help="neither use nor keep the inputs of other runs")
    parser.add_argument("--replay", type=Path, nargs="+", default=[], metavar="FILE")
    parser.add_argument("--program", type=Path, default=ROOT / "build-fuzz/fuzz")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(seeds.TARGETS):
        parser.error(f"there is no target {', '.join(unknown)}")
    return [_fuzz(target, options) for target in options.targets or seeds.TARGETS].count(False)


if __name__ == "__main__":
    sys.exit(main())
