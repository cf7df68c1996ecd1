"""TensorFlow's models with no HTTP, beside TensorFlow's own session on one thread."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.bench.engine import ROUND_SHARE, answers, feed_arguments, median_microseconds, tensord_microseconds
from tests.bench.scenario import CORES, Row, Settings, scenario
from tests.support import oracle, zoo


def add(name: str, model: str, goal: float | None = None, twin: str | None = None) -> None:
    """`twin` is the same network as an ONNX file, and then the ratio is to tensord's time for that."""

    @scenario(f"tensorflow/{name}")
    def measure(settings: Settings) -> Iterator[Row]:
        from tests.support.tf_reference import Reference

        seconds, feeds, reference = settings.seconds * ROUND_SHARE, zoo.feeds(model), Reference(zoo.path(model))
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as twin_folder:
            arguments = [str(zoo.path(model)), *feed_arguments(feeds, Path(folder))]
            expected = reference.call(feeds)
            oracle.assert_outputs_close(answers(arguments, expected, Path(folder)), expected)
            session = reference.bound(feeds)
            timers = {
                "tensord": lambda: tensord_microseconds(arguments, seconds),
                "TensorFlow": lambda: median_microseconds(session, seconds),
            }
            if twin:
                images = {key: image.transpose(0, 3, 1, 2).copy() for key, image in feeds.items()}
                twin_arguments = [str(zoo.path(twin)), *feed_arguments(images, Path(twin_folder))]
                oracle.assert_outputs_close(answers(twin_arguments, expected, Path(twin_folder)), expected)
                timers["tensord on the ONNX twin"] = lambda: tensord_microseconds(twin_arguments, seconds)
            os.sched_setaffinity(0, CORES[:1])
            try:
                rounds = [[timer() for timer in timers.values()] for _ in range(settings.rounds)]
            finally:
                os.sched_setaffinity(0, CORES)
        best = [min(times) for times in zip(*rounds, strict=True)]
        cells: dict[str, str | float] = {f"{engine}, µs": time for engine, time in zip(timers, best, strict=True)}
        table = "A TensorFlow CNN and its ONNX twin, 1 thread" if twin else "TensorFlow models, engine alone, 1 thread"
        yield Row(table, name, cells, best[-1] / best[0], goal)


add("while-1000-trips", "tf-while", goal=20)
add("dynamic-rnn", "tf-dynamic-rnn", goal=3)
add("dtln", "dtln", goal=3)
add("mobilenetv2", "keras-mobilenetv2", goal=1, twin="keras-mobilenetv2-twin")
