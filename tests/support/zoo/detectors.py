"""torchvision's detectors, small and with seeded weights. Their exports hold loops, branches and suppression."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import zoo
from tests.support.client import Arrays

SMALL = {"num_classes": 4, "min_size": 128, "max_size": 192}
REGIONS = {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5}
DETECTORS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "mask-rcnn": ("MaskRCNN", SMALL | REGIONS, ["boxes", "labels", "scores", "masks"]),
    "keypoint-rcnn": ("KeypointRCNN", SMALL | REGIONS, ["boxes", "labels", "scores", "keypoints", "keypoints_scores"]),
    "fcos": ("FCOS", SMALL | {"score_thresh": 0.0, "detections_per_img": 5}, ["boxes", "scores", "labels"]),
}


def picture(random: np.random.Generator, length: int = 32) -> Arrays:
    return {"image": random.random((3, 100, 80 + length), dtype=np.float32)}


def write(kind: str, options: dict[str, Any], outputs: list[str], target: Path) -> None:
    import torch
    from torchvision.models import detection

    torch.manual_seed(0)
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    image = torch.from_numpy(picture(np.random.default_rng(0))["image"])
    torch.onnx.export(
        getattr(detection, kind)(backbone, **options).eval(),
        ([image],),
        target,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes={"image": {1: "height", 2: "width"}},
        opset_version=17,
        dynamo=False,
    )


for name, recipe in DETECTORS.items():
    zoo.model(name, picture)(functools.partial(write, *recipe))
