"""Real streaming models, driven as their users drive them: Silero VAD over a recording, and a decoder with a cache."""

import wave
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.support.client import Arrays
from tests.support.oracle import open_session
from tests.support.paths import in_corpus
from tests.support.scopes import Scope

SILERO_STATE = ["--state", "state=stateN"]
CHUNK, CONTEXT = 512, 64


def speech() -> np.ndarray:
    """The corpus's recording: a minute at 16 kHz."""
    with wave.open(str(in_corpus("silero-vad/test.wav"))) as recording:
        return np.frombuffer(recording.readframes(recording.getnframes()), np.int16).astype(np.float32) / 32768


def speech_chunks(stream: int, count: int) -> list[Arrays]:
    """Feeds for Silero from the corpus's recording. Each stream starts at another place."""
    samples = speech()
    start = stream * 4099 % (len(samples) - count * CHUNK - CONTEXT)
    return [
        {"input": samples[None, at : at + CONTEXT + CHUNK], "sr": np.array(16000)}
        for at in range(start, start + count * CHUNK, CHUNK)
    ]


class Decoder:
    """An exported decoder whose inputs are ids, a mask and the cache, and whose outputs are logits and the cache."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self.session = open_session(path)
        self.logits, *self.present = (output.name for output in self.session.get_outputs())
        past = self.session.get_inputs()[2:]
        self.empty = {item.name: np.zeros((1, item.shape[1], 0, item.shape[3]), np.float32) for item in past}

    def state_options(self) -> list[str]:
        pairs = zip(self.empty.items(), self.present, strict=True)
        return [f"--state={name}={output}:{','.join(map(str, value.shape))}" for (name, value), output in pairs]

    def reference(self) -> Callable[[Arrays], np.ndarray]:
        """Steps through ONNX Runtime, carrying the cache along."""
        cache = dict(self.empty)

        def step(feeds: Arrays) -> np.ndarray:
            logits, *present = self.session.run(None, feeds | cache)
            cache.update(zip(self.empty, present, strict=True))
            return logits

        return step

    def served(self, scope: Scope) -> Callable[[Arrays], np.ndarray]:
        """Steps through a daemon that was started with `state_options`."""
        return lambda feeds: scope.client.infer(self.name, feeds, scope=scope.id)[self.logits]


def step_feeds(ids: list[int], total: int) -> Arrays:
    return {"input_ids": np.array([ids]), "attention_mask": np.ones((1, total), np.int64)}


def greedy(step: Callable[[Arrays], np.ndarray], prompt: list[int], count: int) -> list[int]:
    tokens, new = list(prompt), prompt
    for _ in range(count):
        new = [int(step(step_feeds(new, len(tokens)))[0, -1].argmax())]
        tokens += new
    return tokens[len(prompt) :]
