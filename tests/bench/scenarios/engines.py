"""Single runs with no HTTP, starting with the models of the served workloads and of the corpus."""

from tests.bench.engine import add

add("mlp-small", "mlp-small")
add("mlp-large", "mlp-large")
add("trees", "trees", batch=100)
add("silero-vad", "silero-vad")
add("mnist", "mnist")
add("yunet", "yunet")
add("minilm-16", "minilm", tokens=16)
add("minilm-128", "minilm", tokens=128)
add("bert-128", "bert", tokens=128)
add("mobilenetv2", "mobilenetv2")
add("resnet50", "resnet50")

# Rounding to 8 bits magnifies a difference in the last place: on the first two, ONNX Runtime's optimised and plain runs
# are 2% apart.
add("minilm-int8", "minilm-int8", tolerance=0.03, tokens=128)
add("resnet50-qdq", "resnet50-qdq", tolerance=0.03)
add("mobilenetv2-qdq", "mobilenetv2-qdq", tolerance=0.03)
add("resnet18-qoperator", "resnet18-qoperator")
add("minilm-int4", "minilm-int4", tokens=16)

# Architectures beyond those that the kernels were tuned on. The miniatures have a few narrow layers.
for model in ("distilbert", "mobilevit", "segformer", "wav2vec2"):
    add(model, model)
for model in (
    "resnet18",
    "densenet121",
    "efficientnet-b0",
    "googlenet",
    "mobilenetv3",
    "regnet-y",
    "shufflenetv2",
    "squeezenet",
):
    add(model, model)
for model in ("convnext", "deberta", "swin", "yolos"):
    add(f"{model}-miniature", model)
add("xgboost", "xgboost", batch=100)
