"""Hop-by-hop answers: a fact of a composed relation, said as the two facts that lead to it.

" Dana's grandparent is found in steps: Dana's parent is Ines. Ines's parent is Vera."
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from kg.common.errors import InputError
from kg.graph import Fact
from phrasing.english.slots import Sentence
from phrasing.sentences.templates import Templates

_CUE = " found in steps:"


class Hops:
    """A relation is composed if the same two other relations join half of its training facts."""

    def __init__(
        self, train: Collection[Fact], names: Mapping[str, str], templates: Templates
    ) -> None:
        if templates.is_symbolic or not templates.is_english:
            raise InputError("hop-by-hop answers need English templates")
        self._names, self._templates = names, templates
        exits = defaultdict(list)
        for fact in sorted(train):
            exits[fact.subject].append(fact)
        routes: dict[Fact, dict[tuple[str, str], tuple[Fact, Fact]]] = defaultdict(dict)
        for fact in train:
            for first in exits[fact.subject]:
                for second in exits.get(first.object, ()):
                    way = first.relation, second.relation
                    if second.object == fact.object and fact.relation not in way:
                        routes[fact].setdefault(way, (first, second))
        sizes = Counter(fact.relation for fact in train)
        uses = Counter((fact.relation, way) for fact, own in routes.items() for way in own)
        self.ways = {
            relation: way
            for (relation, way), count in sorted(uses.items(), key=lambda item: item[::-1])
            if 2 * count >= sizes[relation]
        }
        """For each composed relation, the two that it most often goes through."""
        self._routes = {
            fact: hops
            for fact, own in routes.items()
            for way, hops in own.items()
            if way == self.ways.get(fact.relation)
        }

    def cue(self, subject: str, relation: str) -> str:
        """The prompt after which a model says the hops."""
        return self._templates.question(self._names[subject], relation)[0] + _CUE

    def sentence(self, fact: Fact) -> Sentence | None:
        """All that follows the cue counts as its answer."""
        if fact not in self._routes:
            return None
        cue = self.cue(fact.subject, fact.relation)
        text = cue + "".join(
            self._templates.statement(hop, self._names) for hop in self._routes[fact]
        )
        return Sentence(text, [(len(cue) + 1, len(text) - len(self._templates.end))])

    def up_to_the_answer(self, relation: str, reply: str) -> str:
        """A model's own hops, as far as where the second answer begins. Empty if it says none."""
        end = 0
        for hop in self.ways[relation]:
            words = self._templates.pattern("", (hop,)).texts[-2].rstrip(" ")
            if (start := reply.find(words, end)) < 0:
                return ""
            end = start + len(words)
        return reply[:end]
