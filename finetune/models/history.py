"""What a model was trained on, through every finetune that led to it, so that a leak is noticed.

Its folder holds no training text: only a hash of each sentence, and where each corpus was.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from finetune.models.model_ref import ModelRef
from kg.common.errors import InputError, first_line
from phrasing.corpus import Corpus
from phrasing.styles import BUILT_IN_STYLES

FILE = "sentences.npy"
_OF_OTHER_TRAINERS = ("training_args.bin", "trainer_state.json", "adapter_config.json")


def _hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(text.strip().encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


@dataclass(frozen=True)
class History:
    corpora: list[dict[str, Any]]
    """Each with its `path`, `hash` and `templates`, and `phrased` if a built-in style wrote it."""
    sentences: np.ndarray
    gap: str | None = None
    """Why some of the model's training is not on record."""

    @classmethod
    def empty(cls, gap: str | None = None) -> "History":
        return cls([], _hashes([]), gap)

    @classmethod
    def of(cls, source: ModelRef) -> "History":
        record = source.training_record()
        if "corpus" not in record:
            elsewhere = source.is_folder and any(map(source.find, _OF_OTHER_TRAINERS))
            return cls.empty(f"{source.name} was trained elsewhere" if elsewhere else None)
        sentences = _read(source)
        if "history" in record:
            gap = record["history"]["gap"] if len(sentences) else f"{source.name} has lost {FILE}"
            return cls(record["history"]["corpora"], sentences, gap)
        # An earlier version recorded only the last finetune.
        own = {**record["corpus"], "templates": record["templates"], "phrased": False}
        earlier, base = cls.empty(), ModelRef(record["model"])
        if Path(base.name).is_absolute():
            is_there = base.is_folder and base.resolve() == record["revision"]
            gone = f"its base, {base.name}, is gone or has changed"
            earlier = cls.of(base) if is_there else cls.empty(gone)
        return cls([*earlier.corpora, own], np.union1d(earlier.sentences, sentences), earlier.gap)

    def then(self, corpus: Corpus) -> "History":
        own = {
            "path": str(Path(corpus.label).absolute()),
            "hash": corpus.hash,
            "templates": corpus.wordings,
            "phrased": all(row.style in BUILT_IN_STYLES for row in corpus.rows),
        }
        sentences = np.union1d(self.sentences, _hashes(corpus.texts))
        return History([*self.corpora, own], sentences, self.gap)

    def save(self, folder: Path) -> None:
        np.save(folder / FILE, self.sentences)

    def has(self, texts: Iterable[str]) -> np.ndarray:
        """Whether each text was a whole row of a corpus."""
        return np.isin(_hashes(texts), self.sentences)


def _read(source: ModelRef) -> np.ndarray:
    if (path := source.find(FILE)) is None:
        return _hashes([])
    try:
        return np.load(path).astype("<u8", casting="equiv").ravel()
    except Exception as error:  # NumPy raises many kinds.
        raise InputError(f"{path}: is damaged ({first_line(error)})") from None
