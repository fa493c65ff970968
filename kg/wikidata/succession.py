"""Chains of office holders, from the qualifiers of their positions held."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kg.common.errors import InputError
from kg.graph import Fact
from kg.readers.reading import Reading
from kg.wikidata.client import Client
from kg.wikidata.people import PREFIXES, People
from kg.wikidata.terms import checked_item

CONSTRAINTS = ("successor/predecessor = 1", "predecessor/successor = 1")
# Political offices whose holders' qualifiers are well kept. They give over 512 people.
OFFICES = (
    "Q111784", "Q373548", "Q628004", "Q852448", "Q1335939", "Q1571396", "Q1769526", "Q1846384",
    "Q2012061", "Q2367542", "Q2484309", "Q2747647", "Q3246797", "Q3397406", "Q3477306",
    "Q3740505", "Q6866033", "Q6866167", "Q6866227", "Q13341442", "Q19822522", "Q26932328",
)  # fmt: skip


def _query(offices: str) -> str:
    # Through statements, since wdt:P39 shows only the best rank and can hide past offices.
    return f"""{PREFIXES}SELECT ?person ?term ?previous ?next WHERE {{
  VALUES ?office {{ {offices} }}
  ?term ps:P39 ?office .
  ?person p:P39 ?term ; wdt:P31 wd:Q5 .
  OPTIONAL {{ ?term pq:P1365 ?previous }}
  OPTIONAL {{ ?term pq:P1366 ?next }}
  MINUS {{ ?term wikibase:rank wikibase:DeprecatedRank }}
}}"""


def extract(client: Client, offices: Sequence[str]) -> Reading:
    people, offices = People(client), [checked_item(office) for office in offices or OFFICES]
    people.look_up(offices)
    rows = client.for_items(_query, sorted(set(map(people.current, offices))), 4)
    people = People(client)
    people.look_up(row[key] for row in rows for key in ("person", "previous", "next") if key in row)
    terms, pairs = defaultdict(set), set()
    for row in rows:
        before, holder, after = (
            people.person(row.get(k, "")) for k in ("previous", "person", "next")
        )
        terms[holder].add(row["term"])
        pairs |= {(a, b) for a, b in ((before, holder), (holder, after)) if a and b}

    counts, successor = people.counts, {}
    successors, predecessors = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    for a, b in pairs:
        branching = [a] * (successors[a] > 1) + [b] * (predecessors[b] > 1)
        if a == b:
            counts["pairs dropped for loops"] += 1
        elif any(len(terms[person]) > 1 for person in branching):
            counts["pairs dropped for second terms or offices"] += 1
        elif branching:
            counts["pairs dropped for other branches"] += 1
        else:
            successor[a] = b
    facts = []
    for person in successor.keys() - set(successor.values()):
        while person in successor:
            following = successor.pop(person)
            facts += [Fact(person, "successor", following), Fact(following, "predecessor", person)]
            person = following
    counts["pairs dropped for loops"] += len(successor)  # No chain starts in a ring.
    if not facts:
        raise InputError(f"{client.endpoint}: knows no one-to-one succession in these offices")
    return Reading(facts, people.labels, counts, constraints=list(CONSTRAINTS))
