"""Choosing held-out facts so that all of them follow from the facts that remain."""

import random
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from kg.closure import close, supports
from kg.common.errors import InputError, log
from kg.common.settings import Settings, Texts, option
from kg.constraints import Rule, compile_rules, parse
from kg.controls import choose_controls
from kg.graph import Fact, Graph, check_relations, restrict
from kg.index import Index
from kg.laws import split_by_law
from kg.split import Split

_PATIENCE = 50
"""How many chains in a row may add nothing to a depth that lacks facts."""
_DOUBTFUL = 0.9
"""A rule that holds in a smaller share of its cases gets a warning."""
_NEAR = 0.75
"""The least part of the facts asked for that will do, if the rest could be guessed."""


class SplitSettings(Settings):
    constraints: Texts = option([], "Such as 'child = ^parent'.", "--constraint", "TEXT")
    relations: Texts = option([], "Hold out only these.", "--relation", "NAME")
    keep: Texts = option([], "Drop other relations.", metavar="NAME")
    held_out: float | None = option(None, "The share: 0.1 unless given.")
    derived: bool = option(False, "Hold out what `import` derived.")
    max_depth: int | None = option(None, "The deepest proof: 1 unless given.")
    per_depth: int | None = option(None, "Hold out at least this many facts at each depth.")
    together: bool = option(
        False, "Hold a fact out with those it could be guessed from, such as a sibling's."
    )
    random: bool = option(False, "Hold out at random, as the paper does, guessable or not.")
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
    known = graph.relations
    check_relations(relations, known, "--relation")
    if not parsed:
        return _with_controls(graph, wanted, share, seed)
    for constraint in parsed:
        check_relations(constraint.relations, known, f"constraint {constraint.text!r}")
    index = Index(graph.facts)
    rules = compile_rules(parsed, index, graph.entities)
    support = _checked_support(graph, index, rules, relations or known)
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
        chooses = asked and share < 1 and not (wanted.random or wanted.together)
        if chooses and _hold_unguessed(holder, pool, graph, asked):
            asked = len(holder.depths)
        holder.fill(_together(pool, graph) if wanted.together else zip(pool), asked)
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
    settings["support"] = support
    train = tuple(fact for fact in graph.facts if fact not in depths)
    texts = tuple(constraint.text for constraint in parsed)
    held = dict(sorted(depths.items()))
    return Split(graph.entities, train, held, texts, settings, (), graph.source, graph.columns)


def _with_controls(graph: Graph, wanted: SplitSettings, share: float, seed: int) -> Split:
    if wanted.derived or wanted.max_depth or wanted.per_depth or wanted.together:
        raise InputError("the graph records no constraint on these relations; pass --constraint")
    relations = wanted.relations or graph.relations
    pool = [fact for fact in graph.facts if fact.relation in relations]
    held = dict.fromkeys(choose_controls(graph, pool, share, seed), 0)
    train = tuple(fact for fact in graph.facts if fact not in held)
    settings = wanted.model_dump(include={"relations", "keep"})
    settings |= {"controls": True, "held_out": share, "seed": seed}
    return Split(graph.entities, train, held, (), settings, (), graph.source, graph.columns)


def _checked_support(
    graph: Graph, index: Index, rules: Sequence[Rule], held: Container[str]
) -> list[dict[str, Any]]:
    """`held` are the relations that may be held out, and so be proved."""
    from kg.support import check_consistent, rule_support

    proving = [rule for rule in rules if rule.relation in held]
    check_consistent(graph.facts, index, proving, graph.entities)
    found = rule_support(graph.facts, rules)
    for rule, cases, share in found:
        if share < _DOUBTFUL:
            log.warning(
                f"The graph has only {share:.1%} of the {cases:,} facts that `{rule}` concludes. "
                "Unless it merely lacks the rest, a proof by that rule shows little."
            )
    return [each._asdict() for each in found]


def _together(pool: Sequence[Fact], graph: Graph) -> Iterator[Sequence[Fact]]:
    # SciPy takes a while to load, which `--help` should not wait for.
    from kg.leakage_groups import LeakageGroups

    return LeakageGroups(graph.facts).groups(pool)


def _hold_unguessed(holder: "_Holder", pool: Sequence[Fact], graph: Graph, asked: int) -> bool:
    """Hold out what guessers find least. True if the split is then near enough to its size.

    Whole groups seldom add up to it, and the facts that made up the rest would be guessed.
    """
    from kg.guessable import Guessable
    from kg.leakage_groups import MAX_MARKS, LeakageGroups

    guessable = Guessable(graph.facts)
    for telling in (False, True):
        leakage = LeakageGroups(graph.facts, telling=telling, max_marks=MAX_MARKS)
        for is_strict in (True, False):
            too_large: list[Sequence[Fact]] = []
            groups = leakage.groups(pool)
            groups = (g for g in groups if not (is_strict and any(map(guessable.alone, g))))
            holder.fill(groups, asked, too_large)
            for group in sorted(too_large, key=len):
                if len(holder.depths) < _NEAR * asked:
                    holder.fill([group], 2 * asked)
            if len(holder.depths) == asked:
                return True
            if (is_strict or too_large) and len(holder.depths) >= _NEAR * asked:
                log.info(
                    f"Holding out {len(holder.depths):,} facts, not {asked:,}, so that fewer "
                    "can be guessed. --random keeps to the share."
                )
                return True
    return False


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

    def fill(
        self,
        groups: Iterable[Sequence[Fact]],
        count: int,
        too_large: list[Sequence[Fact]] | None = None,
    ) -> None:
        """Offer each group that fits, until `count` facts are held out. Others join `too_large`."""
        for group in groups:
            if len(self.depths) >= count:
                break
            new = [fact for fact in group if fact not in self.depths]
            if len(self.depths) + len(new) > count:
                if too_large is not None:
                    too_large.append(new)
            elif new:
                self.offer(*new)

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
