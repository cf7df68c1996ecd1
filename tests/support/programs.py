"""Running other programs."""

import subprocess
from typing import Any


def output_of(*command: object, **options: Any) -> str:
    """What a command prints. If it fails, so does this, with the end of all that it said."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, (
        f"{command} exited with {result.returncode}:\n{result.stdout[-6000:]}{result.stderr[-6000:]}"
    )
    return result.stdout
