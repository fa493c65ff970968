"""RDF in its usual syntaxes, Wikidata's own exports, and the results of SPARQL queries."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyoxigraph
from pyoxigraph import BlankNode, Literal, NamedNode, QueryResultsFormat, RdfFormat

from kg.common.errors import InputError, first_line
from kg.graph import Fact
from kg.readers.reading import FOREIGN, Reading, clean
from kg.readers.tables import Table, from_values
from kg.wikidata.terms import is_item, is_unknown, shorten

# N-Triples is a part of Turtle.
FORMATS = {
    **dict.fromkeys((".ttl", ".nt", ".owl", ".rdf", ".rdfs"), RdfFormat.TURTLE),
    ".n3": RdfFormat.N3,
    ".nq": RdfFormat.N_QUADS,
    ".trig": RdfFormat.TRIG,
    ".jsonld": RdfFormat.JSON_LD,
}
_NAMING = (
    "http://www.w3.org/2000/01/rdf-schema#label",
    "http://www.w3.org/2004/02/skos/core#prefLabel",
    "http://schema.org/name",
    "https://schema.org/name",
    "http://xmlns.com/foaf/0.1/name",
)
_SAME_AS = "http://www.w3.org/2002/07/owl#sameAs"
_WIKIDATA = "http://www.wikidata.org/"
_PROP = _WIKIDATA + "prop/"
_WIKIBASE = "http://wikiba.se/"
_DEPRECATED = _WIKIBASE + "ontology#DeprecatedRank"
_EXPORTED = (_WIKIBASE, "http://www.w3.org/", "http://schema.org/", "http://creativecommons.org/")
"""The vocabularies in which Wikidata's exports describe themselves."""


def local_name(iri: str) -> str:
    return clean(unquote(re.split("[/#]", iri.rstrip("/#"))[-1])) or iri


def _syntax_error(where: object, error: SyntaxError) -> InputError:
    return InputError(f"{where}:{error.lineno or 1}: {first_line(SyntaxError(error.msg))}")


def is_xml(text: str) -> bool:
    return re.match(r"\s*<(\?xml|!DOCTYPE|!--|[\w:]+\s+xml)", text) is not None


def _preference(language: str | None) -> int:
    """English, then its regional forms, names for all languages, and those with no language."""
    if language and language.lower().startswith("en-"):
        return 1
    return {"en": 0, "mul": 2, None: 3}.get(language and language.lower(), FOREIGN)


def read_rdf(path: Path, text: str, syntax: RdfFormat, reading: Reading) -> None:
    """Links between resources are facts. Literals are dropped, except that they give names."""
    blanks: dict[str, str] = {}
    links: list[Fact] = []
    names: dict[str, tuple[int, int, str]] = {}
    if is_xml(text):
        if "22-rdf-syntax-ns" not in text or re.search(r"<Ontology\b", text[:2000]):
            raise InputError(f"{path}: is XML, but neither RDF/XML nor the results of a query")
        if re.search(r"<!ENTITY[^>]*&\w+;[^>]*&\w+;", text):
            raise InputError(
                f"{path}: an XML entity repeats others, and so could grow without limit"
            )
        # It is decoded already, whatever encoding it declares.
        text, syntax = re.sub(r"^\s*<\?xml[^>]*>", "", text), RdfFormat.RDF_XML

    def identify(term: Any) -> str:
        if isinstance(term, BlankNode):
            # The parser's own ids are random, and mean nothing outside one file.
            return blanks.setdefault(term.value, f"_:b{reading.blank_nodes + len(blanks)}")
        return shorten(clean(term.value))

    try:
        # With a base of its own, each file's `<#me>` is another thing.
        base = "urn:file:/" + reading.next_prefix("RDF").rstrip(":")
        for quad in pyoxigraph.parse(text, syntax, base_iri=base, lenient=True):
            predicate, target = clean(quad.predicate.value), quad.object
            if syntax == RdfFormat.N3 and isinstance(quad.graph_name, BlankNode):
                reading.counts["quoted statements dropped"] += 1
            elif isinstance(target, NamedNode | BlankNode):
                links.append(Fact(identify(quad.subject), predicate, identify(target)))
            elif isinstance(target, Literal) and predicate in _NAMING and clean(target.value):
                subject = identify(quad.subject)
                name = _preference(target.language), _NAMING.index(predicate), clean(target.value)
                names[subject] = min(name, names.get(subject, name))
            else:
                reading.counts["literal values dropped"] += 1
    except SyntaxError as error:
        raise _syntax_error(path, error) from None
    reading.blank_nodes += len(blanks)

    facts, others = _wikidata_facts(links, reading)
    facts += (short := with_short_relations(others))
    reading.predicates |= {new[1]: old[1] for new, old in zip(short, others, strict=True)}
    unnamed = {e for s, _, o in facts for e in (s, o) if e not in reading.labels and not is_item(e)}
    reading.labels.update((entity, local_name(entity)) for entity in unnamed)
    reading.facts += facts
    for entity, name in names.items():
        if name <= (best := reading.preferred.setdefault(entity, name)):
            reading.preferred[entity] = best = name
        reading.labels[entity] = best[-1]


def with_short_relations(facts: Iterable[Fact]) -> list[Fact]:
    """Name each relation that is an IRI by its last part, unless two would then be one."""
    facts = list(facts)
    short = {
        r: local_name(r) if "://" in r or r.startswith("urn:") else r
        for r in {f.relation for f in facts}
    }
    uses = Counter(short.values())
    return [Fact(s, short[r] if uses[short[r]] == 1 else r, o) for s, r, o in facts]


def _wikidata_facts(links: list[Fact], reading: Reading) -> tuple[list[Fact], list[Fact]]:
    """Best-rank links between items and who replaces whom in a position held; and the links that
    are not Wikidata's. What an export says about its own statements and pages is dropped.
    """
    by_predicate = defaultdict(list)
    for subject, predicate, target in links:
        by_predicate[predicate].append((subject, target))
    if not any(predicate.startswith(_PROP) for predicate in by_predicate):
        return [], links
    is_export = any(link.object.startswith(_WIKIBASE) for link in links)
    deprecated = {subject for subject, _, target in links if target == _DEPRECATED}
    holders = {s: person for person, s in by_predicate[f"{_PROP}P39"] if s not in deprecated}
    moved = {s: o for s, o in by_predicate[_SAME_AS] if is_item(s) and is_item(o)}
    found, others = [], []
    for link in links:
        subject, predicate, target = link
        relation = shorten(predicate)
        if predicate in (f"{_PROP}qualifier/P1365", f"{_PROP}qualifier/P1366"):
            subject, relation = holders.get(subject, subject), local_name(predicate)
        theirs = is_item(subject) or subject.startswith(_WIKIDATA)
        if relation != predicate and is_unknown(target):
            reading.counts["unknown values dropped"] += 1
        elif relation != predicate and (not theirs or (is_item(subject) and is_item(target))):
            found.append(Fact(moved.get(subject, subject), relation, moved.get(target, target)))
        elif predicate.startswith((_PROP, *(_EXPORTED if is_export else ()))) or (
            predicate == _SAME_AS and subject in moved
        ):
            reading.counts["links of Wikidata's that join no two items dropped"] += 1
        else:
            others.append(link)
    return found, others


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
