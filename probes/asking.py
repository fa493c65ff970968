"""Which probers put a graph's facts to a model: in what wordings, and by which score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kg.common.errors import InputError, unknown
from kg.graph import Fact, check_relations
from kg.split import Split
from phrasing.english.slots import Pattern, Slot
from phrasing.sentences import bank
from phrasing.sentences.template_files import cut_cloze, cut_verbatim
from phrasing.sentences.templates import Templates
from probes.prober import Prober
from probes.queries import choose_facts
from probes.sentences import BareSentenceProber, SentenceProber
from probes.settings import ProbeSettings

SCORES = {"answer": Prober, "sentence": SentenceProber, "bare-sentence": BareSentenceProber}


@dataclass(frozen=True)
class Asking:
    """The choices of `probe` that a recipe does not have."""

    score: str | None = None
    relations: Sequence[str] = ()
    wordings: Sequence[int] = ()
    normalize: bool = False
    own_wordings: bool = False
    """Whether to ask in the graph's own templates."""

    @property
    def rule(self) -> str:
        return self.score or ("sentence" if self.own_wordings else "answer")

    @property
    def by_sentence(self) -> bool:
        return self.rule != "answer"

    def facts(self, split: Split, which: str, limit: int | None, seed: int) -> list[Fact]:
        if self.score not in (None, *SCORES):
            raise unknown("score", str(self.score), SCORES, "--score")
        check_relations(self.relations, split.relations, "--relation")
        return choose_facts(split, which, limit, seed, self.relations)

    def probers(
        self,
        split: Split,
        facts: Sequence[Fact],
        templates: Templates,
        tokenizer: Any,
        settings: ProbeSettings,
    ) -> dict[int, tuple[Prober, list[Fact]]]:
        """By the number of its wording, each prober with the facts that have that wording."""
        ways = bank.for_probe(templates, split, settings.chat)
        asked = [list(facts)] * len(ways)
        if self.own_wordings:
            own = {r: self._own(split, r, ways[0]) for r in {fact.relation for fact in facts}}
            numbers = range(max(map(len, own.values())))
            asked = [[fact for fact in facts if own[fact.relation].get(at)] for at in numbers]
            ways = [ways[0].asking({r: p for r in own if (p := own[r].get(at))}) for at in numbers]
        if strangers := set(self.wordings) - set(range(len(ways))):
            raise InputError(f"--wording {min(strangers)}: they are 0 to {len(ways) - 1}")
        found = {
            at: (SCORES[self.rule](split, way, tokenizer, settings, self.own_wordings), asked[at])
            for at, way in enumerate(ways)
            if asked[at] and (at in self.wordings or not self.wordings)
        }
        if not found:
            raise InputError("these wordings have their answers first; pass --score sentence")
        return found

    def _own(self, split: Split, relation: str, usual: Templates) -> dict[int, Pattern | None]:
        """None for a sentence that cannot be scored from its answer on."""
        found: dict[int, Pattern | None] = {}
        for at, source in enumerate(split.source["templates"].get(relation, ())):
            texts, numbers = cut_verbatim(source) if self.by_sentence else cut_cloze(source, ".")
            pattern = Pattern(texts, [Slot(number, number > 0) for number in numbers])
            found[at] = pattern if self.by_sentence or numbers[-1] else None
        return found or {0: usual.pattern("", (relation,))}
