"""The image ops, with seeded shapes and attributes, against ONNX Runtime or ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support import oracle
from tests.support.client import ServerError
from tests.support.network import Network


def window(net, rank, dilated=True, longest=4):
    """Attributes of a sliding window, and a size of image that it fits."""
    kernel = net.integers(rank, 1, longest)
    attributes = {"kernel_shape": kernel, "strides": net.integers(rank, 1, 3)}
    padding = net.pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    dilations = net.integers(rank, 1, 2 if dilated and padding == "NOTSET" else 1)
    if padding == "NOTSET":
        attributes |= {"pads": [net.integer(0, size - 1) for size in kernel * 2], "dilations": dilations}
    else:
        attributes |= {"auto_pad": padding, "strides": list(map(min, attributes["strides"], kernel))}
    return attributes, [k * d + net.integer(1, 24 // rank) for k, d in zip(kernel, dilations, strict=True)]


def test_conv(check_onnx):
    net = Network()
    for case in range(60):
        attributes, size = window(net, 1 + case % 3)
        groups, inputs, outputs = net.pick((1, 1, 5), (1, 3, 20), (1, 50, 9), (2, 5, 3), (19, 1, 1), (4, 1, 2))
        weights = net.normal(groups * outputs, inputs, *attributes["kernel_shape"])
        x = net.image(net.integer(1, 2), groups * inputs, *size)
        if case % 4 == 0:
            # Fed weights are packed in the run, and with an open shape they take the plain path.
            weights = net.feed(weights, net.pick((), (0,)))
        net.fetch(net.Conv(x, weights, net.pick(None, net.normal(groups * outputs)), group=groups, **attributes))
    check_onnx(net.model(), net.feeds)


def test_conv_transpose(check_onnx):
    net = Network()
    for case in range(60):
        attributes, size = window(net, 1 + case % 3, dilated=case % 4 == 0, longest=5 - case % 3)
        groups, inputs, outputs = net.pick((1, 1, 5), (1, 7, 3), (2, 3, 4), (3, 1, 1))
        if "pads" in attributes:
            attributes["output_padding"] = [net.integer(0, stride - 1) for stride in attributes["strides"]]
        x = net.image(net.integer(1, 2), groups * inputs, *size)
        weights = net.normal(groups * inputs, outputs, *attributes["kernel_shape"])
        bias = net.pick(None, net.normal(groups * outputs))
        net.fetch(net.ConvTranspose(x, weights, bias, group=groups, **attributes))
    check_onnx(net.model(), net.feeds)


def test_pools(check_onnx):
    net = Network()
    for case in range(45):
        attributes, size = window(net, 1 + case % 3, longest=3)
        x = net.image(net.integer(1, 2), net.pick(1, 3, 21, 70), *size)
        rounding = {"ceil_mode": net.integer(0, 1)} if "pads" in attributes else {}
        net.fetch(net.MaxPool(x, **attributes, **rounding), net.LpPool(x, p=net.integer(1, 3), **attributes))
        net.fetch(*net.MaxPool(x, outputs=2, storage_order=net.integer(0, 1), **attributes))
        net.fetch(net.AveragePool(x, **attributes, **rounding))
        net.fetch(net.node(net.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), x))
        bytes_ = net.random.integers(0, 256, net.feeds[x].shape).astype(net.pick(np.int8, np.uint8))
        net.fetch(net.MaxPool(net.feed(bytes_), **attributes))
    check_onnx(net.model(), net.feeds)


def test_average_pool_counts_padding_on_request(check_onnx):
    # From opset 19 on, ONNX Runtime miscounts padding that differs between the ends.
    net = Network(opset=18)
    for case in range(24):
        attributes, size = window(net, 1 + case % 3, dilated=False)
        attributes.pop("dilations", None)
        net.fetch(net.AveragePool(net.image(2, 5, *size), count_include_pad=1, **attributes))
    check_onnx(net.model(), net.feeds)


def test_normalisations(check_onnx):
    net = Network()
    for case in range(12):
        channels = 2 * net.integer(1, 12)
        x = net.image(net.integer(1, 3), channels, *net.integers(1 + case % 3, 2, 9))
        scale, bias, mean = (net.normal(channels) for _ in range(3))
        net.fetch(net.BatchNormalization(x, scale, bias, mean, np.abs(scale) + 0.1, epsilon=0.01))
        net.fetch(net.InstanceNormalization(x, scale, bias), net.GroupNormalization(x, scale, bias, num_groups=2))
        if case % 3 == 1:
            net.fetch(net.LRN(x, size=net.pick(1, 3, 5), alpha=0.1, beta=net.pick(0.5, 0.75)))
    check_onnx(net.model(), net.feeds)


def test_resize(check_onnx):
    net = Network()
    for _ in range(100):
        mode = net.pick("nearest", "linear", "cubic")
        coordinates = net.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
        if mode == "nearest":
            attributes["nearest_mode"] = net.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        elif coordinates == "half_pixel":
            attributes["antialias"] = net.integer(0, 1)
        shape = [net.integer(1, 2), net.integer(1, 20), *net.integers(2, 4, 14)]
        scales = np.float32([1, 1, net.pick(0.5, 1.5, 2, 3), net.pick(0.75, 2, 2.25)])
        sizes = np.array([*shape[:2], *net.integers(2, 2, 30)])
        x = net.image(*shape)
        if net.integer(0, 1):
            x = net.Conv(x, net.normal(shape[1], shape[1], 1, 1))
        net.fetch(net.Resize(x, None, *net.pick((scales,), (None, sizes)), **attributes))
    check_onnx(net.model(), net.feeds)


def test_grid_sampling(check_onnx):
    net = Network()
    for case in range(48):
        rank = 2 + case % 2
        size = np.array([2, 3, *net.integers(rank, 2, 7)])
        grid = net.AffineGrid(net.feed(net.normal(2, rank, rank + 1)), size, align_corners=net.integer(0, 1))
        points = net.feed(net.normal(2, *net.integers(rank, 1, 6), rank))
        mode = net.pick("linear", "nearest", "cubic") if rank == 2 else net.pick("linear", "nearest")
        attributes = {"padding_mode": net.pick("zeros", "border", "reflection"), "align_corners": net.integer(0, 1)}
        x = net.image(2, 3, *net.integers(rank, 2, 9))
        net.fetch(grid, net.GridSample(x, points, mode=mode, **attributes))
    check_onnx(net.model(), net.feeds)


def test_regions_and_suppression(check_onnx):
    net = Network()
    for _ in range(16):
        x = net.image(2, 3, 12, 15)
        corners = net.random.uniform(-4, 20, (40, 2))
        boxes = np.hstack([corners, corners + net.random.uniform(0.5, 14, (40, 2))]).astype(np.float32)
        images = net.random.integers(0, 2, 40)
        attributes = {"output_height": net.integer(1, 4), "output_width": 3, "sampling_ratio": net.integer(0, 2)}
        attributes["coordinate_transformation_mode"] = net.pick("half_pixel", "output_half_pixel")
        net.fetch(net.RoiAlign(x, boxes, images, mode=net.pick("avg", "max"), spatial_scale=0.75, **attributes))
        rois = np.column_stack([images, boxes]).astype(np.float32)
        net.fetch(net.MaxRoiPool(x, rois, pooled_shape=net.integers(2, 1, 4), spatial_scale=0.75))
        limits = [np.array([net.pick(0, 3, 100)]), np.float32([net.pick(0, 0.2, 0.6)]), net.pick(None, np.float32([0]))]
        scores = net.feed(net.normal(2, 3, 20).round(1))
        net.fetch(net.NonMaxSuppression(boxes.reshape(2, 20, 4), scores, *limits, center_point_box=net.integer(0, 1)))
    check_onnx(net.model(), net.feeds)


def test_placement(check_onnx):
    net = Network()
    for case in range(18):
        rank = 2 + case % 2
        x = net.image(2, 3, *(2 * half for half in net.integers(rank, 2, 6)))
        halving = {"kernel_shape": [2] * rank, "strides": [2] * rank}
        net.fetch(net.MaxUnpool(*net.MaxPool(x, outputs=2, **halving), **halving))
        net.fetch(net.CenterCropPad(x, np.array(net.integers(2, 1, 12)), axes=[-1, 1]))
    check_onnx(net.model(), net.feeds)


def check_with_onnx_reference(run_onnx, net):
    expected = ReferenceEvaluator(net.model()).run(None, net.feeds)
    oracle.assert_outputs_close(run_onnx(net.model(), net.feeds), dict(zip(net.outputs, expected, strict=True)))


def test_col2im(run_onnx):
    # ONNX Runtime is right only in two dimensions.
    net = Network()
    for rank in (1, 2, 3) * 3:
        size, block, strides = (np.array(net.integers(rank, *span)) for span in ((3, 5), (1, 3), (1, 2)))
        columns = net.feed(net.normal(2, 2 * block.prod(), np.prod((size + 1 - block) // strides + 1)))
        net.fetch(net.Col2Im(columns, size, block, strides=strides.tolist(), pads=[1] * rank + [0] * rank))
    check_with_onnx_reference(run_onnx, net)


def test_deform_conv(run_onnx):
    net = Network()
    for groups, offset_groups in ((1, 1), (2, 1), (1, 2), (2, 2)):
        offset = net.feed(net.normal(2, offset_groups * 12, 3, 3))
        mask = net.pick(None, net.normal(2, offset_groups * 6, 3, 3))
        attributes = {"group": groups, "offset_group": offset_groups, "strides": [2, 1], "pads": [1, 0, 1, 0]}
        weights = net.normal(2, 4 // groups, 2, 3)
        net.fetch(net.DeformConv(net.image(2, 4, 5, 5), weights, offset, net.normal(2), mask, **attributes))
    check_with_onnx_reference(run_onnx, net)


def test_an_empty_batch_gives_an_empty_result(run_onnx):
    net = Network()
    x = net.Conv(net.feed(net.normal(0, 16, 8, 8), (0,)), net.normal(16, 16, 3, 3))
    x = net.ConvTranspose(net.MaxPool(x, kernel_shape=[2, 2]), net.normal(16, 2, 2, 2), strides=[2, 2])
    net.fetch(net.Resize(x, None, np.float32([1, 1, 2, 2])))
    assert run_onnx(net.model(), net.feeds)[net.outputs[0]].shape == (0, 2, 20, 20)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.Conv(x, net.normal(2, 4, 3, 3)), "has 3 channels, but the weights"),
        (lambda net, x: net.Conv(x, net.normal(2, 3, 3, 9)), "spans 9 on spatial axis 1"),
        (lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], strides=[0, 1]), "strides holds 0"),
        (lambda net, x: net.RoiAlign(x, np.float32([[0, 0, 1, 1]]), np.array([7])), "in image 7"),
        (lambda net, x: net.RoiAlign(x, np.float32([[0, 0, 1e30, 1]]), np.array([0])), "too far to sample"),
        (lambda net, x: net.Resize(x, None, np.float32([1, 1, -2, 1])), "scales holds -2"),
    ],
)
def test_errors_name_the_cause(run_onnx, build, message):
    net = Network()
    net.fetch(build(net, net.feed(net.normal(1, 3, 5, 5), range(4))))
    with pytest.raises(ServerError, match=message):
        run_onnx(net.model(), net.feeds)
