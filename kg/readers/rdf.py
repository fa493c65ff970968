"""N-Triples and Turtle, Wikidata's own exports, and the results of SPARQL queries."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyoxigraph
from pyoxigraph import BlankNode, Literal, NamedNode, QueryResultsFormat, RdfFormat

from kg.errors import InputError, first_line
from kg.graph import Fact
from kg.readers.reading import Reading, clean
from kg.readers.tables import Table, from_values
from kg.wikidata.terms import is_item, is_unknown, shorten

_NAMING = (
    "http://www.w3.org/2000/01/rdf-schema#label",
    "http://www.w3.org/2004/02/skos/core#prefLabel",
    "http://schema.org/name",
    "https://schema.org/name",
    "http://xmlns.com/foaf/0.1/name",
)
_LANGUAGES = {"en": 0, "mul": 1, None: 2}
_SAME_AS = "http://www.w3.org/2002/07/owl#sameAs"
_PROP = "http://www.wikidata.org/prop/"
_DEPRECATED = "http://wikiba.se/ontology#DeprecatedRank"


def local_name(iri: str) -> str:
    return clean(unquote(re.split("[/#]", iri.rstrip("/#"))[-1])) or iri


def _syntax_error(where: object, error: SyntaxError) -> InputError:
    return InputError(f"{where}:{error.lineno or 1}: {first_line(SyntaxError(error.msg))}")


def read_rdf(path: Path, text: str, reading: Reading) -> None:
    """Links between resources are facts. Literals are dropped, except that they give names."""
    blanks: dict[str, str] = {}
    links: list[Fact] = []
    names: dict[str, tuple[int, int, str]] = {}

    def identify(term: Any) -> str:
        if isinstance(term, BlankNode):
            # The parser's own ids are random, and mean nothing outside one file.
            return blanks.setdefault(term.value, f"_:b{len(reading.facts) + len(blanks)}")
        return shorten(term.value)

    try:
        # N-Triples is a part of Turtle.
        for quad in pyoxigraph.parse(text, RdfFormat.TURTLE, base_iri="urn:file:/"):
            predicate, target = quad.predicate.value, quad.object
            if isinstance(target, NamedNode | BlankNode):
                links.append(Fact(identify(quad.subject), predicate, identify(target)))
            elif isinstance(target, Literal) and predicate in _NAMING and clean(target.value):
                subject = identify(quad.subject)
                name = (
                    _LANGUAGES.get(target.language, 3),
                    _NAMING.index(predicate),
                    clean(target.value),
                )
                names[subject] = min(name, names.get(subject, name))
            else:
                reading.counts["literal values dropped"] += 1
    except SyntaxError as error:
        raise _syntax_error(path, error) from None

    if any(link.relation.startswith(_PROP) for link in links):
        facts = _wikidata_facts(links, reading)
    else:
        facts = with_short_relations(links)
        reading.labels.update(
            (e, local_name(e)) for s, _, o in facts for e in (s, o) if e not in reading.labels
        )
    reading.facts += facts
    reading.labels.update((entity, name[-1]) for entity, name in names.items())


def with_short_relations(facts: Iterable[Fact]) -> list[Fact]:
    """Name each relation that is an IRI by its last part, unless two would then be one."""
    facts = list(facts)
    short = {
        r: local_name(r) if "://" in r or r.startswith("urn:") else r
        for r in {f.relation for f in facts}
    }
    uses = Counter(short.values())
    return [Fact(s, short[r] if uses[short[r]] == 1 else r, o) for s, r, o in facts]


def _wikidata_facts(links: list[Fact], reading: Reading) -> list[Fact]:
    """Best-rank links between items, and who replaces whom in a position held."""
    by_predicate = defaultdict(list)
    for subject, predicate, target in links:
        by_predicate[predicate].append((subject, target))
    deprecated = {subject for subject, _, target in links if target == _DEPRECATED}
    holders = {s: person for person, s in by_predicate[f"{_PROP}P39"] if s not in deprecated}
    found = [Fact(s, shorten(p), o) for s, p, o in links if shorten(p) != p]
    for name in ("P1365", "P1366"):
        qualifiers = by_predicate[f"{_PROP}qualifier/{name}"]
        found += [Fact(holders[s], name, other) for s, other in qualifiers if s in holders]
    reading.counts["unknown values dropped"] += sum(is_unknown(fact.object) for fact in found)
    moved = dict(by_predicate[_SAME_AS])
    items = (fact for fact in found if is_item(fact.subject) and is_item(fact.object))
    return [Fact(moved.get(s, s), r, moved.get(o, o)) for s, r, o in items]


def results_format(text: str) -> QueryResultsFormat | None:
    """Which W3C results format this is, if any. Results in CSV are an ordinary table."""
    start = text[:2000].lstrip()
    if re.match(r'\{\s*"(head|results)"\s*:\s*\{', start):
        return QueryResultsFormat.JSON
    if start.startswith("<") and "http://www.w3.org/2005/sparql-results#" in start:
        return QueryResultsFormat.XML
    return QueryResultsFormat.TSV if re.match(r"\?\w+(\t\?\w+)+\n", start) else None


def from_results(where: str, text: str, kind: QueryResultsFormat) -> Table:
    try:
        results = pyoxigraph.parse_query_results(text, kind)
        if not isinstance(results, pyoxigraph.QuerySolutions):
            raise InputError(f"{where}: holds the answer to an ASK query, not rows")
        header = [variable.value for variable in results.variables]
        rows = [[getattr(term, "value", None) for term in solution] for solution in results]
    except SyntaxError as error:
        raise _syntax_error(where, error) from None
    table = from_values(f"{where}, row", header, enumerate(rows, 1))
    table.ordered = True
    return table
