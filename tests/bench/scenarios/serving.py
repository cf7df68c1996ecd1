"""The headline workloads over HTTP. Small models get many connections, since an idle core is slow to wake."""

from tests.bench.served import Workload, add

add("empty", Workload("An empty server", "mlp-small", goal=5, empty=True))
add("mlp-small", Workload("MLP 32-64-2, JSON", "mlp-small", goal=3))
add("mlp-large", Workload("MLP 256-1024-1024-10, JSON", "mlp-large", goal=5))
add("trees", Workload("300 trees of depth 6, 100 rows, JSON", "trees", goal=4, sizes={"batch": 100}))
add("silero-vad", Workload("Silero VAD, state in the request, JSON", "silero-vad", goal=4))
add("minilm-16", Workload("MiniLM-L6, 16 tokens, JSON", "minilm", goal=2.5, sizes={"tokens": 16}, connections=32))
add("minilm-128", Workload("MiniLM-L6, 128 tokens, JSON", "minilm", goal=1.3, sizes={"tokens": 128}, connections=6))
add("mobilenetv2-json", Workload("MobileNetV2, JSON", "mobilenetv2", goal=3, connections=8))
add("mobilenetv2", Workload("MobileNetV2, binary", "mobilenetv2", goal=2, binary=True, connections=8))
add("resnet50", Workload("ResNet-50, binary", "resnet50", goal=1.3, binary=True, connections=4))
add(
    "resnet50-bf16",
    Workload(
        "ResNet-50, binary, bf16",
        "resnet50",
        2,
        binary=True,
        connections=4,
        options=["--precision=bf16"],
        tolerance=0.01,
    ),
)
