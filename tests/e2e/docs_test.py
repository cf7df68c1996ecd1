"""Follows each page that asks for it, as its reader would, and checks the example clients against ONNX Runtime.

A block whose fence names a file is saved under that name. In a `console` block, each "$ command" is run and must print
the lines that follow it, where "..." stands for anything and white space does not count.
"""

import itertools
import os
import re
import shlex
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

from examples.voice.listen import CHUNK, CONTEXT, RATE, listen
from tests.support import oracle, streams, zoo
from tests.support.client import ServerError
from tests.support.daemon import Daemon, environment, wait_until
from tests.support.paths import BINARY, ROOT

MARKER = "<!-- The tests run the examples on this page. -->"
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if MARKER in page.read_text()]
STREAMING, EMBEDDINGS = ROOT / "docs/streaming.md", ROOT / "docs/embeddings.md"
BLOCK = re.compile(r"^```(\w+) *(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SERVE = re.compile(r"tensord serve (.*) &")
# curl draws a meter unless it writes to a terminal. It does here, then, only where the reader would see one.
CURL = 'curl() { command curl --no-progress-meter "$@"; }\n'
METERED = re.compile(r"curl (?!-s).*(\|| -o )")


def matches(expected, printed):
    pattern = ".*".join(re.escape(part) for part in "".join(expected.split()).split("..."))
    return re.fullmatch(pattern, "".join(printed.split()))


@pytest.fixture
def follow(serve, tmp_path, monkeypatch):
    """follow(page, daemon) works in a folder of its own, and gives the daemon: the page's own, if it starts one."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    variables = environment({"PATH": f"{BINARY.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"})

    def run(page, daemon=None):
        commands = []
        for language, file_name, text in BLOCK.findall(page.read_text()):
            if file_name:
                Path(file_name).write_text(text)
            commands += COMMAND.findall(text) if language == "console" else []
        assert commands
        for command, expected in commands:
            if start := SERVE.fullmatch(command):
                daemon = serve(*shlex.split(start[1]))
                continue
            script = command.replace("localhost:8000", f"127.0.0.1:{daemon.port}") if daemon else command
            shell = ["bash", "-c", script if METERED.match(script) else CURL + script]
            result = subprocess.run(shell, env=variables, capture_output=True, text=True, timeout=300)
            printed = result.stdout + result.stderr
            assert matches(expected, printed), f"$ {command}\nprinted:\n{printed}\nbut the page shows:\n{expected}"
        return daemon

    return run


@pytest.fixture(scope="module")
def examples():
    """One for all the pages, since a reader's scopes outlast the page that made them."""
    with Daemon(ROOT / "examples") as daemon:
        yield daemon


@pytest.mark.parametrize("page", [p for p in PAGES if p not in (STREAMING, EMBEDDINGS)], ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, follow, examples):
    follow(page, examples)


def test_links_lead_somewhere():
    for page in MANUAL:
        for file_name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file_name if file_name else page
            assert target.exists(), f"{page.name} links to {file_name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {file_name}#{anchor}"


def test_calls_outlast_a_crash(follow, corpus):
    Path("silero_vad.onnx").symlink_to(corpus / "silero-vad/silero_vad.onnx")
    with wave.open(str(corpus / "silero-vad/test.wav")) as whole, wave.open("test.wav", "w") as first_seconds:
        first_seconds.setparams(whole.getparams())
        first_seconds.writeframes(whole.readframes(5 * RATE))
    daemon = follow(STREAMING)
    sound = streams.speech()[: 4 * 20 * CHUNK].reshape(4, -1)
    steps = zip(*(listen(f"127.0.0.1:{daemon.port}", samples) for samples in sound), strict=True)
    heard = list(itertools.islice(steps, 10))
    daemon.kill()
    daemon.start()
    heard += steps

    session, state, expected = oracle.open_session(Path("silero_vad.onnx")), np.zeros((2, 4, 128), np.float32), []
    padded = np.pad(sound, [(0, 0), (CONTEXT, 0)])
    for start in range(0, sound.shape[1], CHUNK):
        feeds = {"input": padded[:, start : start + CONTEXT + CHUNK], "sr": np.array(RATE), "state": state}
        probabilities, state = session.run(None, feeds)
        expected.append(probabilities[:, 0])
    oracle.assert_close(np.array(heard, np.float32), np.array(expected))
    assert daemon.call("GET", "/api/v1/scopes")["scopes"] == []


@pytest.mark.full
def test_embeddings_are_right_before_and_after_the_model_is_replaced(follow):
    from examples.embeddings.similar import embed, tokenize

    def replace_model(name):
        Path("minilm.onnx").write_bytes(zoo.path(name).read_bytes())

    replace_model("minilm")
    zoo.download("Xenova/all-MiniLM-L6-v2", "tokenizer.json", Path("tokenizer.json"))
    daemon = follow(EMBEDDINGS)
    address = f"127.0.0.1:{daemon.port}"
    sentences = ["", "Naïve café, 東京", "many words " * 20]
    session = oracle.open_session(zoo.path("minilm"))
    means = np.array([session.run(None, tokenize([sentence]))[0][0].mean(0) for sentence in sentences])
    expected = means / np.linalg.norm(means, axis=1, keepdims=True)
    oracle.assert_close(embed(address, sentences), expected)

    daemon.headers["X-API-Key"] = Path("key").read_text().strip()
    with pytest.raises(ServerError, match=r"^400 "):
        daemon.infer("embed", zoo.feeds("minilm", tokens=513))
    assert "[1, 513]" in daemon.log

    replace_model("minilm-int8")
    wait_until(lambda: oracle.relative_error(embed(address, sentences), expected) > 1e-3, "the other model's answers")
    assert (embed(address, sentences) * expected).sum(1).min() > 0.95
