"""Runs the examples of each page that asks for it, against a daemon that serves examples/.

A block whose fence names a file is saved under that name. In a `console` block, each "$ command" is run and must print
the lines that follow it, where "..." stands for anything and white space does not count.
"""

import os
import re
import subprocess

import pytest

from tests.support.paths import BINARY, ROOT

MARKER = "<!-- The tests run the examples on this page. -->"
PAGES = [page for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))] if MARKER in page.read_text()]
BLOCK = re.compile(r"^```(\w+) *(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
CURL = 'curl() { command curl --silent --show-error "$@"; }\n'


def matches(expected, printed):
    pattern = ".*".join(re.escape(part) for part in "".join(expected.split()).split("..."))
    return re.fullmatch(pattern, "".join(printed.split()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, serve, tmp_path):
    daemon = serve(ROOT / "examples")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = {**os.environ, "PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    commands = 0
    for language, file_name, text in BLOCK.findall(page.read_text()):
        if file_name:
            (tmp_path / file_name).write_text(text)
        for command, expected in COMMAND.findall(text) if language == "console" else []:
            script = CURL + command.replace("localhost:8000", f"127.0.0.1:{daemon.port}")
            result = subprocess.run(
                ["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
            )
            printed = result.stdout + result.stderr
            assert matches(expected, printed), f"$ {command}\nprinted:\n{printed}\nbut the page shows:\n{expected}"
            commands += 1
    assert commands
