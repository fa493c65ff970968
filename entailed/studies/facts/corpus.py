"""What an arm's model is taught: its corpus, or the walks that are drawn in its place."""

import runpy
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from entailed.studies.facts.settings import ArmSettings
from kg.common import files
from kg.common.errors import InputError, first_line, quiet, unknown
from kg.graph import Fact, in_order
from kg.split import Split
from phrasing.content.remedies import Phraser, walkable
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import check_no_leak
from phrasing.corpora.styles import Style, phrase_rows, resolve_style, shortcuts
from phrasing.sentences.templates import SYMBOLIC, Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.walks import Walks

_SHOWN_PATHS = 500
"""How many paths of each length the corpus lists when training draws its own."""


@dataclass(frozen=True)
class Lessons:
    settings: ArmSettings
    templates: Templates
    seed: int
    length: int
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
            and (settings.train.loss, settings.train.group) == ("answers", 1)
            and self.templates.table == Templates.load(SYMBOLIC).table
        )
        if wanted and not possible:
            raise InputError(
                "phrase.on_the_fly needs model.architecture, a built-in style, no remedy but "
                'reversed, the symbolic templates, train.loss = "answers" and train.group = 1'
            )
        return possible and wanted is not False

    def check(self, split: Split) -> None:
        """Raise now what phrasing would raise later."""
        listed = not self.on_the_fly and not self.settings.phrase.corpus
        if listed and self.style() == "varied":
            next(phrase_rows(split, "varied", self.templates, self.settings.phrase))
        elif listed and isinstance(style := self.style(), str):
            phraser = Phraser(self.templates, style, self.remedies, split.relations)
            for relation in {fact.relation for fact in walkable(split.train, self.remedies)}:
                for steps in range(
                    0 if "zero-hop" in self.remedies else 1, min(self.length, 2) + 1
                ):
                    phraser("abc"[: steps + 1], (relation,) * steps)

    def _facts(self, split: Split) -> tuple[Fact, ...]:
        given = split.held_out if self.settings.phrase.oracle else ()
        return in_order([*split.train, *given, *self.guesses])

    def walks(self, split: Split) -> Callable[[Encoder], Walks] | None:
        if not self.on_the_fly:
            return None
        facts, style = walkable(self._facts(split), self.remedies), str(self.style())
        avoid = shortcuts(split) if self.settings.phrase.no_shortcuts else ()
        return lambda encoder: Walks(facts, split.entities, style, self.length, encoder, avoid)

    def write_corpus(self, split: Split, path: Path, label: str) -> Corpus:
        phrase = self.settings.phrase
        shown = {"max_paths": min(phrase.max_paths, _SHOWN_PATHS)} if self.on_the_fly else {}
        paths = phrase.model_copy(
            update={"length": self.length, "remedies": [*self.remedies], **shown}
        )
        taught = replace(split, train=self._facts(split))
        with quiet() if self.on_the_fly else nullcontext():
            rows = [
                *phrase_rows(
                    taught,
                    self.style(),
                    self.templates,
                    paths,
                    without=phrase.without,
                    seed=self.seed,
                )
            ]
        corpus = Corpus.of(rows, label)
        if not phrase.oracle:
            # A held-out fact that the model guessed for itself has not leaked.
            secret = {f: depth for f, depth in split.held_out.items() if f not in self.guesses}
            check_no_leak(corpus, replace(split, held_out=secret), self.templates)
        files.write_jsonl(path, rows)
        return replace(corpus, label=str(path), hash=files.digest_file(path))
