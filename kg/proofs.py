"""Why a held-out fact follows from the training facts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kg.closure import close, supports
from kg.common.errors import InputError
from kg.constraints import compile_rules, parse
from kg.graph import Fact
from kg.index import Index
from kg.split import Split


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """A fact and a shallowest derivation of it. A training fact has depth 0 and no premises."""

    fact: Fact
    text: str
    depth: int
    constraint: str | None = None
    premises: tuple["Proof", ...] = ()

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def training_facts(self) -> list[Fact]:
        """What the proof rests on, each fact once."""
        facts, seen, stack = [], set(), [self]
        while stack:
            if (proof := stack.pop()).fact not in seen:
                seen.add(proof.fact)
                if not proof.depth:
                    facts.append(proof.fact)
                stack += reversed(proof.premises)
        return facts

    def _lines(self) -> Iterator[str]:
        shown, stack = set(), [("", self)]
        while stack:
            indent, proof = stack.pop()
            if not proof.depth:
                yield f"{indent}{proof.text}  [training fact]"
            elif proof.fact in shown:
                yield f"{indent}{proof.text}  [proved above]"
            else:
                shown.add(proof.fact)
                yield f"{indent}{proof.text}  [depth {proof.depth}, by {proof.constraint}]"
                stack += [(indent + "  ", premise) for premise in reversed(proof.premises)]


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
        """Without recursion, as a proof can be thousands of rounds deep."""
        steps: dict[Fact, tuple[str | None, tuple[Fact, ...]]] = {}
        waiting = [fact]
        while waiting:
            if (wanted := waiting.pop()) not in self._proofs and wanted not in steps:
                steps[wanted] = self._last_step(wanted)
                waiting += steps[wanted][1]
        for each in sorted(steps, key=self._depths.__getitem__):
            constraint, premises = steps[each]
            below = tuple(self._proofs[premise] for premise in premises)
            self._proofs[each] = Proof(
                each, self._text(each), self._depths[each], constraint, below
            )
        return self._proofs[fact]

    def _text(self, fact: Fact) -> str:
        return f"{self._names[fact.subject]} --{fact.relation}--> {self._names[fact.object]}"

    def _last_step(self, fact: Fact) -> tuple[str | None, tuple[Fact, ...]]:
        if fact not in self._index:
            raise InputError(f"{self._text(fact)} is not a fact of this split")
        if fact not in self._depths:
            raise InputError(f"{self._text(fact)} does not follow from the training facts")
        if not (depth := self._depths[fact]):
            return None, ()
        return next(
            (rule.constraint, premises)
            for rule, premises in supports(fact, self._rules, self._index)
            if all(self._depths.get(premise, depth) < depth for premise in premises)
        )
