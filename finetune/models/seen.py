"""Hashes of the sentences that a model was trained on, so that a probe can notice a leak."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from finetune.models.source import Source

FILE = "sentences.npy"


def _hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(text.strip().encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def save(folder: Path, texts: Iterable[str]) -> None:
    np.save(folder / FILE, np.unique(_hashes(texts)))


def count(source: Source, texts: Iterable[str]) -> int | None:
    """How many of the texts the model was trained on; None if it was trained elsewhere."""
    path = source.find(FILE)
    return None if path is None else int(np.isin(_hashes(texts), np.load(path)).sum())
