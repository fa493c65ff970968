"""The grammar's description of each of a graph's relations, as far as the templates give none."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from kg.common import files
from kg.common.errors import log
from kg.graph import Fact
from kg.split import Split
from phrasing.english import headings, inflection
from phrasing.english.entity_names import is_value, kind_of_value, look_like_people, takes_the
from phrasing.english.grammar import ANYTHING, KNOWN, PREPOSITIONS
from phrasing.english.relation_names import (
    Form,
    Usage,
    as_count,
    from_name,
    from_sentence,
    in_full,
    is_id,
    kind_in_heading,
    words_of,
)
from phrasing.sentences.templates import Templates
from phrasing.wordings import WORDINGS

_SEVERAL = 1.1
"""A relation has several answers if its subjects have more than this many on average."""
_COMPLETE = {"plural", "article", "who", "subject_who", "kind", "subject_kind", "several"}
_WITHOUT_THE = re.compile(r"^(The|the|Lake|Mount) |\b(Creek|Brook|Run|voice)$")
_NOT_PEOPLE = PREPOSITIONS - {"to", "by", "with"}
_SIDES = ("subject_kind", "kind")


def with_several_answers(facts: Collection[Fact]) -> set[str]:
    answers = Counter(relation for _, relation, _ in facts)
    questions = Counter(relation for _, relation in {fact[:2] for fact in facts})
    return {r for r, count in answers.items() if count > _SEVERAL * questions[r]}


def described(templates: Templates, split: Split) -> Templates:
    """Templates that use the grammar, with all that it must know of this split.

    A relation is described from its training facts alone, if it has any.
    """
    if not templates.has_grammar:
        return templates
    entries = templates.table["relations"]
    lacking = {r for r in split.relations if not entries.get(r, {}).keys() >= _COMPLETE}
    if "the" in templates.table and not lacking:
        return templates
    trained = {fact.relation for fact in split.train}
    for facts in (split.train, split.facts):
        wanted = lacking & trained if facts is split.train else lacking - trained
        if wanted or "the" not in templates.table:
            describer = _Describer(templates, facts, split)
            more = {relation: describer.entry(relation) for relation in sorted(wanted)}
            the = templates.table["the"] if "the" in templates.table else describer.definite()
            templates = templates.changed(relations=templates.table["relations"] | more, the=the)
    return templates


def warn_of_wording(templates: Templates, split: Split) -> None:
    """About relations that the sentences would not name in English."""
    entries, ids, odd = templates.table["relations"], [], []
    for relation in () if templates.is_symbolic else split.relations:
        if templates.own(relation) or entries.get(relation, {}).get("verb"):
            continue
        noun = templates.noun(relation)
        if is_id(noun):
            ids.append(relation)
        elif not (templates.has_grammar or "noun" in entries.get(relation, {})) and (
            noun.rpartition(" ")[2].lower() in PREPOSITIONS or re.search("[a-z][A-Z]|/", noun)
        ):
            odd.append(relation)
    if ids:
        log.warning(
            f"{_some(ids)} only an id in these sentences; name it with `import "
            "--relation-labels`, or edit the file that `phrase --preview` prints."
        )
    if odd:
        log.warning(f"{_some(odd)} not a noun, as these templates need; leave them out.")


def _some(relations: list[str]) -> str:
    if len(relations) == 1:
        return f"The relation {relations[0]!r} is"
    more = f" and {len(relations) - 3} more" if relations[3:] else ""
    return f"Each of the relations {', '.join(map(repr, relations[:3]))}{more} is"


@cache
def _shipped() -> tuple[dict[str, Any], dict[str, Form]]:
    """Wordings by Wikidata's ids, and by the words of a name."""
    by_id, by_name = files.read_toml(WORDINGS / "wikidata.toml"), dict(KNOWN["relations"])
    for entry in by_id.values():
        by_name |= {label: entry for label in entry.pop("labels") if label not in by_name}
    return by_id, by_name


class _Describer:
    def __init__(self, templates: Templates, facts: Collection[Fact], split: Split) -> None:
        self._templates, self._names = templates, split.entities
        self._labels: Mapping[str, str] = split.source.get("relation_labels", {})
        self._headings = {r: r for r in split.source.get("subject_columns", ())}
        self._headings |= split.source.get("headings", {})
        self._several, self._counts = with_several_answers(facts), Counter(f[1] for f in facts)
        self._ends: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        for subject, relation, target in facts:
            self._ends[relation][0].add(subject)
            self._ends[relation][1].add(target)
        self._forms = self._distinct_forms()
        self._kinds: dict[str, set[str]] = defaultdict(set)
        for relation, form in self._forms.items():
            for side, entities in zip(_SIDES, self._ends[relation], strict=True):
                if (kind := form.get(side, ANYTHING)) != ANYTHING:
                    self._kinds["person" if _is_person(kind) else kind] |= entities
        self._listed_as: dict[str, str] = {}
        """The kind of each entity that has a row in a sheet, if its column's heading names one."""
        for relation, heading in split.source.get("subject_columns", {}).items():
            if relation in self._counts and (kind := kind_in_heading(heading)):
                self._listed_as |= dict.fromkeys(self._ends[relation][0], kind)
                if _is_person(kind):
                    self._kinds["person"] |= self._ends[relation][0]
        self._people = {e for e in self._kinds.pop("person", ()) if not is_value(self._names[e])}
        self._people -= self._kinds["country"] | self._kinds["place"]
        self._things = set().union(*self._kinds.values()) - self._people
        for ends in self._ends.values():
            for entities in (each - self._things for each in ends if not each & self._people):
                if look_like_people([self._names[e] for e in sorted(entities)[:200]]):
                    self._people |= entities

    def _usage(self, relation: str) -> Usage:
        objects = self._ends[relation][1]
        some = [self._names[entity] for entity in sorted(objects)[:200]]
        value = kind_of_value(some)
        counts = value == "value" and all(name.replace(",", "").isdecimal() for name in some)
        # In a graph of bare ids, a number is a thing.
        counts = counts and not any(is_value(self._names[e]) for e in self._ends[relation][0])
        return Usage(self._counts[relation] > len(objects), value, counts)

    def _name(self, relation: str) -> str:
        return self._labels.get(relation, self._headings.get(relation, relation))

    def _flags(self, relation: str) -> set[str]:
        """Its objects' names, if they only say yes or no."""
        objects = self._ends[relation][1]
        values = {self._names[entity] for entity in objects} if len(objects) < 12 else set()
        is_linked = not objects.isdisjoint(self._ends[relation][0])
        are_flags = values and not is_linked and headings.are_flags(values, self._name(relation))
        return values if are_flags else set()

    def _candidates(self, relation: str) -> Iterator[Form]:
        """The forms that a relation might take, best first."""
        name, usage = self._name(relation), self._usage(relation)
        is_flag = bool(self._flags(relation))
        is_heading = relation in self._headings or (usage.value and " " in name)
        if self._templates.own(relation) or not (is_flag or is_heading):
            yield from self._fluent_forms(relation, name, usage)
            return
        if not is_flag:
            if event := headings.as_event(name, usage):
                yield _with_kinds(event, usage)
            for form in self._fluent_forms(relation, name, usage):
                if headings.is_faithful(form, name, usage):
                    yield form
        yield _with_kinds(headings.as_noun(name, usage, is_flag), usage)
        yield {"noun": headings.as_typed(name)}

    def _fluent_forms(self, relation: str, name: str, usage: Usage) -> Iterator[Form]:
        by_id, by_name = _shipped()
        known = by_name.get(" ".join(words_of(name)).lower()) or by_name.get(name.lower())
        known = known or by_id.get(words_of(name)[0] if is_id(name) else "", {})
        kinds = {side: known[side] for side in _SIDES if side in known}
        for pattern in self._templates.own(relation):
            if form := from_sentence(pattern):
                yield _with_kinds(kinds | form, usage)
        if count := as_count(name, usage):
            yield _with_kinds(count, usage)
        # A date of birth is not a place, whatever "born in" usually means.
        if known and not (usage.value and known.get("kind") not in ("date", None)):
            yield _with_kinds(known, usage)
        if not is_id(name):
            yield _with_kinds(from_name(name, usage), usage)
        if relation not in self._headings:
            yield _with_kinds(in_full(name), usage)

    def _distinct_forms(self) -> dict[str, Form]:
        """Were two relations worded alike, one's true answer would be a rival for the other's."""
        entries, forms = self._templates.table["relations"], {}
        for relation in self._counts:
            if entries.get(relation, {}).keys() & {"noun", "verb"}:
                forms[relation] = _with_kinds(entries[relation], self._usage(relation))
        taken = set(map(_wording, forms.values()))
        # A relation that is called "father" has the first claim to that word.
        for relation in sorted(self._counts.keys() - forms.keys(), key=_plainest_first):
            fresh = (form for form in self._candidates(relation) if _wording(form) not in taken)
            form = next(fresh, {"noun": relation})
            forms[relation] = form | entries.get(relation, {})
            taken.add(_wording(form))
        return forms

    def entry(self, relation: str) -> dict[str, Any]:
        form = self._forms[relation]
        entry: dict[str, Any] = {key: form[key] for key in ("noun", "verb") if key in form}
        for side, who, entities in zip(
            _SIDES, ("subject_who", "who"), self._ends[relation], strict=True
        ):
            people, things = len(entities & self._people), len(entities & self._things)
            many_people = 4 * people >= len(entities)
            usual = "person" if many_people and people >= 9 * things else ANYTHING
            if side == "kind" and not many_people and _leads_to_a_place(form.get("verb", "")):
                usual = "place"
            if usual != "person":
                listed = Counter(self._listed_as.get(entity, usual) for entity in sorted(entities))
                usual = listed.most_common(1)[0][0]
            if (kind := form.get(side, ANYTHING)) == ANYTHING:
                kind = "person" if form.get(who) == "who" else usual
            entry[side] = kind
            is_open = kind == ANYTHING and "verb" not in form
            entry[who] = "who" if _is_person(kind) or (is_open and many_people) else "what"
        counted = entry["kind"] if "verb" in form else form["noun"]
        entry |= {"plural": inflection.plural(counted), "article": inflection.article(counted)}
        entry["several"] = relation in self._several
        if "verb" in form:
            entry["aux"], entry["rest"] = inflection.for_questions(form["verb"])
        own = self._templates.table["relations"].get(relation, {})
        if not self._templates.is_english:
            return entry | own
        extra = self._extra_wordings(relation)
        heading = headings.as_typed(name := self._name(relation))
        if relation in self._headings and entry["subject_kind"] not in (ANYTHING, "person"):
            entry["subjects"] = inflection.plural(entry["subject_kind"])
        if relation in self._headings and heading != form.get("noun"):
            entry["heading"] = heading
            extra["questions"] = [*extra.get("questions", ()), *KNOWN["by-heading"]]
        if says := headings.flag_wordings(name, self._flags(relation)):
            entry["says"] = says
            extra["questions"] = [*extra.get("questions", ()), headings.flag_question(name)]
        return entry | extra | own

    def _extra_wordings(self, relation: str) -> dict[str, list[str]]:
        """One that names another of the graph's relations would ask for that relation's facts."""
        others = [_wording(form) for r, form in self._forms.items() if r != relation]
        extra = KNOWN["wordings"].get(self._forms[relation].get("noun", "").lower(), {})
        return {
            kind: [text for text in texts if not any(other in text.lower() for other in others)]
            for kind, texts in extra.items()
        }

    def definite(self) -> list[str]:
        kinds, found = self._kinds, []
        bare = self._people | kinds["work"] | kinds["film"]
        usual = kinds["river"] | kinds["range"] | kinds["instrument"] | kinds["order"]
        usual |= {entity for entity in kinds["currency"] if not self._names[entity].isupper()}
        for entity, name in self._names.items():
            is_usual = entity in usual and not is_id(name) and not _WITHOUT_THE.search(name)
            if is_usual or (entity not in bare and takes_the(name)):
                found.append(name)
        return sorted(found)


def _plainest_first(relation: str) -> tuple[bool, int, str]:
    return is_id(relation), len(relation), relation


def _wording(form: Form) -> str:
    return form.get("verb", form.get("noun", "")).lower()


def _leads_to_a_place(verb: str) -> bool:
    return verb.endswith((" in", " at")) and KNOWN["not-places"].isdisjoint(verb.split())


def _head(noun: str) -> str:
    return inflection.singular(inflection.head_of(noun.lower())[1])


def _is_person(kind: str) -> bool:
    return _head(kind) in KNOWN["people"] | KNOWN["between-people"]


def _with_kinds(form: Form, usage: Usage) -> Form:
    """With what its words say of each end, where the form itself does not."""
    kinds = {}
    if "verb" not in form:
        words, ends = {_head(form["noun"])}, _SIDES
    elif match := re.fullmatch(r"(?:is|was) (?:an? |the )(.+) (?:of|to|for)", form["verb"]):
        words, ends = {_head(match[1])}, _SIDES[::-1]
    else:
        words, ends = set(), _SIDES
    if words & KNOWN["between-people"] or words & KNOWN["people"]:
        kinds[ends[1]] = "person"
    if words & KNOWN["between-people"] or words & KNOWN["of-people"]:
        kinds[ends[0]] = "person"
    if "verb" in form:
        rest = inflection.for_questions(form["verb"])[1]
        last = [word for word in rest.split() if word not in PREPOSITIONS][-1:]
        lemma = inflection.infinitive(last[0]) if last and not words else ""
        doer = "kind" if form["verb"].endswith(" by") else "subject_kind"
        if lemma in KNOWN["verbs-between-people"] and rest.split()[-1] not in _NOT_PEOPLE:
            kinds |= dict.fromkeys(_SIDES, "person")
        elif lemma in KNOWN["verbs-of-people"]:
            kinds[doer] = "person"
    return kinds | form | ({"kind": usage.value} if usage.value and "verb" in form else {})
