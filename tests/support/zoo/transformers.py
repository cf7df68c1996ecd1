"""Transformers as PyTorch's two exporters write them: pretrained ones to time, and tiny ones with seeded weights."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import zoo
from tests.support.client import Arrays
from tests.support.zoo.pytorch import Axes, Forward, export_module


def step(layers: int, heads: int, size: int) -> zoo.Sampler:
    """New tokens, a mask that hides the start of the later rows, and a cache of keys and values."""

    def sample(random: np.random.Generator, batch: int = 1, tokens: int = 1, past: int = 128) -> Arrays:
        starts = np.append(0, random.integers(0, past + 1, batch - 1))
        feeds: Arrays = {
            "input_ids": random.integers(0, 100, (batch, tokens)),
            "attention_mask": (np.arange(past + tokens) >= starts[:, None]).astype(np.int64),
        }
        for name in (f"{kind}{layer}" for layer in range(layers) for kind in ("key", "value")):
            feeds[name] = random.standard_normal((batch, heads, past, size), dtype=np.float32)
        return feeds

    return sample


def decode(model: Any, ids: Any, mask: Any, *past: Any) -> Any:
    import transformers

    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys[:, :, :0], values[:, :, :0], layer)
        cache.layers[layer].keys, cache.layers[layer].values = keys, values
    logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export_decoder(model: Any, sampler: zoo.Sampler, target: Path, dynamo: bool = False) -> None:
    sample = sampler(np.random.default_rng(0), batch=2, tokens=3, past=5)
    axes: Axes = {name: {0: "batch", 2: "past"} for name in sample}
    axes |= {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "total"}}
    export_module(model, decode, sample, axes, target, dynamo)


def encode(model: Any, *inputs: Any) -> Any:
    return model(*inputs).last_hidden_state


GPT2_STEP = step(layers=6, heads=12, size=64)
SPECTROGRAM = zoo.normal_input("input_features", 80, 3000)


@zoo.model("distilgpt2", GPT2_STEP)
def distilgpt2(target: Path) -> None:
    import transformers

    export_decoder(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), GPT2_STEP, target)


@zoo.model("whisper-encoder", SPECTROGRAM)
def whisper_encoder(target: Path) -> None:
    import transformers

    encoder = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    sample = SPECTROGRAM(np.random.default_rng(0), batch=2)
    export_module(encoder, encode, sample, {"input_features": {0: "batch"}}, target)


def padded_words(random: np.random.Generator, batch: int = 1, tokens: int = 7) -> Arrays:
    mask = zoo.padding_mask(random, batch, tokens)
    return {"input_ids": random.integers(0, 100, (batch, tokens)), "attention_mask": mask}


TINY_LAYERS = 2
_SIZES = {"hidden_size": 48, "num_attention_heads": 4, "num_hidden_layers": TINY_LAYERS, "vocab_size": 100}
_TINY_SAMPLERS = {
    "bert": padded_words,
    "t5": padded_words,
    "torch": padded_words,
    "gpt2": step(TINY_LAYERS, heads=4, size=12),
    "llama": step(TINY_LAYERS, heads=2, size=12),
}


def encode_with_torch(model: Any, ids: Any, mask: Any) -> Any:
    return model[1](model[0](ids), src_key_padding_mask=mask == 0)


def tiny(family: str, attention: str, dynamo: bool, target: Path) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    sampler = _TINY_SAMPLERS[family]
    sizes: dict[str, Any] = _SIZES | {"intermediate_size": 80, "num_key_value_heads": 2, "initializer_range": 0.2}
    if family in ("gpt2", "llama"):
        config = transformers.AutoConfig.for_model(family, **sizes)
        decoder = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        export_decoder(decoder, sampler, target, dynamo)
        return
    forward: Forward = encode
    if family == "torch":
        layer = torch.nn.TransformerEncoderLayer(48, 4, 80, activation="gelu", batch_first=True)
        stack = torch.nn.TransformerEncoder(layer, TINY_LAYERS, enable_nested_tensor=False)
        model, forward = torch.nn.ModuleList([torch.nn.Embedding(100, 48), stack]), encode_with_torch
    else:
        config = transformers.AutoConfig.for_model(family, **sizes, d_ff=80, d_kv=12)
        model = transformers.AutoModelForTextEncoding.from_config(config, attn_implementation=attention)
    sample = sampler(np.random.default_rng(0), batch=2)
    export_module(model, forward, sample, {name: {0: "batch", 1: "tokens"} for name in sample}, target, dynamo)


TINY = {
    f"tiny-{family}-{attention}-{'dynamo' if dynamo else 'traced'}": (family, attention, dynamo)
    for dynamo in (False, True)
    for family, attention in [
        ("bert", "eager"),
        ("bert", "sdpa"),
        ("gpt2", "eager"),
        ("llama", "sdpa"),
        ("t5", "eager"),
        ("torch", "sdpa"),
    ]
}
for _name, _recipe in TINY.items():
    zoo.model(_name, _TINY_SAMPLERS[_recipe[0]])(functools.partial(tiny, *_recipe))
