"""Jinja templates that turn a path into a sentence, and a question into a prompt.

A template runs once per sequence of relations, with slots where the names go. Names are put into
the result as plain text, so Jinja never sees one, and each answer's place is known exactly.
"""

import copy
import json
import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn, TypedDict

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kg.common import files
from kg.common.errors import InputError, first_line, log, unknown
from kg.graph import Fact
from phrasing.english import grammar
from phrasing.english.slots import Pattern, Property, Reply, Sentence, Slot
from phrasing.sentences.template_files import BUILT_IN, cut_cloze, is_cloze, is_template, read_table
from phrasing.wordings import WORDINGS

STYLES = ("next-state", "compositional")
BACK = "^"
"""Before the name of a relation that is walked backwards."""
SYMBOLIC = WORDINGS / "symbolic.toml"
IN_ENGLISH = "remedies.reversed-english"
QUESTION = "grammar.question"
_POSSESSIVE = BUILT_IN["possessive"]
_REMEDIES = WORDINGS / "remedies.toml"
_VARIABLES = ("subject", "object", "relation", "steps", "end", *grammar.WORDS, *grammar.DERIVED)
_PLAIN_TEXT = ("end", "gap", "mask", "backwards", *grammar.WORDS)
_TAUGHT = [
    direction + number + form
    for direction in ("", "backward-")
    for number in ("", "list-")
    for form in ("statements", "questions")
]
_OF_RELATION = (*grammar.WORDS, "several", "says", "template", "templates", "paraphrases", *_TAUGHT)
BANK_KINDS = [form + kind for form in ("", "verb-") for kind in (*_TAUGHT, "phrases")]
_ASKED = [
    form + kind
    for form in ("", "verb-")
    for kind in ("statements", "questions", "list-questions", "chat-questions")
]
_OTHER_KEYS = ("remedies", "bank", "ask", "replies", "grammar", "the", "one_stop", "english")
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_JINJA.filters["upfirst"] = grammar.upfirst
# Mixed case, so that a filter such as `upper` or `lower` spoils the slot and is noticed.
_SLOT = re.compile("\ue000sLot([0-9]+)\ue001")


class _Slot:
    def __init__(self, number: int) -> None:
        self._number = number

    def __str__(self) -> str:
        return f"\ue000sLot{self._number}\ue001"

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a name can be printed but not compared")


@lru_cache(maxsize=1024)
def _compiled(source: str) -> tuple[Template, set[str]]:
    """With the variables that it uses."""
    return _JINJA.from_string(source), meta.find_undeclared_variables(_JINJA.parse(source))


class RelationWords(TypedDict, total=False):
    """What code reads of a relation's entry. docs/phrasing.md lists the rest."""

    noun: str
    verb: str
    plural: str
    heading: str
    who: str
    subject_who: str
    kind: str
    subject_kind: str
    several: bool
    says: dict[str, str]


class Templates:
    """A wording. `table` is its stored form, with possessive sentences for the keys it lacks."""

    def __init__(self, table: Mapping[str, Any] | None = None, path: Path = _POSSESSIVE) -> None:
        self._path = path
        defaults = {**files.read_toml(_POSSESSIVE), "relations": {}}
        self.table: dict[str, Any] = {**defaults, **(table or {})}
        for key in self.table:
            if key not in (*defaults, *_OTHER_KEYS):
                raise unknown("key", key, [*defaults, *_OTHER_KEYS], self._where(key))
        self._sources = {key: self.table[key] for key in defaults if key != "relations"}
        self._sources[QUESTION] = "{{ question }}"
        self._patterns: dict[tuple[str, tuple[str, ...], str], Pattern] = {}
        relations, own = self.table["relations"], self.table.get("remedies", {})
        if not isinstance(relations, dict) or not all(type(v) is dict for v in relations.values()):
            raise InputError(f"{path}: each relation needs a table, such as [relations.parent]")
        for key in ("remedies", "bank", "ask", "replies"):
            if not isinstance(self.table.get(key, {}), dict):
                raise InputError(f"{self._where(key)}: {key} must be a table")
        the = self.table.get("the", [])
        if not isinstance(the, list) or not all(isinstance(name, str) for name in the):
            raise InputError(f"{self._where('the')}: `the` must be a list of names")
        self.definite, self.has_grammar = frozenset(the), self.table.get("grammar") is True
        self.relations: Mapping[str, RelationWords] = relations
        self.end: str = self.table["end"]
        self.is_english = self.table.get("english") is not False
        self.has_bank, self.has_replies = "bank" in self.table, "replies" in self.table
        self.ask: Mapping[str, list[str]] | None = self.table.get("ask")
        """By their kind, the wordings that a probe asks in, if not those that are trained on."""
        self._verbatim = frozenset[str]() if self.table.get("one_stop") is True else None
        self._as_said = self.definite if self.has_grammar or "the" in self.table else self._verbatim
        for relation, entry in relations.items():
            self._add(f"relations.{relation}", entry, _OF_RELATION)
        self._add("bank", self.table.get("bank", {}), BANK_KINDS)
        self._add("replies", self.table.get("replies", {}), BANK_KINDS)
        self._add("ask", self.table.get("ask", {}), _ASKED)
        built_in = files.read_toml(_REMEDIES)
        self._add("remedies", own, built_in["english"])
        for key, source in self._sources.items():
            if not isinstance(source, str):
                raise InputError(f"{self._where(key)}: {key} must be a string")
            if (word := key.rpartition(".")[2]) in ("verb", "kind") and not source.strip():
                raise InputError(f"{self._where(key)}: {key} is empty")
            if word not in _PLAIN_TEXT and not is_cloze(source):
                self._compile(key)
        self.remedies = built_in["symbolic" if self.is_symbolic else "english"] | own
        self._add("remedies", self.remedies, self.remedies)

    def _add(self, prefix: str, entry: Mapping[str, Any], known: Collection[str]) -> None:
        for key, value in entry.items():
            if key not in known:
                raise unknown("key", key, known, self._where(key))
            if key == "several":
                if not isinstance(value, bool):
                    where = self._where(f"{prefix}.{key}")
                    raise InputError(f"{where}: {prefix}.{key} must be true or false")
            elif key == "says":
                if not isinstance(value, dict) or set(map(type, value.values())) - {str}:
                    where = self._where(f"{prefix}.{key}")
                    raise InputError(f"{where}: {prefix}.{key} must be a table of texts")
            elif key not in ("templates", "paraphrases", *BANK_KINDS, *_ASKED):
                self._sources[f"{prefix}.{key}"] = value
            elif isinstance(value, list):
                self._sources |= {f"{prefix}.{key}[{at}]": each for at, each in enumerate(value)}
            else:
                raise InputError(f"{self._where(key)}: {prefix}.{key} must be a list of templates")

    def _compile(self, key: str) -> Template:
        try:
            template, used = _compiled(self._sources[key])
        except TemplateSyntaxError as error:
            raise InputError(f"{self._where(key)}: {key}: {error.message}") from None
        known = (*_VARIABLES, "style") if key == IN_ENGLISH else _VARIABLES
        if absent := used - {*known, *_JINJA.globals}:
            raise unknown("variable", min(absent), known, self._where(key))
        return template

    @classmethod
    def load(cls, path: files.PathLike | None, usual: str = "natural") -> "Templates":
        """A file, or one of the wordings `BUILT_IN`, or the template of a fact itself.

        `usual` is the wording where none is given, and the one that a file extends.
        """
        if is_template(path):
            return cls({"fact": path}, Path("the template"))
        if path is None:
            path = BUILT_IN[usual]
        elif str(path) in BUILT_IN and not Path(path).is_file():
            path = BUILT_IN[str(path)]
        return cls(read_table(Path(path), usual), Path(path))

    def with_nouns(self, nouns: Mapping[str, str]) -> "Templates":
        """With these nouns for the relations that have none of their own."""
        entries = self.table["relations"]
        more = {name: {"noun": noun, **entries.get(name, {})} for name, noun in nouns.items()}
        return self.changed(relations=entries | more)

    def changed(self, **keys: Any) -> "Templates":
        """With these keys, and without those that are None."""
        table = {key: value for key, value in (self.table | keys).items() if value is not None}
        return Templates(table, self._path)

    def asked_as(self, other: "Templates") -> "Templates":
        """With the `[ask]` of `other`, and its entries for relations where it has any."""
        entries = self.table["relations"] | other.table["relations"]
        return Templates(
            self.table | {"ask": other.table["ask"], "relations": entries}, other._path
        )

    def asking(self, patterns: Mapping[str, Pattern]) -> "Templates":
        """With these one-step sentences, by relation. Any path's text can stand for a relation."""
        other = copy.copy(self)
        other._patterns = {("", (relation,), ""): pattern for relation, pattern in patterns.items()}
        return other

    @property
    def is_symbolic(self) -> bool:
        return "\t" in self.table["fact"]

    @property
    def hash(self) -> str:
        return files.digest(self.table)

    @property
    def header(self) -> str:
        """The table, as the first row of a corpus holds it."""
        return json.dumps({"format": files.FORMAT, **self.table})

    def check_relations(self, relations: Collection[str], given: "Templates") -> None:
        """Refuse an entry that looks misspelt. Others may be meant for a larger graph.

        `given` is this wording as it was before the grammar described every relation.
        """
        entries = given.table["relations"]
        absent = []
        for relation in entries:
            if relation not in relations and relation.removeprefix(BACK) not in relations:
                error = unknown("relation", relation, relations, self._where(relation))
                bare = [known for known in relations if known not in entries]
                # P131 is no misspelling of P1313.
                is_numbered = self.has_grammar and relation[-1:].isdigit()
                if get_close_matches(relation, bare, cutoff=0.82) and not is_numbered:
                    raise error
                absent.append(str(error))
        for text in absent[:3]:
            log.warning(text)
        if absent[3:]:
            log.warning(f"{self._path}: {len(absent) - 3} more relations are not in the graph.")
        self.check_distinct(relations)

    def check_distinct(self, relations: Collection[str], by_noun: bool = False) -> None:
        """Were two relations asked alike, one's true answer would be a rival for the other's."""
        asked: dict[str, str] = {}
        for relation in sorted(relations):
            words = self.words(relation) if by_noun else self.question("{}", relation)[0]
            if (other := asked.setdefault(" ".join(words.split()), relation)) != relation:
                named = [name for name in (relation, other) if name in self.table["relations"]]
                raise InputError(
                    f"{self._where(named[0]) + ': ' if named else ''}the relations {other!r} and "
                    f"{relation!r} have the same wording; give each a noun of its own, or merge "
                    "them with `import --map`"
                )

    def noun(self, relation: str) -> str:
        return self.relations.get(relation, {}).get("noun", relation.replace("_", " "))

    def words(self, relation: str) -> str:
        """Its verb, or else its noun."""
        return self.relations.get(relation, {}).get("verb") or self.noun(relation)

    def is_verb(self, relation: str) -> bool:
        return "verb" in self.relations.get(relation, {})

    def own(self, relation: str) -> list[Pattern]:
        """The one-step sentences that are given for this relation alone."""
        return [self.pattern(key, (relation,)) for key in self._own_keys(relation)]

    def _own_keys(self, relation: str) -> list[str]:
        first = f"relations.{relation}.template"
        return ([first] if first in self._sources else []) + self.keys(f"{first}s")

    def statements(self, relation: str) -> list[Pattern]:
        """How a corpus states a fact: as a probe asks for it, and in the relation's other ways."""
        asked = self.pattern("", (relation,))
        same = asked.texts, asked.slots
        others = [each for each in self.own(relation) if (each.texts, each.slots) != same]
        if says := self.relations.get(relation, {}).get("says"):
            others.append(Property(asked, says))
        return [asked, *others]

    def paraphrases(self, relation: str) -> list[str]:
        """The keys of the other ways to state a fact of this relation."""
        own = "paraphrases" in self.relations.get(relation, {})
        return self.keys(f"relations.{relation}.paraphrases" if own else "remedies.paraphrases")

    def keys(self, name: str) -> list[str]:
        """The key of each template in a list."""
        return [key for key in self._sources if key.startswith(name + "[")]

    def sentence(self, style: str, names: Sequence[str], relations: Sequence[str]) -> Sentence:
        """The sentence for a path. One-step sentences are the same in every style."""
        return self.pattern(style, tuple(relations)).fill(names)

    def statement(self, fact: Fact, names: Mapping[str, str]) -> str:
        """A fact as its one-step sentence."""
        return self.sentence("", (names[fact.subject], names[fact.object]), (fact.relation,)).text

    def question(self, subject: str, relation: str) -> tuple[str, str, str]:
        """The prompt, and the text that a continuation has before and after its name."""
        pattern = self.pattern("", (relation,))
        if isinstance(pattern, Reply):
            return pattern.question.fill([subject]).text, " ", pattern.texts[-1]
        lead = pattern.lead.fill([subject]).text
        # Tokenizers attach a space to the word after it, so it belongs to the continuation.
        prompt = lead.rstrip(" ")
        return prompt, lead[len(prompt) :], pattern.texts[-1]

    def opening(self, subject: str, relation: str) -> str | None:
        """The words with which a chat model leads up to its answer, if it replies in sentences."""
        pattern = self.pattern("", (relation,))
        return pattern.opening.fill([subject]).text if isinstance(pattern, Reply) else None

    def answer(self, name: str, relation: str) -> str:
        """A name as it stands in the continuation of a question."""
        return self.pattern("", (relation,)).said(name)

    def pattern(self, key: str, relations: tuple[str, ...], style: str = "") -> Pattern:
        """`key` is a style, or the key of a remedy's template, which may depend on a `style`."""
        if (key, relations, style) not in self._patterns:
            self._patterns[key, relations, style] = self._render(key, relations, style)
        return self._patterns[key, relations, style]

    def prompt(self, key: str, relation: str) -> Pattern:
        """A wording of the bank: the words around the one name that it is given."""
        if (key, (relation,), "prompt") not in self._patterns:
            self._patterns[key, (relation,), "prompt"] = self._prompt(key, relation)
        return self._patterns[key, (relation,), "prompt"]

    def _prompt(self, key: str, relation: str) -> Pattern:
        given = "object" if "backward-" in key.rpartition(".")[2] else "subject"
        texts, numbers = self._cut(key, (relation,))
        if numbers != [("subject", "object").index(given)]:
            raise self._bad(key, f"must print {{{{ {given} }}}} once, and stop before the answer")
        return Pattern([texts[0], texts[1].rstrip(" ")], [Slot(0, False)], self._as_said)

    def filled_in(self, source: str, relation: str) -> Pattern:
        """A template that is not one of the table's, with this relation's words in it."""
        key = f"other.{source}"
        if (key, (relation,), "") not in self._patterns:
            self._sources[key] = source
            texts, numbers = self._cut(key, (relation,))
            slots = [Slot(number, False) for number in numbers]
            self._patterns[key, (relation,), ""] = Pattern(texts, slots, self._as_said)
        return self._patterns[key, (relation,), ""]

    def _render(self, key: str, relations: tuple[str, ...], style: str) -> Pattern:
        is_asked = len(relations) == 1 and "." not in key
        if is_asked:
            key = self._asked_key(relations[0])
        texts, numbers = self._cut(key, relations, style)
        is_verbatim = is_cloze(self._sources[key])
        if not {0, len(relations)} <= set(numbers):
            marks = "[X] and [Y]" if is_verbatim else "{{ subject }} and {{ object }}"
            raise self._bad(key, f"must print both {marks}")
        if is_asked and numbers.index(1) != len(numbers) - 1:
            cause = "must print {{ object }} once, after the subject: a probe stops there"
            raise self._bad(key, cause)
        # Where the object comes first, it is the subject that can be predicted.
        given = numbers[0] if len(relations) == 1 else 0
        slots = [Slot(number, number != given) for number in numbers]
        return Pattern(texts, slots, self._verbatim if is_verbatim else self._as_said)

    def _asked_key(self, relation: str) -> str:
        """Its first sentence that ends on the object and is not another relation's too."""
        keys = self._own_keys(relation)
        if not self.has_grammar:
            return keys[0] if keys else "fact"
        others = {text for key, text in self._sources.items() if key not in keys and is_cloze(text)}
        for key in keys:
            numbers = [slot.name for slot in self.pattern(key, (relation,)).slots]
            if numbers.index(1) == len(numbers) - 1 and self._sources[key] not in others:
                return key
        return "fact"

    def _cut(
        self, key: str, relations: tuple[str, ...], style: str = ""
    ) -> tuple[list[str], list[int]]:
        """Run a template. Returns its literal texts, and which name stands between each two."""
        if is_cloze(self._sources[key]):
            if len(relations) > 1:
                raise self._bad(key, "[X] and [Y] are for sentences of one step")
            return cut_cloze(self._sources[key], self.end)
        names = [r.removeprefix(BACK) if key == IN_ENGLISH else r for r in relations]
        backwards = [name != relation for name, relation in zip(names, relations, strict=True)]
        entries = [self.table["relations"].get(n, {}) | {"noun": self.noun(n)} for n in names]
        steps, whole = grammar.say(entries, backwards, [str(_Slot(n)) for n in range(len(names))])
        for at, step in enumerate(steps):
            step |= {"subject": _Slot(at), "object": _Slot(at + 1)}
            step |= {"relation": names[at], "backwards": backwards[at]}
        variables = steps[-1] | whole | {"subject": _Slot(0), "steps": steps}
        variables["end"] = self.end
        template = self._compile(key)
        try:
            parts = _SLOT.split(template.render(variables, style=style))
        except Exception as error:  # A template is the user's code, and can raise anything.
            raise self._bad(key, f"{type(error).__name__}: {first_line(error)}") from error
        if any("\ue000" in text or "\ue001" in text for text in parts[::2]):
            raise self._bad(key, "a name can be printed but not changed by a filter")
        return parts[::2], [int(number) for number in parts[1::2]]

    def _bad(self, key: str, cause: str) -> InputError:
        return InputError(f"{self._where(key)}: {key}: {cause}")

    def _where(self, key: str) -> str:
        """The file and, if it can be found, the line that sets a dotted key."""
        wanted = re.sub(r"\[\d+]$", "", key).split(".")[-2:]
        found = str(self._path)
        for number, line in files.read_lines(self._path) if self._path.suffix == ".toml" else ():
            while wanted and re.search(rf"(^|[\[.{{,])\s*\"?{re.escape(wanted[0])}\b", line):
                found = f"{self._path}:{number}"
                wanted.pop(0)
        return found
