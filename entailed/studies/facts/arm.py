"""One arm of a study: from a split and a phrasebook to a trained model."""

import runpy
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from entailed.runs.job import MakeBar
from entailed.studies.facts.settings import ArmSettings
from finetune.models.sources.model_ref import ModelRef
from kg.common.errors import InputError, first_line, quiet, unknown
from kg.graph import Fact, in_order
from kg.split import Split
from phrasing.content.augmentation import Augmentation
from phrasing.content.exposure_plan import ExposurePlan
from phrasing.content.remedies import Phraser, walkable
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import check_no_leak
from phrasing.corpora.styles import (
    Style,
    augmentation,
    chat_rows,
    phrase_rows,
    resolve_style,
    shortcuts,
    varied_rows,
)
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import SYMBOLIC, Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.walks import Walks

_SHOWN_PATHS = 500
"""How many paths of each length the corpus lists when training draws its own."""


@dataclass(frozen=True)
class Arm:
    settings: ArmSettings
    split: Split
    phrasebook: Phrasebook
    seed: int
    guesses: Collection[Fact] = ()
    """The model's own answers, which join the training facts."""

    def style(self) -> Style:
        phrase = self.settings.phrase
        if phrase.style:
            return resolve_style(phrase.style, phrase.remedies)[0]
        path, _, name = (phrase.function or "").rpartition(":")
        if not path.endswith(".py"):
            raise InputError(f"phrase.function = {phrase.function!r}: expected FILE.py:NAME")
        try:
            defined = runpy.run_path(path)
        except Exception as error:  # The user's code.
            raise InputError(f"{path}: {type(error).__name__}: {first_line(error)}") from error
        functions = {key: value for key, value in defined.items() if callable(value)}
        if name not in functions:
            raise unknown("function", name, functions, path)
        return functions[name]

    @cached_property
    def remedies(self) -> set[str]:
        phrase = self.settings.phrase
        return resolve_style(phrase.style, phrase.remedies)[1] if phrase.style else set()

    @cached_property
    def on_the_fly(self) -> bool:
        """Whether each step draws fresh walks, as it does wherever it can unless told not to."""
        settings, wanted = self.settings, self.settings.phrase.on_the_fly
        possible = (
            settings.model.architecture is not None
            and settings.phrase.style not in (None, "varied")
            and self.remedies <= {"reversed"}
            and not settings.phrase.counts_exposures
            and (settings.train.loss, settings.train.group) == ("answers", 1)
            and self.phrasebook.templates.table == Templates.load(SYMBOLIC).table
        )
        if wanted and not possible:
            raise InputError(
                "phrase.on_the_fly needs model.architecture, a built-in style, no remedy but "
                'reversed, the symbolic templates, train.loss = "answers" and train.group = 1'
            )
        return possible and wanted is not False

    @cached_property
    def taught(self) -> Split:
        """The split with all that is trained on as its training facts."""
        more = [*self.guesses, *(self.split.held_out if self.settings.phrase.oracle else ())]
        return replace(self.split, train=in_order([*self.split.train, *more]))

    @cached_property
    def content(self) -> Augmentation:
        """What the style `varied` says."""
        phrase = self.settings.phrase
        return augmentation(self.taught, phrase, phrase.without, self.seed)

    def check(self) -> None:
        """Raise now what phrasing would raise later."""
        if self.on_the_fly or self.settings.phrase.corpus:
            return
        style, split, phrase = self.style(), self.split, self.settings.phrase
        ExposurePlan(self.taught, phrase.weight_column, phrase.schedule)
        if style == "varied":
            next(varied_rows(self.content, self.phrasebook), None)
        elif isinstance(style, str):
            phraser = Phraser(self.phrasebook.templates, style, self.remedies, split.relations)
            shortest = 0 if "zero-hop" in self.remedies else 1
            for relation in {fact.relation for fact in walkable(split.train, self.remedies)}:
                for steps in range(shortest, min(self.settings.phrase.length, 2) + 1):
                    phraser("abc"[: steps + 1], (relation,) * steps)

    def corpus(self, label: str) -> tuple[list[dict[str, Any]], Corpus]:
        """The rows to store, and the same as training reads them. Refuses any that leak."""
        rows = self._rows()
        if not rows:
            raise InputError(
                "the templates are not in English and have no questions; give `bank.questions`, "
                "or pass --no-chat"
            )
        corpus = Corpus.of(rows, label)
        if not self.settings.phrase.oracle:
            # A held-out fact that the model guessed for itself has not leaked.
            secret = {f: depth for f, depth in self.split.held_out.items() if f not in self.guesses}
            check_no_leak(corpus, replace(self.split, held_out=secret), self.phrasebook.templates)
        return rows, corpus

    def _rows(self) -> list[dict[str, Any]]:
        phrase, book = self.settings.phrase, self.phrasebook
        if phrase.style == "varied":
            rows = phrase_rows(
                self.taught, "varied", book, phrase, without=phrase.without, seed=self.seed
            )
            return list(chat_rows(rows, "weight", "path") if book.chat else rows)
        shown = {"max_paths": min(phrase.max_paths, _SHOWN_PATHS)} if self.on_the_fly else {}
        paths = phrase.model_copy(update={"remedies": [*self.remedies], **shown})
        with quiet() if self.on_the_fly else nullcontext():
            return list(phrase_rows(self.taught, self.style(), book, paths, seed=self.seed))

    @property
    def walks(self) -> Callable[[Encoder], Walks] | None:
        if not self.on_the_fly:
            return None
        phrase, names = self.settings.phrase, self.split.entities
        facts = walkable(self.taught.train, self.remedies)
        avoid = shortcuts(self.split) if phrase.no_shortcuts else ()
        return partial(Walks, facts, names, str(self.style()), phrase.length, avoid=avoid)

    def train(
        self, corpus: Corpus, source: ModelRef, out: Path, seed: int, make_bar: MakeBar
    ) -> None:
        from finetune.pipeline import Training, train
        from probes.monitor import monitor

        watched = self.settings.probe.model_copy(update={"general_text": None})
        probe = partial(monitor, self.split, self.phrasebook, watched, self.seed)
        training = Training(
            corpus, source, out, self.settings.train, seed, make_probe=probe, make_walks=self.walks
        )
        if self.split.has_controls and self.settings.train.trim_vocabulary:
            training = replace(training, kept_texts=self._asked_words())
        train(training, make_bar)

    def _asked_words(self) -> list[str]:
        """Every name, and every wording that is asked in, though training may have neither."""
        book, split = self.phrasebook, self.split
        ways = (book.unseen if book.can_be_reworded else book).wordings(split)
        names = list(split.entities.values())
        questions = [way.question(names[0], r)[0] for way in ways for r in split.relations]
        return [*questions, *names, *(f" {name}'s" for name in names)]
