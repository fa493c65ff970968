"""What a model was trained on, through every finetune that led to it, so that a leak is noticed.

Its folder holds no training text: only a hash of each sentence, and where each corpus was.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from finetune.models.sources.model_ref import ModelRef
from kg.common.errors import InputError, first_line
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.styles import BUILT_IN_STYLES

FILE = "sentences.npy"
_OF_OTHER_TRAINERS = ("training_args.bin", "trainer_state.json", "adapter_config.json")


def _hashes(texts: Iterable[str]) -> np.ndarray:
    rows = (text.strip().encode() for text in texts)
    digests = (hashlib.blake2b(row, digest_size=8).digest() for row in rows)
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
        sentences, stored = _read(source), record["history"]
        gap = stored["gap"] if len(sentences) else f"{source.name} has lost {FILE}"
        base = ModelRef(record["model"])
        if not (stored.get("follows_base") and Path(base.name).is_absolute()):
            return cls(stored["corpora"], sentences, gap)
        # What came before this finetune is on record only in its base's folder.
        is_there = base.is_folder and base.resolve() == record["revision"]
        gone = f"its base, {base.name}, is gone or has changed"
        before = cls.of(base) if is_there else cls.empty(gone)
        sentences = np.union1d(before.sentences, sentences)
        return cls([*before.corpora, *stored["corpora"]], sentences, gap or before.gap)

    def then(self, corpus: Corpus, digest: str, texts: Iterable[str]) -> "History":
        """With one more finetune. The `corpus` may be only a sample of its `texts`."""
        phrased = all(row.style in BUILT_IN_STYLES for row in corpus.rows)
        own = {
            # Only a corpus from elsewhere is ever read again.
            "path": corpus.label if phrased else str(Path(corpus.label).absolute()),
            "hash": digest,
            "templates": corpus.wordings,
            "phrased": phrased,
        }
        sentences = np.union1d(self.sentences, _hashes(texts))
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
