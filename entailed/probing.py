"""All that one call of `probe` asks, to be put to one model or to each of several."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from entailed.display import progress_bar
from kg.common import files
from kg.common.errors import log
from kg.split import Split
from phrasing.sentences.phrasebook import Phrasebook, in_chat_form
from probes.chunk_cache import ChunkCache
from probes.fact_probe import FactProbe
from probes.replies.judge import Judge
from probes.replies.user_questions import NAME, Questions, user_questions
from probes.result import ProbeResult
from probes.settings import ProbeSettings
from probes.summaries.grouping import by_part

if TYPE_CHECKING:
    from finetune.models.sources.live import LiveModel


@dataclass(frozen=True)
class ProbeRequest:
    split: Split
    folder: str | None
    """Where the split or the graph is stored, if it is."""
    settings: ProbeSettings
    facts: str | None
    seed: int
    score: str | None
    relations: Sequence[str]
    wordings: Sequence[int]
    normalize: bool
    questions: Questions
    templates: files.PathLike | None
    chat: bool | None
    _caches: list[ChunkCache] = field(default_factory=list)

    def run(self, model: "LiveModel", label: str, out: files.PathLike | None) -> ProbeResult:
        """With `out`, finished chunks are kept beside it, so that a repeated command resumes."""
        split, has_parts = self.split, self.split.has_controls and self.facts is None
        if self.templates is None and split.source.get("templates"):
            book = Phrasebook.of_graph(split, in_chat_form(model.training, self.chat))
        else:
            book = phrasebook_for(model, split, self.templates, self.chat)
        which = self.facts or ("train" if has_parts else "held-out")
        choices = which, self.seed, self.score, self.relations, self.wordings, self.normalize
        cache = None
        if out is not None:
            asked = split.hash, split.source, book.templates.table, book.chat, choices
            identity = [model.name, model.revision, asked, self.settings.model_dump()]
            self._caches.append(cache := ChunkCache(Path(out), identity))
        main = FactProbe(split, book, self.settings, *choices)
        with progress_bar(label) as progress:
            result = main.run(model, progress, cache=cache)
        if has_parts:
            result = _with_parts(result, main, model)
        if self.questions:
            result.metrics["questions"] = _own_test(model, self.questions, split, book, self.chat)
        result.metrics["split"] = self.folder
        return result

    def remove_caches(self) -> None:
        for cache in self._caches:
            cache.remove()


def _with_parts(result: ProbeResult, trained: FactProbe, model: "LiveModel") -> ProbeResult:
    """Ask about the controls too, and about the trained facts in unseen wordings."""
    book = trained.phrasebook
    plain = replace(trained, settings=trained.settings.model_copy(update={"general_text": None}))
    probes = {"controls": replace(plain, which="held-out")}
    if book.can_be_reworded and model.training:
        probes["reworded"] = replace(plain, phrasebook=book.unseen, wordings=())
    records: dict[str, list[dict[str, Any]]] = {"reworded": []}
    for part, each in probes.items():
        with progress_bar(f"probing: {part}") as progress:
            records[part] = [r | {"part": part} for r in each.run(model, progress).queries]
    parts = by_part([result.queries], [records["reworded"]], [records["controls"]])
    others = [*records["reworded"], *records["controls"]]
    return ProbeResult(result.metrics | {"parts": parts}, result.queries, others)


def phrasebook_for(
    model: "LiveModel", split: Split, templates: files.PathLike | None, chat: bool | None
) -> Phrasebook:
    """Warns if a model that was trained here met none of the facts in the words that it gets."""
    from probes.contamination import count_rows

    phrasebook = Phrasebook.for_model(model.training, model.name, split, templates, chat)
    if templates is None and model.history.corpora:
        asked = phrasebook.wordings(split)[0]
        met = count_rows(model.history, split.train[:1000], split, asked)
        if not (met and model.training.get("templates")):
            log.warning(
                "The model was trained on none of these facts in the words that it is asked "
                "in. If its corpus has another wording, give that as --templates."
            )
    return phrasebook


def _own_test(
    model: "LiveModel",
    questions: Questions,
    split: Split,
    phrasebook: Phrasebook,
    chat: bool | None,
) -> dict[str, Any]:
    """Free text is put to a model as `chat` would put it, unless another form is asked for."""
    from probes.evaluate import evaluate

    templates = phrasebook.templates
    if not templates.is_symbolic and not templates.has_bank:
        templates = phrasebook.with_bank(split).templates
    in_chat = model.talks_in_chat if chat is None else chat
    asked = user_questions(questions, in_chat, Judge.of(split, templates))
    records = evaluate(model.weights, model.tokenizer, [asked]).records[NAME]
    accuracy = fmean(record["generated_correct"] for record in records)
    return {"queries": len(records), "accuracy": accuracy, "records": records}
