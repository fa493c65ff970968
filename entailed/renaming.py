"""An imported graph under invented names, with no real one left in its ids or its values."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from kg.columns import Columns, as_number
from kg.common.errors import log
from kg.graph import Fact, Graph
from kg.split import Split
from kg.wikidata.terms import is_item
from phrasing.english.entity_names import is_value
from phrasing.names import invent
from phrasing.sentences.descriptions import described
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder

_CODE = re.compile(r"(\w:)?[A-Za-z]{0,2}-?\d+")
"""An id that spells no name: Q42, E04 or 2:I1."""
_TIME = re.compile(r"[+-]?\d{4}-\d\d-\d\dT[\d:.+Z-]+")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_ADDRESS = re.compile(r"[^\s@,;<(]+(?=@\w)|(?<!\w)@\w+")
"""What an e-mail address or a handle has of its own."""


def renamed(graph: Graph, rows: Collection[str], seed: int, tokenizer: Any = None) -> Graph:
    """`rows` are the things that have a row of a sheet. Numbers, dates and values stay."""
    real, chosen = graph.entities, _to_rename(graph, rows)
    is_one_token = None if tokenizer is None else Encoder(tokenizer).is_one_token
    taken, spare = {*real, *real.values()}, 0
    while True:
        fresh = [n for n in invent(len(chosen) + spare, seed, is_one_token) if n not in taken]
        if len(fresh) >= len(chosen):
            break
        spare = 2 * spare + len(chosen) - len(fresh)
    names = dict(zip(chosen, fresh, strict=False))
    bare = {e: real[e].removesuffix(f" ({e})") for e in chosen}
    scrub = _scrubber({bare[entity]: names[entity] for entity in chosen}, _in_names(graph))
    used = set(names.values())
    for entity in (each for each in real if each not in names):
        name = real[entity] if _is_figure(real[entity]) else scrub(entity, real[entity])
        while name in used or (name != real[entity] and name in taken):
            name += "'"
        used.add(names.setdefault(entity, name))
    ids = {e: e if names[e] == real[e] or _is_code(e, real[e]) else names[e] for e in real}
    source = {key: value for key, value in graph.source.items() if key != "spellings"}
    if options := source.get("options"):
        source["options"] = {r: {ids[e]: names[e] for e in own} for r, own in options.items()}
    return replace(
        graph,
        entities={ids[entity]: name for entity, name in names.items()},
        facts=tuple(Fact(ids[s], r, ids[o]) for s, r, o in graph.facts),
        derived=frozenset(Fact(ids[s], r, ids[o]) for s, r, o in graph.derived),
        source=source | {"renamed": True},
        columns={
            (ids[s], r, ids[o]): cells
            for (s, r, o), cells in _harmless_columns(graph, scrub).items()
        },
    )


def _harmless_columns(graph: Graph, scrub: Callable[[str, str], str]) -> Columns:
    """A column of free text could give a real name away, so only numbers and categories stay."""
    columns = {fact: graph.columns[fact] for fact in graph.facts if fact in graph.columns}
    values = defaultdict(set)
    for cells in columns.values():
        for heading, text in cells.items():
            values[heading].add(text)
    kept = set()
    for heading, own in values.items():
        is_category = len(own) <= len(columns) // 2 and all(scrub("", t) == t for t in own)
        if is_category or None not in map(as_number, own):
            kept.add(heading)
        else:
            log.info(f"The column {heading!r} is left out, as it could give real names away.")
    return {fact: {h: cells[h] for h in cells if h in kept} for fact, cells in columns.items()}


def _is_code(entity: str, name: str) -> bool:
    return is_item(entity) or (entity != name and bool(_CODE.fullmatch(entity)))


def _is_figure(name: str) -> bool:
    return is_value(name) or bool(_TIME.fullmatch(name))


def _to_rename(graph: Graph, rows: Collection[str]) -> list[str]:
    """Of a sheet: its rows, and what stands in its columns of links or of people."""
    names, stated = graph.entities, [fact for fact in graph.facts if fact not in graph.derived]
    subjects = {fact.subject for fact in stated}
    if not rows:
        # In a graph of bare ids, such as OpenKE's, a number is a thing.
        is_coded = 2 * sum(names[each].isdecimal() for each in subjects) > len(subjects)
        return [e for e, name in names.items() if is_coded or not _is_figure(name)]
    counts = Counter(fact.relation for fact in stated)
    links = Counter(fact.relation for fact in stated if fact.object in rows)
    entries = described(Templates.load(None), Split.whole(graph)).relations
    of_things = {r for r, n in counts.items() if 4 * links[r] >= n or entries[r]["who"] == "who"}
    of_things |= {fact.relation for fact in stated if fact.subject not in rows}
    things = {*subjects, *rows, *(fact.object for fact in stated if fact.relation in of_things)}
    return [e for e, name in names.items() if e in things and not _is_figure(name)]


def _in_names(graph: Graph) -> set[str]:
    """The values of columns such as `First name`."""
    return {fact.object for fact in graph.facts if fact.relation.lower().endswith("name")}


def _scrubber(names: Mapping[str, str], in_names: Collection[str]) -> Callable[[str, str], str]:
    """Gives a value, by its id and text, with the names in it replaced.

    A lone part of a name is replaced only in a sentence, an address or a column of names, since
    Green may well be a colour.
    """
    whole: dict[tuple[str, ...], str] = {}
    parts: dict[str, str] = {}
    for real, name in names.items():
        words, new = _WORD.findall(real.casefold()), name.split()
        whole[tuple(words)] = name
        whole.setdefault((*words[-1:], *words[:-1]), name)
        if 1 < len(words) < 4 and "".join(words).isalpha():
            parts |= {words[0]: new[0], words[-1]: new[-1]}
    longest, addresses = max(map(len, whole), default=0), dict[str, str]()

    def address(found: re.Match[str]) -> str:
        new = addresses.setdefault(found[0], f"user{len(addresses) + 1}")
        return "@" + new if found[0].startswith("@") else new

    def scrub(entity: str, text: str) -> str:
        text = _ADDRESS.sub(address, text)
        found = list(_WORD.finditer(text))
        words = [each[0].casefold() for each in found]
        takes_parts, pieces, at, end = len(words) > 2 or entity in in_names, [], 0, 0
        while at < len(words):
            sizes = range(min(longest, len(words) - at), 0, -1)
            size = next((n for n in sizes if tuple(words[at : at + n]) in whole), 0)
            new = whole[tuple(words[at : at + size])] if size else None
            if not size and takes_parts and found[at][0].istitle() and len(words[at]) > 1:
                new = parts.get(words[at])
            if new:
                pieces += [text[end : found[at].start()], new]
                end = found[at + max(size, 1) - 1].end()
            at += max(size, 1)
        return "".join([*pieces, text[end:]])

    return scrub
