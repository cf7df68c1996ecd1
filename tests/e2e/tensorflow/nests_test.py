"""Random nests of cond, while and TensorArray, as TensorFlow encodes them in frames and in functions."""

import random

import numpy as np
import pytest

from tests.support import oracle

pytestmark = pytest.mark.full


class Program:
    """Each statement takes and gives a vector of three. Integers decide the paths, so that rounding cannot."""

    def __init__(self, tf, seed, variable):
        self.tf, self.random, self.variable = tf, random.Random(seed), variable

    def block(self, x, numbers, depth):
        for _ in range(self.random.randint(1, 2)):
            kinds = [self.cond, self.case, self.loop, self.collect, self.scan, self.grow] if depth else []
            x = self.random.choice([*kinds, self.arithmetic, self.update])(x, numbers, depth - 1)
        return x

    def number(self, numbers, limit):
        return (self.random.choice(numbers) * self.random.randint(1, 3) + self.random.choice(numbers)) % limit

    def arithmetic(self, x, numbers, _):
        return self.tf.tanh(x * self.random.uniform(-1.5, 1.5) + self.tf.cast(self.number(numbers, 5), "float32") / 4)

    def update(self, x, *_):
        return self.tf.tanh(x + self.variable.assign_add(self.tf.reduce_mean(x), read_value=True))

    def branch(self, x, numbers, depth):
        kind = self.random.random()
        return lambda: (
            x if kind < 0.15 else self.tf.constant([0.1, 0.2, 0.3]) if kind < 0.3 else self.block(x, numbers, depth)
        )

    def cond(self, x, numbers, depth):
        return self.tf.cond(self.number(numbers, 2) > 0, self.branch(x, numbers, depth), self.branch(x, numbers, depth))

    def case(self, x, numbers, depth):
        return self.tf.switch_case(self.number(numbers, 5) - 1, [self.branch(x, numbers, depth) for _ in range(3)])

    def repeat(self, trips, body, *first, **options):
        """One trip at a time, since variables are updated in them."""
        step = lambda i, *values: (i + 1, *body(i, *values))  # noqa: E731
        return self.tf.while_loop(lambda i, *_: i < trips, step, [0, *first], parallel_iterations=1, **options)[1:]

    def loop(self, x, numbers, depth):
        return self.repeat(self.number(numbers, 4), lambda i, y: [self.block(y + x, [*numbers, i], depth)], x)[0]

    def collect(self, x, numbers, depth):
        trips, dynamic = self.number(numbers, 4), self.random.random() < 0.5
        array = self.tf.TensorArray("float32", 0 if dynamic else trips, dynamic_size=dynamic, element_shape=[3])

        def body(i, y, array):
            y = self.block(y, [*numbers, i], depth)
            return y, array.write(i, y)

        last, array = self.repeat(trips, body, x, array)
        return self.tf.tanh(last + self.tf.reduce_sum(array.stack(), 0))

    def scan(self, x, numbers, depth):
        array = self.tf.TensorArray("float32", 3, clear_after_read=False).unstack(x)
        body = lambda i, y: [self.block(y - array.read(i), [*numbers, i], depth)]  # noqa: E731
        return self.repeat(self.number(numbers, 4), body, x)[0]

    def grow(self, x, numbers, depth):
        shapes = [self.tf.TensorShape([]), self.tf.TensorShape([None, 3])]

        def body(i, rows):
            return [self.tf.concat([rows, [self.block(rows[-1], [*numbers, i], depth)]], 0)]

        return self.tf.reduce_mean(self.repeat(self.number(numbers, 3), body, x[None], shape_invariants=shapes)[0], 0)


@pytest.mark.parametrize("encoding", ["frames", "functions"])
def test_random_nests_match_tensorflow(daemon, encoding):
    from tests.support.tf_reference import Reference, tf, v1

    seen = set()
    (v1.disable_control_flow_v2 if encoding == "frames" else v1.enable_control_flow_v2)()
    try:
        for seed in range(40):
            with tf.Graph().as_default() as graph:
                x, a, b = (
                    v1.placeholder("float32", [3], "x"),
                    v1.placeholder("int32", [], "a"),
                    v1.placeholder("int32", [], "b"),
                )
                variable = v1.get_variable("total", [], initializer=v1.zeros_initializer(), use_resource=True)
                program = Program(tf, seed, variable)
                # Frames promise no order between updates that share no data.
                if encoding == "frames" or seed % 2:
                    program.update = program.arithmetic
                tf.identity(program.block(x, [a, b], 3), "y")
            definition = graph.as_graph_def()
            seen |= {node.op for node in definition.node}
            daemon.upload("nest", definition)
            # TensorFlow's optimiser breaks some of these graphs.
            theirs, values = Reference(definition, optimise=False), np.random.default_rng(seed)
            for attempt in range(6):
                scope = f"{encoding}-{seed}-{attempt}"
                daemon.call("PUT", f"/api/v1/scopes/{scope}", {"durable": False})
                daemon.run("nest", {}, [], scope=scope, targets=["total/Assign"])
                theirs.session.run("total/Assign")
                a, b = values.integers(0, 12, 2, np.int32) if attempt else np.int32([0, 0])
                feeds = {"x": values.standard_normal(3, np.float32), "a": a, "b": b}
                expected = theirs.run(feeds, ["y"])["y"]
                oracle.assert_close(daemon.run("nest", feeds, ["y"], scope=scope)["y"], expected, name=scope)
    finally:
        v1.enable_control_flow_v2()
    framed = {"Enter", "Switch", "TensorArrayV3"}
    assert seen >= (framed if encoding == "frames" else {"While", "StatelessWhile", "If", "TensorListReserve"})
