"""Convolutional networks: what the passes make of them is right, and has no step that it should not."""

import numpy as np
import pytest

from tests.support import oracle, zoo
from tests.support.network import Network
from tests.support.plans import planned_ops
from tests.support.scopes import Scope


def conv(net, x, inputs, outputs, size=1, group=1, **attributes):
    weights = net.normal(outputs, inputs // group, size, size) / np.float32(np.sqrt(inputs // group) * size)
    attributes.setdefault("pads", [size // 2] * 4)
    return net.Conv(x, weights, net.pick(None, net.normal(outputs)), group=group, **attributes)


def batch_norm(net, x, channels):
    return net.BatchNormalization(x, *(net.normal(channels) for _ in range(3)), np.abs(net.normal(channels)) + 0.5)


def relu6(net, x):
    return net.Clip(x, np.float32(0), np.float32(6))


def random_layer(net, x, channels):
    """Keeps the shape."""

    def widened(y):
        return conv(net, y, 2 * channels, channels)

    def halves():
        first, second = net.Split(x, outputs=2, num_outputs=2, axis=1)
        return net.Concat(net.Tanh(second), first, axis=-3)

    def torch_group_norm():
        y = conv(net, x, channels, channels)
        standard = net.InstanceNormalization(net.Reshape(y, [0, 2, -1]), net.normal(2), net.normal(2))
        return net.Reshape(standard, net.Shape(y))

    def separable():
        wide = relu6(net, conv(net, x, channels, 2 * channels))
        return net.Add(widened(net.HardSwish(conv(net, wide, 2 * channels, 2 * channels, 3, 2 * channels))), x)

    def resized():
        small = net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])
        return net.Add(conv(net, x, channels, channels), net.Resize(small, None, None, net.Shape(x), mode="linear"))

    layers = [
        lambda: net.Relu(net.Add(batch_norm(net, conv(net, x, channels, channels, 3), channels), x)),
        lambda: net.Sub(net.Div(conv(net, x, channels, channels), np.float32(3)), net.normal(channels, 1, 1)),
        lambda: net.Mul(x, net.Sigmoid(conv(net, net.GlobalAveragePool(x), channels, channels))),
        lambda: net.Add(conv(net, net.GlobalMaxPool(x), channels, channels), x),
        lambda: net.Add(conv(net, x, channels, channels), net.Unsqueeze(net.ReduceMean(x, [1], keepdims=0), [1])),
        lambda: conv(net, net.Pad(x, [0, 0, 2, 0, 0, 0, 0, 1]), channels, channels, 3, pads=[0, 1, 0, 0]),
        lambda: conv(net, net.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), channels, channels, 3, pads=[0] * 4),
        lambda: widened(net.Concat(x, net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4), axis=1)),
        lambda: net.Slice(conv(net, x, channels, channels + 3), [3], [99], [1]),
        lambda: net.PRelu(batch_norm(net, x, channels), net.normal(channels, 1, 1)),
        lambda: net.Softmax(conv(net, x, channels, channels, 5, channels), axis=net.pick(1, 2, -1)),
        lambda: net.InstanceNormalization(x, net.normal(channels), net.normal(channels)),
        lambda: net.GroupNormalization(x, net.normal(channels), net.normal(channels), num_groups=2),
        torch_group_norm,
        halves,
        separable,
        resized,
    ]
    return net.pick(*layers)()


def test_random_networks(check_onnx):
    net = Network()
    for _ in range(24):
        channels = net.pick(4, 18, 32)
        x = conv(net, net.image(net.integer(1, 2), 3, *net.integers(2, 6, 20)), 3, channels, 3)
        for _ in range(5):
            x = random_layer(net, x, channels)
            if net.integer(0, 4) == 0:
                net.fetch(net.Identity(x))
        net.fetch(x)
    check_onnx(net.model(), net.feeds)


def test_a_channels_last_model_runs_with_no_transpose(check_onnx):
    net = Network()

    def wrapped(layer, x):
        return net.Transpose(layer(net.Transpose(x, perm=[0, 3, 1, 2])), perm=[0, 2, 3, 1])

    x = net.Pad(net.feed(net.normal(1, 12, 12, 8), (0,)), [0, 1, 1, 0] * 2)
    x = wrapped(lambda y: conv(net, y, 8, 16, 3), x)
    x = net.Relu(wrapped(lambda y: batch_norm(net, y, 16), net.Add(x, net.normal(16))))
    x = wrapped(lambda y: net.MaxPool(y, kernel_shape=[2, 2]), x)
    x = relu6(net, wrapped(lambda y: conv(net, y, 16, 16, 3, 16), x))
    net.fetch(wrapped(lambda y: conv(net, y, 16, 4), x))
    check_onnx(net.model(), net.feeds)
    assert planned_ops(net.model(), net.feeds) == {"PackedConv": 1, "MaxPool": 1, "SeparableConv": 1}


def test_nan_and_infinity_stay_where_they_belong(check_onnx):
    net = Network()
    for odd in (np.nan, np.inf):
        for size, side, group in ((1, 8, 1), (3, 8, 1), (3, 24, 1), (3, 8, 32)):
            image = net.normal(1, 32, side, side)
            image[0, 5, 3, 4] = odd
            net.fetch(conv(net, net.feed(image), 32, 32, size, group))
        # Zeros may be left out of a product only while every weight is finite.
        weights = net.normal(32, 32, 1, 1)
        weights[7, 9] = odd
        net.fetch(net.Conv(net.feed(np.zeros((1, 32, 4, 4), np.float32)), weights))
    check_onnx(net.model(), net.feeds)


def test_a_scope_can_override_a_folded_batch_norm(daemon):
    net = Network()
    x = conv(net, net.feed(net.normal(1, 4, 6, 6)), 4, 8, 3)
    scale = f"w{len(net.weights)}"
    net.fetch(net.Relu(batch_norm(net, x, 8)))
    daemon.upload("folded", net.model())
    original = oracle.run_reference(net.model(), net.feeds)
    net.weights[scale] = net.normal(8)
    Scope(daemon, "rescaled").create().put(f"folded/{scale}", net.weights[scale])
    tuned = oracle.run_reference(net.model(), net.feeds)
    oracle.assert_outputs_close(daemon.infer("folded", net.feeds, scope="rescaled"), tuned)
    oracle.assert_outputs_close(daemon.infer("folded", net.feeds), original)


def check_served(serve, name, **sizes):
    path, feeds = zoo.path(name), zoo.feeds(name, **sizes)
    oracle.assert_outputs_close(serve(path).infer(name, feeds), oracle.run_reference(path, feeds))


@pytest.mark.parametrize(("name", "sizes"), [("mnist", {}), ("yunet", {"batch": 2, "side": 96})])
def test_corpus_models(corpus, serve, name, sizes):
    check_served(serve, name, **sizes)


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet50", "mobilenetv2"])
def test_classifiers(serve, name):
    check_served(serve, name, batch=2)
