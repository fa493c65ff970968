"""Awkward graphs beside ordinary ones: a clique, a hub, and an audit ten times as large.

Times are CPU seconds of the Python functions, without start-up. Derived facts count as facts.
"""

import random
import time
from collections.abc import Callable
from typing import Any

import pandas

import entailed

Facts = list[tuple[str, str, str]]
GRANDPARENT = ["parent/parent -> grandparent"]


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    began = time.process_time()
    return work(*arguments, **options), time.process_time() - began


def table(facts: Facts) -> pandas.DataFrame:
    return pandas.DataFrame(facts, columns=["subject", "relation", "object"])


def forest(people: int) -> Facts:
    rng = random.Random(0)
    return [(f"p{n}", "parent", f"p{rng.randrange(n // 3, n)}") for n in range(1, people)]


def mixed(size: int) -> Facts:
    """People with parents, children, spouses, and 20 attributes whose values are few and uneven."""
    rng, people = random.Random(0), size // 8
    facts = forest(people)
    facts += [(parent, "child", child) for child, _, parent in facts]
    facts += [(f"p{n}", "spouse", f"p{n ^ 1}") for n in range(people)]
    while len(facts) < size:
        kind, value = rng.randrange(20), int(rng.paretovariate(0.5)) % (size // 50)
        facts.append((f"p{rng.randrange(people)}", f"has{kind}", f"v{kind % 7}-{value}"))
    rng.shuffle(facts)
    return facts


def per_fact(facts: Facts, constraints: list[str], split: bool = False) -> float:
    graph, seconds = timed(entailed.import_graph, table(facts), constraints=constraints)
    return (timed(entailed.split, graph)[1] if split else seconds) / len(graph.facts)


def main() -> None:
    per_fact(forest(100), GRANDPARENT, split=True)  # So that every module is loaded.
    usual = per_fact(forest(125_000), GRANDPARENT)
    cliques = {
        "a chain": [(f"p{n}", "sibling", f"p{n + 1}") for n in range(499)]
        + [("p1", "sibling", "p0")],
        "every pair": [(f"p{a}", "sibling", f"p{b}") for a in range(500) for b in range(a)],
    }
    for name, facts in cliques.items():
        each = per_fact(facts, ["sibling = ^sibling", "sibling/sibling -> sibling"])
        print(f"Importing a clique of 500, from {name}: {each / usual:.1f}x the time a fact")
    hub = forest(20_000) + [("state", "citizen", f"p{n}") for n in range(20_000)]
    each = per_fact(hub, ["citizen/parent -> citizen"], split=True)
    usual = per_fact(forest(20_000), GRANDPARENT, split=True)
    print(f"Splitting with a hub of 20,000: {each / usual:.1f}x the time a fact")
    seconds = []
    for size in (1000, 15_000, 150_000):
        facts = mixed(size)
        train, test = table(facts[size // 10 :]), table(facts[: size // 10])
        seconds.append(timed(entailed.audit, train, test)[1])
    print(f"Auditing 150,000 facts: {seconds[2]:.1f} s, {seconds[2] / seconds[1]:.1f}x 15,000")


if __name__ == "__main__":
    main()
