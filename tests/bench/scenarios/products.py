"""Models that spend their time in matrix products, attention and recurrent cells."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.bench import engine, served
from tests.bench.scenario import Row, Settings, scenario
from tests.support import oracle, zoo

REDUCED = ("--precision", "bf16")
REDUCED_TOLERANCE = 0.01

engine.add("mlp-large-8", "mlp-large", batch=8)
engine.add("mlp-large-64", "mlp-large", batch=64)
engine.add("silero-vad-32", "silero-vad", batch=32)
engine.add("minilm-16x16", "minilm", tokens=16, batch=16)
engine.add("distilgpt2-step", "distilgpt2")
engine.add("distilgpt2-prompt", "distilgpt2", tokens=64, past=1)
engine.add("whisper-encoder", "whisper-encoder")
engine.add("lstm", "lstm")
engine.add("gru", "gru")

served.add(
    "minilm-128-bf16",
    served.Workload(
        "MiniLM-L6, 128 tokens, JSON, bf16",
        "minilm",
        goal=2,
        sizes={"tokens": 128},
        connections=6,
        options=REDUCED,
        tolerance=REDUCED_TOLERANCE,
    ),
)


REDUCED_CASES: list[tuple[str, str, dict[str, int]]] = [
    ("MLP 256-1024-1024-10, batch 32", "mlp-large", {"batch": 32}),
    ("MiniLM-L6, 16 tokens", "minilm", {"tokens": 16}),
    ("MiniLM-L6, 128 tokens", "minilm", {"tokens": 128}),
    ("BERT-base, 128 tokens", "bert", {"tokens": 128}),
    ("DistilGPT-2, one token after 128", "distilgpt2", {}),
    ("Whisper-tiny's encoder", "whisper-encoder", {}),
    ("ResNet-50", "resnet50", {}),
]


@scenario("precision/bf16")
def reduced_precision(settings: Settings) -> Iterator[Row]:
    """What --precision bf16 gains over float32, and its largest error as a share of the largest output."""
    for label, model, sizes in REDUCED_CASES:
        path, feeds = zoo.path(model), zoo.feeds(model, **sizes)
        expected = oracle.run_reference(path, feeds)
        with tempfile.TemporaryDirectory() as folder:
            arguments = [str(path), *engine.feed_arguments(feeds, Path(folder))]
            actual = engine.answers([*arguments, *REDUCED], expected, Path(folder))
            full, reduced = (
                engine.tensord_microseconds([*arguments, *options], settings.seconds * engine.ROUND_SHARE)
                for options in ((), REDUCED)
            )
        error = max(abs(actual[name] - value).max() / abs(value).max() for name, value in expected.items())
        cells: dict[str, str | float] = {"float32, µs": full, "bf16, µs": reduced, "Error": f"{error:.3%}"}
        yield Row("Reduced precision, 1 thread", label, cells | {"Gain": f"{full / reduced:.2f}x"})
