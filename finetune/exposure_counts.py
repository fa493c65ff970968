"""How often training met each fact, for a corpus whose facts have weights or a schedule."""

from collections import Counter
from pathlib import Path

from finetune.batches import Batches
from finetune.models.model_ref import EXPOSURE_COLUMNS, EXPOSURES
from kg.common import files
from phrasing.corpora.corpus import Corpus


def save_exposures(folder: Path, corpus: Corpus, batches: Batches, steps: int) -> None:
    if not any(row.is_counted for row in corpus.rows):
        return
    counts: Counter[tuple[str, ...]] = Counter()
    for row, count in zip(corpus.rows, batches.counts(steps).tolist(), strict=True):
        if row.is_counted:
            counts[row.path] += count
    rows = ((*fact, str(count)) for fact, count in sorted(counts.items()))
    files.write_table(folder / EXPOSURES, EXPOSURE_COLUMNS, rows)
