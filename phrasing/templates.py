"""Jinja templates that turn a path into a sentence, and a question into a prompt.

A template runs once per sequence of relations, with slots where the names go. Names are put into
the result as plain text, so Jinja never sees one, and each answer's place is known exactly.
"""

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kg.common import files
from kg.common.errors import InputError, first_line, log, unknown
from kg.graph import Fact
from phrasing.slots import Pattern, Sentence, Slot

STYLES = ("next-state", "compositional")
BUILT_IN = ("symbolic", "unseen", "unseen-all")
BACK = "^"
"""Before the name of a relation that is walked backwards."""
WORDINGS = Path(__file__).with_name("wordings")
SYMBOLIC = WORDINGS / "symbolic.toml"
IN_ENGLISH = "remedies.reversed-english"
_ENGLISH = WORDINGS / "english.toml"
_REMEDIES = WORDINGS / "remedies.toml"
_GRAMMAR = ("noun", "plural", "article", "who", "subject_who")
_VARIABLES = ("subject", "object", "relation", "steps", "end", "their", *_GRAMMAR)
_PLAIN_TEXT = ("end", "gap", "mask", "backwards", *_GRAMMAR)
_TAUGHT = [
    direction + number + form
    for direction in ("", "backward-")
    for number in ("", "list-")
    for form in ("statements", "questions")
]
_BANK = (*_TAUGHT, "phrases")
_ASKED = ("statements", "questions", "list-questions")
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
# Mixed case, so that a filter such as `upper` or `lower` spoils the slot and is noticed.
_SLOT = re.compile("\ue000sLot([0-9]+)\ue001")


class _Slot:
    def __init__(self, number: int) -> None:
        self._number = number

    def __str__(self) -> str:
        return f"\ue000sLot{self._number}\ue001"

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a name can be printed but not compared")


class Templates:
    """A wording: the built-in English one, less whatever `table` overrides."""

    def __init__(self, table: Mapping[str, Any] | None = None, path: Path = _ENGLISH) -> None:
        self._path = path
        defaults = {**files.read_toml(_ENGLISH), "relations": {}}
        self.table: dict[str, Any] = {**defaults, **(table or {})}
        for key in self.table:
            if key not in (known := [*defaults, "remedies", "bank", "ask"]):
                raise unknown("key", key, known, self._where(key))
        self._sources = {key: self.table[key] for key in defaults if key != "relations"}
        self._compiled: dict[str, Template] = {}
        self._patterns: dict[tuple[str, tuple[str, ...], str], Pattern] = {}
        relations, own = self.table["relations"], self.table.get("remedies", {})
        if not isinstance(relations, dict) or not all(type(v) is dict for v in relations.values()):
            raise InputError(f"{path}: each relation needs a table, such as [relations.parent]")
        for key in ("remedies", "bank", "ask"):
            if not isinstance(self.table.get(key, {}), dict):
                raise InputError(f"{self._where(key)}: {key} must be a table")
        for relation, entry in relations.items():
            keys = (*_GRAMMAR, "template", "paraphrases", *_TAUGHT)
            self._add(f"relations.{relation}", entry, keys)
        self._add("bank", self.table.get("bank", {}), _BANK)
        self._add("ask", self.table.get("ask", {}), _ASKED)
        built_in = files.read_toml(_REMEDIES)
        self._add("remedies", own, built_in["english"])
        for key, source in self._sources.items():
            if not isinstance(source, str):
                raise InputError(f"{self._where(key)}: {key} must be a string")
            if key.rpartition(".")[2] not in _PLAIN_TEXT:
                self._compile(key)
        self.remedies = built_in["symbolic" if self.is_symbolic else "english"] | own
        self._add("remedies", self.remedies, self.remedies)

    def _add(self, prefix: str, entry: Mapping[str, Any], known: Collection[str]) -> None:
        for key, value in entry.items():
            if key not in known:
                raise unknown("key", key, known, self._where(key))
            if key not in ("paraphrases", *_BANK):
                self._sources[f"{prefix}.{key}"] = value
            elif isinstance(value, list):
                self._sources |= {f"{prefix}.{key}[{at}]": each for at, each in enumerate(value)}
            else:
                raise InputError(f"{self._where(key)}: {prefix}.{key} must be a list of templates")

    def _compile(self, key: str) -> Template:
        if key not in self._compiled:
            try:
                used = meta.find_undeclared_variables(_JINJA.parse(self._sources[key]))
                self._compiled[key] = _JINJA.from_string(self._sources[key])
            except TemplateSyntaxError as error:
                raise InputError(f"{self._where(key)}: {key}: {error.message}") from None
            known = (*_VARIABLES, "style") if key == IN_ENGLISH else _VARIABLES
            if strangers := used - {*known, *_JINJA.globals}:
                raise unknown("variable", min(strangers), known, self._where(key))
        return self._compiled[key]

    @classmethod
    def load(cls, path: files.PathLike | None) -> "Templates":
        """A TOML file, or one of the wordings `BUILT_IN`."""
        if str(path) in BUILT_IN and not Path(str(path)).is_file():
            path = WORDINGS / f"{path}.toml"
        return cls() if path is None else cls(files.read_toml(Path(path), prose=True), Path(path))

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

    def check_relations(self, relations: Collection[str]) -> None:
        """Refuse an entry that looks misspelt. Others may be meant for a larger graph."""
        entries = self.table["relations"]
        for relation in entries:
            if relation not in relations and relation.removeprefix(BACK) not in relations:
                error = unknown("relation", relation, relations, self._where(relation))
                bare = [known for known in relations if known not in entries]
                if get_close_matches(relation, bare, cutoff=0.82):
                    raise error
                log.warning(str(error))
        self.check_distinct(relations)

    def check_distinct(self, relations: Collection[str], by_noun: bool = False) -> None:
        """Were two relations asked alike, one's true answer would be a rival for the other's."""
        asked: dict[str, str] = {}
        for relation in sorted(relations):
            words = self.noun(relation) if by_noun else self.question("\0", relation)[0]
            if (other := asked.setdefault(" ".join(words.split()), relation)) != relation:
                named = [name for name in (relation, other) if name in self.table["relations"]]
                raise InputError(
                    f"{self._where(named[0]) + ': ' if named else ''}the relations {other!r} and "
                    f"{relation!r} have the same wording; give each a noun of its own, or merge "
                    "them with `import --map`"
                )

    def noun(self, relation: str) -> str:
        return self.table["relations"].get(relation, {}).get("noun", relation.replace("_", " "))

    def paraphrases(self, relation: str) -> list[str]:
        """The keys of the other ways to state a fact of this relation."""
        own = "paraphrases" in self.table["relations"].get(relation, {})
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
        lead = Pattern(pattern.texts[:-1], pattern.slots[:-1]).fill([subject]).text
        # Tokenizers attach a space to the word after it, so it belongs to the continuation.
        prompt = lead.rstrip(" ")
        return prompt, lead[len(prompt) :], pattern.texts[-1]

    def pattern(self, key: str, relations: tuple[str, ...], style: str = "") -> Pattern:
        """`key` is a style, or the key of a remedy's template, which may depend on a `style`."""
        if (key, relations, style) not in self._patterns:
            self._patterns[key, relations, style] = self._render(key, relations, style)
        return self._patterns[key, relations, style]

    def prompt(self, key: str, relation: str) -> Pattern:
        """A wording of the bank: the words around the one name that it is given."""
        given = "object" if key.rpartition(".")[2].startswith("backward-") else "subject"
        texts, numbers = self._cut(key, (relation,))
        if numbers != [("subject", "object").index(given)]:
            raise self._bad(key, f"must print {{{{ {given} }}}} once, and stop before the answer")
        return Pattern([texts[0], texts[1].rstrip(" ")], [Slot(0, False)])

    def _render(self, key: str, relations: tuple[str, ...], style: str) -> Pattern:
        if len(relations) == 1 and "." not in key:
            own = f"relations.{relations[0]}.template"
            key = own if own in self._sources else "fact"
        texts, numbers = self._cut(key, relations, style)
        if not {0, len(relations)} <= set(numbers):
            raise self._bad(key, "must print both {{ subject }} and {{ object }}")
        if len(relations) == 1 and numbers.index(1) != len(numbers) - 1:
            cause = "must print {{ object }} once, after the subject: a probe stops there"
            raise self._bad(key, cause)
        return Pattern(texts, [Slot(number, number > 0) for number in numbers])

    def _cut(
        self, key: str, relations: tuple[str, ...], style: str = ""
    ) -> tuple[list[str], list[int]]:
        """Run a template. Returns its literal texts, and which name stands between each two."""
        steps = []
        for at, relation in enumerate(relations):
            name = relation.removeprefix(BACK) if key == IN_ENGLISH else relation
            entry = self.table["relations"].get(name, {})
            step = {word: entry[word] for word in _GRAMMAR if word in entry}
            if "subject_who" in step:
                step["their"] = "their" if step["subject_who"] == "who" else "its"
            step |= {"relation": name, "noun": self.noun(name), "backwards": name != relation}
            steps.append({"subject": _Slot(at), **step, "object": _Slot(at + 1)})
        variables = {**steps[-1], "subject": _Slot(0), "steps": steps, "end": self.table["end"]}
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
        if self._path.suffix == ".toml":
            for number, line in files.read_lines(self._path):
                while wanted and re.search(rf"(^|[\[.{{,])\s*\"?{re.escape(wanted[0])}\b", line):
                    wanted.pop(0)
                if not wanted:
                    return f"{self._path}:{number}"
        return str(self._path)
