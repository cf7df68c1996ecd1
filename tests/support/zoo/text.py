"""Text encoders. They take BERT's three [batch, tokens] inputs and give `last_hidden_state`."""

from pathlib import Path
from typing import Any

import numpy as np

from tests.support import zoo
from tests.support.client import Arrays

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def sentences(random: np.random.Generator, batch: int = 1, tokens: int = 128) -> Arrays:
    """Random words. The first row is full, and the others are padded."""
    lengths = np.append(tokens, random.integers(1, tokens + 1, batch - 1))
    mask = (np.arange(tokens) < lengths[:, None]).astype(np.int64)
    ids = random.integers(1000, 28000, (batch, tokens)) * mask
    return dict(zip(INPUTS, (ids, mask, np.zeros_like(ids)), strict=True))


def export_encoder(repository: str, target: Path) -> None:
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = transformers.AutoModel.from_pretrained(repository, attn_implementation="eager")

        def forward(self, *inputs: Any) -> Any:
            return self.encoder(**dict(zip(INPUTS, inputs, strict=True))).last_hidden_state

    sample = sentences(np.random.default_rng(0), batch=2, tokens=16)
    torch.onnx.export(
        Encoder().eval(),
        tuple(torch.from_numpy(value) for value in sample.values()),
        target,
        input_names=INPUTS,
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in [*INPUTS, "last_hidden_state"]},
        opset_version=17,
        dynamo=False,
    )


@zoo.model("minilm", sentences)
def minilm(target: Path) -> None:
    zoo.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", target)


@zoo.model("bert", sentences)
def bert(target: Path) -> None:
    export_encoder("google-bert/bert-base-uncased", target)
