"""Where things are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TENSORD_BINARY", ROOT / "build" / "tensord")).resolve()
# Third-party models and their expected outputs. Optional: tests that need it are skipped without it.
CORPUS = ROOT.parent / "shared" / "corpus"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tensord"


class MissingCorpusError(Exception):
    """A benchmark or a zoo model needs the corpus, and it is absent."""


def in_corpus(name: str) -> Path:
    if not CORPUS.is_dir():
        raise MissingCorpusError(f"no model corpus at {CORPUS}")
    return CORPUS / name
