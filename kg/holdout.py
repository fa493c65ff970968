"""Choosing held-out facts so that all of them follow from the facts that remain."""

import random
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import chain

from kg.closure import close, supports
from kg.common.errors import InputError, log
from kg.common.settings import Settings, Texts, option
from kg.constraints import Rule, compile_rules, parse
from kg.graph import Fact, Graph, check_relations, restrict
from kg.index import Index
from kg.laws import split_by_law
from kg.split import Split

_PATIENCE = 50
"""How many chains in a row may add nothing to a depth that lacks facts."""


class SplitSettings(Settings):
    constraints: Texts = option(
        [], "Such as 'child = ^parent'. Repeatable.", "--constraint", "TEXT"
    )
    relations: Texts = option([], "Hold out only these.", "--relation", "NAME")
    keep: Texts = option([], "Drop other relations.", metavar="NAME")
    held_out: float | None = option(None, "The share: 0.1 unless given.")
    derived: bool = option(False, "Hold out what `import` derived.")
    max_depth: int | None = option(None, "The deepest proof: 1 unless given.")
    per_depth: int | None = option(None, "Hold out at least this many facts at each depth.")
    together: bool = option(
        False, "Hold a fact out with those it could be guessed from, such as a sibling's."
    )
    by_law: bool = option(False, "For a room: mine its laws, and keep away from collisions.")


def make_split(graph: Graph, wanted: SplitSettings, seed: int) -> Split:
    constraints, relations, keep = wanted.constraints, wanted.relations, wanted.keep
    held_out, derived = wanted.held_out, wanted.derived
    max_depth, per_depth = wanted.max_depth, wanted.per_depth
    if derived and held_out is not None:
        raise InputError("give --held-out or --derived, not both")
    share = 0.1 if held_out is None else held_out
    if not 0 < share <= 1:
        raise InputError(f"--held-out is a share above 0 and at most 1, not {share}")
    if max_depth is not None and max_depth < 1:
        raise InputError(f"--max-depth must be at least 1, not {max_depth}")
    if per_depth is not None and (per_depth < 1 or derived):
        raise InputError("--per-depth must be at least 1, and cannot go with --derived")
    if wanted.together and (derived or per_depth or wanted.by_law):
        raise InputError("--together cannot go with --derived, --per-depth or --by-law")
    if wanted.by_law:
        if constraints or relations or keep or derived or max_depth or per_depth:
            raise InputError("--by-law finds its own constraints, and goes with --held-out only")
        return split_by_law(graph, share, seed)
    by_share = not derived and (held_out is not None or not per_depth)

    parsed = [parse(text) for text in constraints or graph.constraints]
    if keep:
        check_relations(keep, graph.relations, "--keep")
        graph = restrict(graph, (fact for fact in graph.facts if fact.relation in keep))
        if not constraints:
            parsed = [each for each in parsed if set(each.relations) <= set(keep)]
    if not parsed:
        raise InputError("the graph records no constraint on these relations; pass --constraint")
    known = graph.relations
    check_relations(relations, known, "--relation")
    for constraint in parsed:
        check_relations(constraint.relations, known, f"constraint {constraint.text!r}")
    index = Index(graph.facts)
    rules = compile_rules(parsed, index, graph.entities)
    pool = [fact for fact in graph.facts if not relations or fact.relation in relations]

    if derived:
        depths = _hold_derived(graph, graph.derived.intersection(pool), rules, max_depth)
    else:
        max_depth = max_depth or 1
        asked = max(1, round(share * len(pool))) if by_share else 0
        (rng := random.Random(seed)).shuffle(pool)
        holder = _Holder(graph.facts, index, rules, max_depth)
        concluded = {rule.relation for rule in rules}
        pool = [fact for fact in pool if fact.relation in concluded]
        for group in _together(pool, graph) if wanted.together else zip(pool):
            if len(holder.depths) == asked:
                break
            if len(holder.depths) + len(group) <= asked:
                holder.offer(*group)
        lacking = holder.fill_depths(pool, per_depth, rng) if per_depth else {}
        depths = holder.depths
        if not depths:
            raise InputError(
                "the split is empty: no fact"
                + (f" of {', '.join(relations)}" if relations else "")
                + f" follows from the others under {'; '.join(c.text for c in parsed)}"
                + (", in a group that fits --held-out under --together" if wanted.together else "")
            )
        if len(depths) < asked:
            log.warning(
                f"Found {len(depths)} facts to hold out, of {asked} asked for: "
                f"no other {'group fits, and ' if wanted.together else ''}"
                f"keeps every proof within depth {max_depth}."
            )
        if lacking:
            found = ", ".join(f"{count} at depth {depth}" for depth, count in lacking.items())
            log.warning(f"Of {per_depth} facts asked for at each depth, found {found}.")
    settings = wanted.model_dump(exclude={"constraints", "by_law"})
    settings |= {"held_out": share if by_share else None, "max_depth": max_depth, "seed": seed}
    train = tuple(fact for fact in graph.facts if fact not in depths)
    texts = tuple(constraint.text for constraint in parsed)
    held = dict(sorted(depths.items()))
    return Split(graph.entities, train, held, texts, settings, source=graph.source)


def _together(pool: Sequence[Fact], graph: Graph) -> Iterator[Sequence[Fact]]:
    """Each group once, where its first fact stands, so that large ones are not favoured."""
    from kg.lookalikes import Lookalikes

    lookalikes = Lookalikes(graph.facts)
    return (group for fact in pool if (group := lookalikes.group(fact))[0] == fact)


def _hold_derived(
    graph: Graph, held: frozenset[Fact], rules: Sequence[Rule], max_depth: int | None
) -> dict[Fact, int]:
    if not held:
        raise InputError("the split is empty: `import --constraint` derived none of these facts")
    train = [fact for fact in graph.facts if fact not in held]
    depths = close(train, rules, within=held, max_derived=len(held))
    if unproved := held - depths.keys():
        raise InputError(
            f"{len(unproved)} derived facts, such as {' '.join(min(unproved))}, do not follow "
            "under this --constraint and --keep"
        )
    if max_depth is not None and max(depths.values()) > max_depth:
        raise InputError(f"derived facts reach depth {max(depths.values())}; omit --max-depth")
    return depths


class _Holder:
    """Grows the held-out set, proving again only the facts whose proof a newcomer could break."""

    def __init__(
        self, facts: Sequence[Fact], index: Index, rules: Sequence[Rule], max_depth: int
    ) -> None:
        self.depths: dict[Fact, int] = {}
        self._counts: Counter[int] = Counter()
        self._index, self._rules, self._max_depth = index, rules, max_depth
        self._premises: dict[Fact, list[tuple[Fact, ...]]] = {}
        self._users: dict[Fact, set[Fact]] = defaultdict(set)
        self._training_facts = Counter(
            [s for s, _, _ in facts] + [o for s, _, o in facts if o != s]
        )

    def offer(self, *facts: Fact) -> None:
        """Hold all these out, unless that leaves any held-out fact without a shallow proof."""
        options = {f: [found for _, found in supports(f, self._rules, self._index)] for f in facts}
        lost = Counter(entity for fact in facts for entity in {fact.subject, fact.object})
        if not all(options.values()) or any(self._training_facts[e] == lost[e] for e in lost):
            return
        self._premises.update(options)
        if (depths := self._prove(self._at_risk(facts), len(self.depths) + len(facts))) is None:
            for fact in facts:
                del self._premises[fact]
            return
        self._counts.subtract(self.depths[each] for each in depths if each in self.depths)
        self._counts.update(depths.values())
        self.depths.update(depths)
        self._training_facts.subtract(lost)
        for fact in facts:
            for premise in chain.from_iterable(options[fact]):
                self._users[premise].add(fact)

    def fill_depths(self, pool: Sequence[Fact], wanted: int, rng: random.Random) -> dict[int, int]:
        """Grow chains of proofs until each depth has `wanted` facts. Returns those that lack."""

        def lacking() -> dict[int, int]:
            depths = range(1, self._max_depth + 1)
            return {depth: self._counts[depth] for depth in depths if self._counts[depth] < wanted}

        allowed, failures = set(pool), 0
        for head in pool:
            # Where proofs cannot be deepened, going on would hold out all that can be.
            if not (short := lacking()) or (failures > _PATIENCE and 1 not in short):
                break
            if head not in self.depths:
                self.offer(head)
                while 0 < self.depths.get(head, 0) < max(short):
                    if not self._deepen(head, allowed, rng):
                        break
                gained = any(self._counts[depth] > count for depth, count in short.items())
                failures = 0 if gained else failures + 1
        return lacking()

    def _deepen(self, fact: Fact, allowed: Container[Fact], rng: random.Random) -> bool:
        """Hold out one training fact at the foot of a shallowest proof of `fact`."""

        def depth(premises: Sequence[Fact]) -> int:
            return max((self.depths.get(premise, 0) for premise in premises), default=0)

        while (below := depth(premises := min(self._premises[fact], key=depth))) > 0:
            fact = rng.choice([each for each in premises if self.depths.get(each) == below])
        for premise in rng.sample(premises, len(premises)):
            if premise in allowed:
                self.offer(premise)
                if premise in self.depths:
                    return True
        return False

    def _at_risk(self, facts: Sequence[Fact]) -> set[Fact]:
        # Depths only rise, and a shallowest proof uses shallower premises alone.
        risky, stack = set(facts), list(facts)
        while stack:
            premise = stack.pop()
            for user in self._users.get(premise, ()):
                if user not in risky and self.depths[user] > self.depths.get(premise, 0):
                    risky.add(user)
                    stack.append(user)
        return risky

    def _prove(self, pending: set[Fact], held: int) -> dict[Fact, int] | None:
        proved: dict[Fact, int] = {}

        def ready(premise: Fact, depth: int) -> bool:
            known = proved.get(premise) or self.depths.get(premise, 0)
            return premise not in pending and known < depth

        for depth in range(1, min(self._max_depth, held) + 1):
            now = [
                fact
                for fact in pending
                if any(all(ready(p, depth) for p in premises) for premises in self._premises[fact])
            ]
            proved.update(dict.fromkeys(now, depth))
            pending.difference_update(now)
            if not pending:
                return proved
        return None
