"""The one place that decides which wording applies, to a new corpus or to a trained model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from kg.common import files
from kg.common.errors import InputError, log
from kg.index import Steps
from kg.split import Split
from phrasing.english.slots import Pattern, Slot
from phrasing.sentences.descriptions import described, warn_of_wording
from phrasing.sentences.language import in_one_language
from phrasing.sentences.prompt_templates import ways_to_ask, with_bank
from phrasing.sentences.template_files import cut_cloze, cut_verbatim
from phrasing.sentences.templates import IN_ENGLISH, Templates
from phrasing.wordings import WORDINGS


@dataclass(frozen=True)
class Phrasebook:
    """How a graph's relations are said and asked.

    Its templates are stored in a corpus, and then in the record of each model that is trained on
    that corpus, so that the model is later asked as it was taught.
    """

    templates: Templates
    chat: bool = False
    """Whether questions go through the model's chat template."""
    is_benchmark: bool = False
    """Whether to ask in the sentences that came with the graph, as BEAR's do."""

    @classmethod
    def for_corpus(
        cls, given: Templates, split: Split, style: object = "", chat: bool = False
    ) -> Self:
        """Complete the given templates for new text about a split, and check them against it."""
        templates = in_one_language(_with_one_stop(given, split), split)
        complete = with_bank if style == "varied" else described
        templates = complete(templates, split)
        templates.check_relations(split.relations, given)
        if isinstance(style, str):
            warn_of_wording(templates, split)
        return cls(templates, chat)

    @classmethod
    def for_model(
        cls,
        record: Mapping[str, Any],
        name: str,
        split: Split,
        given: files.PathLike | None = None,
        chat: bool | None = None,
    ) -> Self:
        """Ask a model as its training `record` says it was taught, unless told otherwise.

        A model with no record is asked in the four plain wordings.
        """
        chat, trained = in_chat_form(record, chat), record.get("templates", [])
        if given is None and not trained:
            given = "plain"
        wanted = None if given is None else Templates.load(given)
        if wanted and wanted.ask is None:
            templates = described(_with_one_stop(wanted, split), split)
            templates.check_relations(split.relations, wanted)
            if trained and templates.table not in trained:
                log.warning("These templates are not the ones that the model was trained on.")
            return cls(templates, chat)
        own = described(stored_templates(trained, name), split)
        if not record:
            own = _with_one_stop(own, split)
        return cls(own.asked_as(wanted) if wanted else own, chat)

    @classmethod
    def of_graph(cls, split: Split, chat: bool = False) -> Self:
        """Ask in the graph's own sentences if it has any, and otherwise in natural English."""
        templates = described(Templates.load(None), split)
        return cls(templates, chat, is_benchmark=bool(split.source.get("templates")))

    @property
    def as_taught(self) -> Self:
        """The phrasebook without the wordings that are only ever asked in."""
        return replace(self, templates=self.templates.changed(ask=None))

    @property
    def unseen(self) -> Self:
        """The phrasebook that asks in wordings that are never trained on."""
        ask = dict(self.templates.ask or {})
        if self.templates.is_english:
            ask = {**(Templates.load("unseen").ask or {}), **ask}
        return replace(self, templates=self.templates.changed(ask=ask))

    @property
    def can_be_reworded(self) -> bool:
        """Whether `unseen` has other wordings for it."""
        is_own = self.is_benchmark or self.templates.is_symbolic or self.templates.ask is not None
        return self.templates.is_english and not is_own

    @property
    def in_sentences(self) -> bool:
        """Whether the model replies in whole sentences, and has the skills that rest on those."""
        return self.chat and self.templates.has_replies

    def in_form(self, chat: bool) -> Self:
        """For `teach`. Only in an English chat does a model reply in whole sentences."""
        replies = None
        if chat and self.templates.is_english:
            own = self.templates.table.get("replies", {})
            replies = files.read_toml(WORDINGS / "replies.toml") | own
        return replace(self, templates=self.templates.changed(replies=replies), chat=chat)

    def after(self, earlier: Templates, prefer_earlier: bool) -> Self:
        """For an update. Relations that are gone keep their words, so that they can be refused."""
        old, new = earlier.table, self.templates.table
        under, over = (new, old) if prefer_earlier else (old, new)
        the = sorted({*old.get("the", ()), *new.get("the", ())})
        keys = {"relations": under["relations"] | over["relations"], "the": the}
        return replace(self, templates=self.templates.changed(**(over | keys)))

    def with_bank(self, split: Split) -> Self:
        return replace(self, templates=with_bank(self.templates, split))

    def reworded(self, other: Templates) -> Self:
        """Ask in another wording, but with the nouns that were trained on."""
        own = self.templates
        if other.ask is not None:
            return replace(self, templates=own.asked_as(other))
        nouns = {relation: own.noun(relation) for relation in own.relations}
        return replace(self, templates=other.with_nouns(nouns).changed(the=own.table.get("the")))

    def wordings(
        self, split: Split, paths: Mapping[str, Sequence[str]] | None = None
    ) -> list[Templates]:
        """What a probe asks in: each wording of `[ask]`, or else the first that was trained on.

        With `paths`, each of its keys is asked as a relation that stands for those steps.
        """
        templates, has_several = self.templates, self.templates.ask is not None
        if has_several and not templates.has_bank:
            # A model that met its names without "the" is asked for them so.
            bare_names = templates if templates.has_grammar else templates.changed(the=[])
            templates = with_bank(bare_names, split)
        templates = described(templates, split)
        if has_several:
            kinds = ["ask.chat-questions" if self.chat else "ask.statements", "ask.questions"]
        elif self.chat and templates.has_bank:
            kinds = ["questions"]
        else:
            return [templates]
        paths = paths or {relation: [relation] for relation in split.relations}
        ways = {
            name: [way for kind in kinds for way in ways_to_ask(templates, kind, path, self.chat)]
            for name, path in paths.items()
        }
        count = min(map(len, ways.values()))
        if not count:
            raise InputError(f"the templates have no {kinds[-1]} to ask in")
        return [
            templates.asking({name: patterns[at] for name, patterns in ways.items()})
            for at in range(count if has_several else 1)
        ]

    def benchmark_patterns(self, split: Split, relation: str, whole: bool) -> dict[int, Pattern]:
        """A benchmark's sentences, by number. Unless scored `whole`, they end on the answer."""
        sources = split.source["templates"].get(relation)
        if not sources:
            return {0: self.templates.pattern("", (relation,))}
        found = {}
        for at, source in enumerate(sources):
            texts, numbers = cut_verbatim(source) if whole else cut_cloze(source, ".")
            if whole or numbers[-1]:
                found[at] = Pattern(texts, [Slot(number, number > 0) for number in numbers])
        return found

    def path_sentence(self, steps: Steps) -> Pattern:
        """The sentence that names only a path's two ends."""
        templates, path = self.templates, tuple(map(str, steps))
        forwards = not any(step.backwards for step in steps)
        if templates.has_bank and (forwards or len(steps) == 1):
            kind = "questions" if self.chat else "statements"
            if ways := ways_to_ask(templates, kind, path, self.chat):
                return ways[0]
        key = "compositional" if forwards else IN_ENGLISH
        pattern = templates.pattern(key, path, "compositional")
        numbers = [slot.name for slot in pattern.slots]
        if any(numbers[:-1]) or numbers[-1] != len(path):
            raise InputError(
                "to ask along a path, its template must name only the two ends, in order"
            )
        return pattern.ending()


def stored_templates(
    tables: Sequence[dict[str, Any]], where: str, usual: str = "natural"
) -> Templates:
    """The templates that a model or corpus came with, or the `usual` ones if it has none."""
    if len(tables) > 1:
        raise InputError(f"{where}: has {len(tables)} wordings; choose one with --templates")
    return Templates(tables[0], Path(where)) if tables else Templates.load(None, usual)


def in_chat_form(record: Mapping[str, Any], chat: bool | None) -> bool:
    """Whether to ask in the chat form. Warns if that is not how the model was taught."""
    forms = record.get("forms", [])
    if chat is None:
        return forms == ["chat"]
    if record and chat and "chat" not in forms:
        log.warning("The model was taught in plain text, not in the chat form.")
    elif forms == ["chat"] and not chat:
        log.warning("The model was taught in the chat form, not in plain text.")
    return chat


def _with_one_stop(templates: Templates, split: Split) -> Templates:
    """Make the stop of a name such as "Acme Inc." also end its sentence."""
    if templates.is_symbolic or not any(name.endswith(".") for name in split.entities.values()):
        return templates
    return templates.changed(one_stop=templates.table.get("one_stop", True))
