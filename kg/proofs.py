"""Why a held-out fact follows from the training facts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kg.closure import close, supports
from kg.constraints import compile_rules, parse
from kg.errors import InputError
from kg.graph import Fact
from kg.index import Index
from kg.split import Split


@dataclass(frozen=True)
class Proof:
    """A fact and a shallowest derivation of it. A training fact has depth 0 and no premises."""

    fact: Fact
    text: str
    depth: int
    constraint: str | None = None
    premises: tuple["Proof", ...] = ()

    def __str__(self) -> str:
        return "\n".join(self._lines("", set()))

    def training_facts(self) -> list[Fact]:
        """What the proof rests on, each fact once."""
        facts, seen, stack = [], set(), [self]
        while stack:
            if (proof := stack.pop()).fact not in seen:
                seen.add(proof.fact)
                facts += [proof.fact] * (not proof.depth)
                stack += reversed(proof.premises)
        return facts

    def _lines(self, indent: str, shown: set[Fact]) -> Iterator[str]:
        if not self.depth:
            yield f"{indent}{self.text}  [training fact]"
        elif self.fact in shown:
            yield f"{indent}{self.text}  [proved above]"
        else:
            shown.add(self.fact)
            yield f"{indent}{self.text}  [depth {self.depth}, by {self.constraint}]"
            for premise in self.premises:
                yield from premise._lines(indent + "  ", shown)


class Prover:
    """Derives proofs from the training facts afresh, unless given the depths of a closure."""

    def __init__(self, split: Split, depths: Mapping[Fact, int] | None = None) -> None:
        self._names = split.entities
        self._index = Index(split.facts)
        self._rules = compile_rules(map(parse, split.constraints), self._index, split.entities)
        if depths is None:
            held = split.held_out
            depths = close(split.train, self._rules, within=held, max_derived=len(held))
        self._depths = {**dict.fromkeys(split.train, 0), **depths}
        self._proofs: dict[Fact, Proof] = {}

    def prove(self, fact: Fact) -> Proof:
        if fact not in self._proofs:
            self._proofs[fact] = self._build(fact)
        return self._proofs[fact]

    def _build(self, fact: Fact) -> Proof:
        text = f"{self._names[fact.subject]} --{fact.relation}--> {self._names[fact.object]}"
        if fact not in self._index:
            raise InputError(f"{text} is not a fact of this split")
        if fact not in self._depths:
            raise InputError(f"{text} does not follow from the training facts")
        depth = self._depths[fact]
        if not depth:
            return Proof(fact, text, 0)
        rule, premises = next(
            (rule, premises)
            for rule, premises in supports(fact, self._rules, self._index)
            if all(self._depths.get(premise, depth) < depth for premise in premises)
        )
        return Proof(fact, text, depth, rule.constraint, tuple(map(self.prove, premises)))
