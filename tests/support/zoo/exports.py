"""Models as PyTorch's two exporters write them: NAME by the TorchScript one, and NAME-dynamo by the newer one.

PRETRAINED come from huggingface.co. ARCHITECTURES are small, with seeded random weights.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import zoo
from tests.support.client import Arrays
from tests.support.zoo.pytorch import Axes, export_module
from tests.support.zoo.text import sentences

TEXT_AXES = {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "tokens"}}
DECODER_AXES = {"decoder_input_ids": {0: "batch", 1: "decoded"}}
IMAGE_AXES = {"pixel_values": {0: "batch"}}
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
SMALL_TEXT = {**SMALL, "vocab_size": 1000, "pad_token_id": 0}


@dataclass(frozen=True)
class Export:
    kind: str  # a class of transformers
    source: str | dict[str, Any]  # a repository, or a configuration
    sample: zoo.Sampler
    axes: Axes
    outputs: tuple[str, ...] = ("logits",)
    options: dict[str, Any] = field(default_factory=dict)
    eager: bool = False  # the newer exporter fails on this model's fused attention


def text(random: np.random.Generator, batch: int = 1, length: int = 32) -> Arrays:
    mask = zoo.padding_mask(random, batch, length)
    return {"input_ids": random.integers(5, 1000, (batch, length)) * mask, "attention_mask": mask}


def decoding(encoded: zoo.Sampler) -> zoo.Sampler:
    def sample(random: np.random.Generator, batch: int = 1, length: int = 32) -> Arrays:
        decoded = random.integers(5, 1000, (batch, length // 2 + 1))
        return {**encoded(random, batch, length), "decoder_input_ids": decoded}

    return sample


def fixed(name: str, *dims: int) -> zoo.Sampler:
    return lambda random, batch=1, length=0: zoo.normal_input(name, *dims)(random, batch)


def transcribing(random: np.random.Generator, batch: int = 1, length: int = 32) -> Arrays:
    """The TorchScript exporter fails on what the decoder does when it is given no mask."""
    feeds = decoding(fixed("input_features", 80, 3000))(random, batch, length)
    return {**feeds, "decoder_attention_mask": np.ones_like(feeds["decoder_input_ids"])}


def sound(random: np.random.Generator, batch: int = 1, length: int = 32) -> Arrays:
    return {"input_values": random.standard_normal((batch, 500 * length), dtype=np.float32)}


def language(kind: str, source: str | dict[str, Any], *outputs: str, **options: Any) -> Export:
    return Export(kind, source, text, TEXT_AXES, outputs or ("logits",), options)


def vision(kind: str, source: str | dict[str, Any], size: int, *outputs: str) -> Export:
    return Export(kind, source, fixed("pixel_values", 3, size, size), IMAGE_AXES, outputs or ("logits",))


PRETRAINED = {
    "vit-classifier": vision("ViTForImageClassification", "google/vit-base-patch16-224", 224),
    "distilbert": language("DistilBertModel", "distilbert/distilbert-base-uncased", "last_hidden_state"),
    "cross-encoder": language("BertForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2"),
    "gpt2": language("GPT2LMHeadModel", "openai-community/gpt2", use_cache=False),
    "t5-small": Export(
        "T5ForConditionalGeneration",
        "google-t5/t5-small",
        decoding(text),
        TEXT_AXES | DECODER_AXES,
        options={"use_cache": False},
        eager=True,
    ),
    "whisper-tiny": Export(
        "WhisperForConditionalGeneration",
        "openai/whisper-tiny",
        transcribing,
        {"input_features": {0: "batch"}, "decoder_attention_mask": {0: "batch", 1: "decoded"}} | DECODER_AXES,
        options={"use_cache": False},
    ),
    "detr": vision("DetrForObjectDetection", "facebook/detr-resnet-50", 320, "logits", "pred_boxes"),
    "wav2vec2": Export(
        "Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", sound, {"input_values": {0: "batch", 1: "samples"}}
    ),
}

HIDDEN = "last_hidden_state"
ARCHITECTURES = {
    "llama": language("LlamaForCausalLM", {**SMALL_TEXT, "num_key_value_heads": 2}, use_cache=False),
    "gpt-neox": language("GPTNeoXForCausalLM", SMALL_TEXT, use_cache=False),
    "bloom": language("BloomForCausalLM", {"vocab_size": 1000, "n_layer": 2, "n_head": 4}, use_cache=False),
    "deberta": language(
        "DebertaV2Model", {**SMALL_TEXT, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, HIDDEN
    ),
    "gemma": language(
        "Gemma2ForCausalLM",
        {**SMALL_TEXT, "num_key_value_heads": 2, "head_dim": 16, "sliding_window": 8},
        use_cache=False,
    ),
    "modernbert": language(
        "ModernBertModel", SMALL_TEXT | {f"{role}_token_id": 1 for role in ("bos", "eos", "cls", "sep")}, HIDDEN
    ),
    "mpnet": language("MPNetModel", SMALL_TEXT, HIDDEN),
    "convbert": language("ConvBertModel", {**SMALL_TEXT, "embedding_size": 64}, HIDDEN),
    "swin": replace(
        vision("SwinModel", {"image_size": 56, "embed_dim": 24, "depths": [2, 2], "num_heads": [2, 4]}, 56, HIDDEN),
        eager=True,
    ),
    "convnext": vision("ConvNextV2Model", {"hidden_sizes": [16, 32, 64, 128], "depths": [1, 1, 2, 1]}, 96, HIDDEN),
    "segformer": vision("SegformerForSemanticSegmentation", {"depths": [1, 1, 1, 1], "decoder_hidden_size": 32}, 128),
    "mobilevit": vision("MobileViTModel", {"image_size": 128, "hidden_sizes": [64, 80, 96]}, 128, HIDDEN),
    "yolos": vision("YolosForObjectDetection", {**SMALL, "image_size": [96, 128]}, 64, "logits", "pred_boxes"),
    "wavlm": Export(
        "WavLMModel", {**SMALL, "conv_dim": [32] * 7}, sound, {"input_values": {0: "batch", 1: "samples"}}, (HIDDEN,)
    ),
}


def load(export: Export) -> Any:
    import torch
    import transformers

    kind = getattr(transformers, export.kind)
    attention = {"attn_implementation": "eager"} if export.eager else {}
    if isinstance(export.source, str):
        return kind.from_pretrained(export.source, dtype=torch.float32, **attention)
    torch.manual_seed(0)
    network = kind(kind.config_class(**export.source, **attention))
    # With BatchNorm's default statistics, activations shrink to nothing and any output would pass for right.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        sample = export.sample(np.random.default_rng(1), batch=4)
        network.train()(**{name: torch.from_numpy(value) for name, value in sample.items()})
    return network


def write(export: Export, dynamo: bool, target: Path) -> None:
    sample = export.sample(np.random.default_rng(0), batch=2, length=12)

    def forward(model: Any, *inputs: Any) -> Any:
        results = model(**dict(zip(sample, inputs, strict=True)), **export.options)
        return tuple(results[name] for name in export.outputs)

    export_module(load(export), forward, sample, export.axes, target, dynamo, list(export.outputs))


def names(exports: dict[str, Export]) -> list[str]:
    return [name + suffix for name in exports for suffix in ("", "-dynamo")]


for full_name in names(PRETRAINED | ARCHITECTURES):
    chosen = (PRETRAINED | ARCHITECTURES)[full_name.removesuffix("-dynamo")]
    maker: Callable[[Path], None] = functools.partial(write, chosen, full_name.endswith("-dynamo"))
    zoo.model(full_name, chosen.sample)(maker)


def optimise(name: str, kind: str, target: Path) -> None:
    """As in Hugging Face's O1 to O3 files."""
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(zoo.path(name)), kind, opt_level=2).save_model_to_file(str(target))


def bert_text(random: np.random.Generator, batch: int = 1, length: int = 32) -> Arrays:
    return sentences(random, batch, length)


OPTIMISED = {
    "minilm": ("bert", bert_text),
    "cross-encoder": ("bert", text),
    "llama": ("gpt2", text),
    "swin": ("swin", ARCHITECTURES["swin"].sample),
}
for base, (model_kind, sampler) in OPTIMISED.items():
    zoo.model(f"{base}-optimised", sampler)(functools.partial(optimise, base, model_kind))


@zoo.model("minilm-optimised-int8", bert_text)
def minilm_optimised_int8(target: Path) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(zoo.path("minilm-optimised"), target, extra_options={"DefaultTensorType": TensorProto.FLOAT})


def phonemes(random: np.random.Generator, batch: int = 1, length: int = 32) -> Arrays:
    """The scales are of the noise, the length, and the noise in durations."""
    return {
        "input": random.integers(1, 120, (batch, length)),
        "input_lengths": np.full(batch, length),
        "scales": np.array([0, 1, 0], np.float32),
    }


@zoo.model("piper", phonemes)
def piper(target: Path) -> None:
    zoo.download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", target)
