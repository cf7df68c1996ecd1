"""Prints how alike the first sentence is to each of the others. See docs/embeddings.md.

    python examples/embeddings/similar.py localhost:8000 SENTENCE SENTENCE...

It reads `tokenizer.json` and `key` from the present folder.
"""

import sys
from pathlib import Path

import numpy as np
import tritonclient.http
from tokenizers import Tokenizer

MOST_TOKENS = 256  # where sentence-transformers cuts this model's input


def tokenize(sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file("tokenizer.json")
    # To the longest sentence. The file asks for 128 tokens, which for short ones is ten times the work.
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    rows = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def embed(address: str, sentences: list[str]) -> np.ndarray:
    """A row of length 1 for each sentence."""
    inputs = [
        tritonclient.http.InferInput(name, list(value.shape), "INT64").set_data_from_numpy(value)
        for name, value in tokenize(sentences).items()
    ]
    headers = {"Authorization": f"Bearer {Path('key').read_text().strip()}"}
    with tritonclient.http.InferenceServerClient(address) as client:
        return client.infer("embed", inputs, headers=headers).as_numpy("embedding")


def main(address: str, *sentences: str) -> None:
    first, *others = embed(address, list(sentences))
    for sentence, vector in zip(sentences[1:], others, strict=True):
        print(f"{first @ vector:5.2f}  {sentence}")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
