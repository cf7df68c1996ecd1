"""Image classifiers exported from PyTorch. They take `input` [batch, 3, 224, 224] and give `logits`."""

from pathlib import Path
from typing import Any

from tests.support import zoo

image = zoo.normal_input("input", 3, 224, 224)


def export_classifier(network: Any, target: Path, side: int = 224) -> None:
    import torch

    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 3, side, side),),
        target,
        input_names=["input"],
        output_names=["logits"],
        dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def untrained(architecture: str, side: int = 224) -> Any:
    """A torchvision network with seeded weights, for where no trained ones can be downloaded.

    Its BatchNorm statistics are measured on noise. With the default ones, activations shrink to nothing layer by
    layer, and any output would pass for right.
    """
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.get_model(architecture, weights=None)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.normal_(module.bias, std=0.2)
    with torch.no_grad():
        network.train()(torch.randn(4, 3, side, side))
    return network


def add_trained(name: str, weights: str) -> None:
    @zoo.model(name, image)
    def make(target: Path) -> None:
        import timm

        export_classifier(timm.create_model(weights, pretrained=True), target)


def add_untrained(name: str, architecture: str) -> None:
    zoo.model(name, image)(lambda target: export_classifier(untrained(architecture), target))


add_trained("mobilenetv2", "mobilenetv2_100.ra_in1k")
add_trained("resnet18", "resnet18.a1_in1k")
add_trained("resnet50", "resnet50.a1_in1k")
add_untrained("densenet121", "densenet121")
add_untrained("efficientnet-b0", "efficientnet_b0")
add_untrained("googlenet", "googlenet")
add_untrained("mobilenetv3", "mobilenet_v3_large")
add_untrained("regnet-y", "regnet_y_800mf")
add_untrained("shufflenetv2", "shufflenet_v2_x1_0")
add_untrained("squeezenet", "squeezenet1_1")
