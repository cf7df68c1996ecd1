"""The models of the served workloads and of the corpus, with no HTTP."""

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
