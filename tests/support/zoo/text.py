"""Text encoders. They take BERT's three [batch, tokens] inputs and give `last_hidden_state`."""

from pathlib import Path
from typing import Any

import numpy as np

from tests.support import zoo
from tests.support.client import Arrays
from tests.support.zoo.pytorch import export_module

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def sentences(random: np.random.Generator, batch: int = 1, tokens: int = 128) -> Arrays:
    mask = zoo.padding_mask(random, batch, tokens)
    ids = random.integers(1000, 28000, (batch, tokens)) * mask
    return dict(zip(INPUTS, (ids, mask, np.zeros_like(ids)), strict=True))


@zoo.model("minilm", sentences)
def minilm(target: Path) -> None:
    zoo.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", target)


@zoo.model("bert", sentences)
def bert(target: Path) -> None:
    import transformers

    def forward(model: Any, *inputs: Any) -> Any:
        return model(**dict(zip(INPUTS, inputs, strict=True))).last_hidden_state

    encoder = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased", attn_implementation="eager")
    sample = sentences(np.random.default_rng(0), batch=2, tokens=16)
    axes = {name: {0: "batch", 1: "tokens"} for name in [*INPUTS, "last_hidden_state"]}
    export_module(encoder, forward, sample, axes, target, outputs=["last_hidden_state"])
