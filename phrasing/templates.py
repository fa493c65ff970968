"""Jinja templates that turn a path into a sentence, and a question into a prompt.

A template runs once per sequence of relations, with slots where the names go. Names are put into
the result as plain text, so Jinja never sees one, and each answer's place is known exactly.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kg import files
from kg.errors import InputError, first_line, log, unknown

STYLES = ("next-state", "compositional")
_VARIABLES = ("subject", "object", "relation", "noun", "steps", "end")
_ENGLISH = Path(__file__).with_name("english.toml")
SYMBOLIC = _ENGLISH.with_name("symbolic.toml")
# Mixed case, so that a filter such as `upper` or `lower` spoils the slot and is noticed.
_SLOT = re.compile("\ue000sLot([0-9]+)\ue001")


class Sentence(NamedTuple):
    text: str
    answers: list[tuple[int, int]]
    """Character spans of the names after the subject."""


class _Slot:
    def __init__(self, number: int) -> None:
        self._number = number

    def __str__(self) -> str:
        return f"\ue000sLot{self._number}\ue001"

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a name can be printed but not compared")


class _Frame:
    """Literal text around slots: `texts` has one more item than `slots`."""

    def __init__(self, texts: list[str], slots: list[int]) -> None:
        self.texts, self.slots = texts, slots
        self._parts = list(zip(slots, texts[1:], strict=True))

    def fill(self, names: Sequence[str]) -> Sentence:
        text, answers = self.texts[0], []
        for slot, after in self._parts:
            start = len(text)
            text += names[slot]
            if slot:
                answers.append((start, len(text)))
            text += after
        return tuple.__new__(Sentence, (text, answers))  # As Sentence(...), but quicker.


class Templates:
    """A wording: the built-in English one, less whatever `table` overrides."""

    def __init__(self, table: Mapping[str, Any] | None = None, path: Path = _ENGLISH) -> None:
        self._path = path
        defaults = {**files.read_toml(_ENGLISH), "relations": {}}
        self.table: dict[str, Any] = {**defaults, **(table or {})}
        for key in self.table:
            if key not in defaults:
                raise unknown("key", key, defaults, self._where(key))
        sources = {key: value for key, value in self.table.items() if key != "relations"}
        relations = self.table["relations"]
        if not isinstance(relations, dict) or not all(type(v) is dict for v in relations.values()):
            raise InputError(f"{path}: each relation needs a table, such as [relations.parent]")
        for relation, entry in relations.items():
            for key, value in entry.items():
                if key not in ("noun", "template"):
                    raise unknown("key", key, ("noun", "template"), self._where(key))
                sources[f"relations.{relation}.{key}"] = value
        environment = ImmutableSandboxedEnvironment(
            undefined=StrictUndefined, keep_trailing_newline=True
        )
        self._compiled = {}
        for key, source in sources.items():
            if not isinstance(source, str):
                raise InputError(f"{self._where(key)}: {key} must be a string")
            if key != "end" and not key.endswith(".noun"):
                try:
                    used = meta.find_undeclared_variables(environment.parse(source))
                    self._compiled[key] = environment.from_string(source)
                except TemplateSyntaxError as error:
                    raise InputError(f"{self._where(key)}: {key}: {error.message}") from None
                if strangers := used - {*_VARIABLES, *environment.globals}:
                    raise unknown("variable", min(strangers), _VARIABLES, self._where(key))
        self._frames: dict[tuple[str, tuple[str, ...]], _Frame] = {}

    @classmethod
    def load(cls, path: files.PathLike | None) -> "Templates":
        """A TOML file, or the built-in wording `symbolic`."""
        if str(path) == "symbolic" and not Path("symbolic").is_file():
            path = SYMBOLIC
        return cls() if path is None else cls(files.read_toml(Path(path), prose=True), Path(path))

    @property
    def hash(self) -> str:
        return files.digest(self.table)

    def check_relations(self, relations: Collection[str]) -> None:
        """Refuse an entry that looks misspelt. Others may be meant for a larger graph."""
        entries = self.table["relations"]
        for relation in entries:
            if relation not in relations:
                error = unknown("relation", relation, relations, self._where(relation))
                bare = [known for known in relations if known not in entries]
                if get_close_matches(relation, bare, cutoff=0.82):
                    raise error
                log.warning(str(error))

    def noun(self, relation: str) -> str:
        return self.table["relations"].get(relation, {}).get("noun", relation.replace("_", " "))

    def sentence(self, style: str, names: Sequence[str], relations: Sequence[str]) -> Sentence:
        """The sentence for a path. One-step sentences are the same in every style."""
        key = style, tuple(relations)
        return (self._frames.get(key) or self._frame(*key)).fill(names)

    def question(self, subject: str, relation: str) -> tuple[str, str, str]:
        """The prompt, and the text that a continuation has before and after its name."""
        frame = self._frame("", (relation,))
        lead = _Frame(frame.texts[:-1], frame.slots[:-1]).fill([subject]).text
        # Tokenizers attach a space to the word after it, so it belongs to the continuation.
        prompt = lead.rstrip(" ")
        return prompt, lead[len(prompt) :], frame.texts[-1]

    def _frame(self, style: str, relations: tuple[str, ...]) -> _Frame:
        if (style, relations) not in self._frames:
            self._frames[style, relations] = self._render(style, relations)
        return self._frames[style, relations]

    def _render(self, key: str, relations: tuple[str, ...]) -> _Frame:
        if len(relations) == 1:
            own = f"relations.{relations[0]}.template"
            key = own if own in self._compiled else "fact"
        steps = [
            {"subject": _Slot(at), "relation": r, "noun": self.noun(r), "object": _Slot(at + 1)}
            for at, r in enumerate(relations)
        ]
        variables = {**steps[-1], "subject": _Slot(0), "steps": steps, "end": self.table["end"]}

        def bad(cause: str) -> InputError:
            return InputError(f"{self._where(key)}: {key}: {cause}")

        try:
            parts = _SLOT.split(self._compiled[key].render(variables))
        except Exception as error:  # A template is the user's code, and can raise anything.
            raise bad(f"{type(error).__name__}: {first_line(error)}") from error
        frame = _Frame(parts[::2], [int(number) for number in parts[1::2]])
        if any("\ue000" in text or "\ue001" in text for text in frame.texts):
            raise bad("a name can be printed but not changed by a filter")
        if not {0, len(relations)} <= set(frame.slots):
            raise bad("must print both {{ subject }} and {{ object }}")
        if len(relations) == 1 and frame.slots.index(1) != len(frame.slots) - 1:
            raise bad("must print {{ object }} once, after the subject: a probe stops there")
        return frame

    def _where(self, key: str) -> str:
        """The file and, if it can be found, the line that sets a dotted key."""
        wanted = key.split(".")[-2:]
        if self._path.suffix == ".toml":
            for number, line in files.read_lines(self._path):
                while wanted and re.search(rf"(^|[\[.{{,])\s*\"?{re.escape(wanted[0])}\b", line):
                    wanted.pop(0)
                if not wanted:
                    return f"{self._path}:{number}"
        return str(self._path)
