"""The kernel tests, for instruction sets that this machine may lack."""

import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = {"neon": ["make", "aarch64-linux-gnu-gcc", "qemu-aarch64"], "portable16": ["make", "cc"]}


@pytest.mark.full
@pytest.mark.parametrize("instruction_set", TOOLS)
def test_kernels(instruction_set):
    if missing := [tool for tool in TOOLS[instruction_set] if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")
    result = subprocess.run(
        [Path(__file__).with_name("run.sh"), instruction_set], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
