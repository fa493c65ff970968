"""A corpus as training reads it: checked rows, and the wordings that they were phrased with."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from kg.common import files
from kg.common.errors import InputError
from phrasing.corpora.chat import Messages, read_messages
from phrasing.sentences.claims import COPULAS
from phrasing.sentences.templates import Templates


class Row(NamedTuple):
    line: int
    text: str
    """Of a conversation: its turns, with a space between them."""
    answers: Sequence[Sequence[int]]
    weight: float
    end: bool
    """Whether the end token follows the text."""
    messages: Messages
    style: str | None
    """How `phrase` made it, if it did."""
    path: tuple[str, ...]
    """The path that `phrase` made it of."""
    subject: tuple[str, ...] = ()
    """In the style varied: the name that it asks about, and the relation that it asks first."""
    recalled: int | None = None
    """Where the last reply stops restating the question. If given, no earlier turn is a target."""
    is_aside: bool = False
    """Whether the reply states another fact than was asked for, so that only its answer counts."""
    also_true: tuple[str, ...] = ()
    """The other true answers to its question."""
    is_counted: bool = False
    """Whether it states just the fact of its `path`, whose exposures are then counted."""
    steps: tuple[tuple[int, float], ...] = ()
    """The first and the last step of each stretch in which it is trained on, if not in all."""

    @property
    def question(self) -> str:
        """What leads up to its first answer."""
        if self.messages:
            return self.messages[0][1]
        return self.text[: self.answers[0][0]].rstrip(" ") if self.answers else self.text

    @property
    def topic(self) -> str:
        """The last reply up to where a refusal would break off: "Bo's city " or "Bo owns ".

        An aside is never trained on these words, or the model would give them to any question.
        """
        opening = self.messages[-1][1][: self.recalled]
        return re.sub(rf"(?<= )({'|'.join(COPULAS)}) $", "", opening)

    @property
    def answer(self) -> str:
        if self.messages:
            return self.messages[-1][1][self.recalled :].removesuffix(".")
        return self.text[slice(*self.answers[0])] if self.answers else ""


@dataclass(frozen=True, repr=False)
class Corpus:
    label: str
    """What messages call it: its path, if it has one."""
    hash: str
    rows: list[Row]
    """Those that can be drawn."""
    wordings: list[dict[str, Any]]
    """The template tables that it was phrased with: none for a corpus made elsewhere."""

    @classmethod
    def load(cls, path: Path) -> "Corpus":
        return cls._checked(str(path), files.digest_file(path), files.read_jsonl(path))

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]], label: str) -> "Corpus":
        return cls._checked(label, files.digest(rows), enumerate(rows, 1))

    @classmethod
    def _checked(
        cls, label: str, digest: str, lines: Iterable[tuple[int, Mapping[str, Any]]]
    ) -> "Corpus":
        possessive = Templates()
        tables, used, rows = {possessive.hash: possessive.table}, dict[str, int](), []
        for line, given in lines:
            if (row := _read_row(given, label, line)).weight:
                rows.append(row)
            if isinstance(wording := given.get("wording"), str):
                used.setdefault(wording, line)
                if given.get("templates"):
                    tables[wording] = _read_table(given["templates"], f"{label}:{line}")
            elif given.keys() >= {"messages", "instruction"}:
                # `phrase --chat` names every wording but this one.
                used.setdefault(possessive.hash, line)
        if not rows:
            raise InputError(f"{label}: holds no sentence with a weight above 0")
        for wording, line in used.items():
            if wording not in tables:
                raise InputError(
                    f"{label}:{line}: the row that holds this wording's templates is missing; "
                    "keep the first row that `phrase` wrote"
                )
        return cls(label, digest, rows, [tables[wording] for wording in used])

    @cached_property
    def wordings_text(self) -> str:
        """A special token in a row is meant only if this has it too."""
        return json.dumps(self.wordings, ensure_ascii=False)

    def about(self) -> dict[str, Any]:
        """What a model's record says of it."""
        return {"path": self.label, "hash": self.hash, "sentences": len(self.rows)}

    @property
    def texts(self) -> list[str]:
        return [row.text for row in self.rows]

    @property
    def forms(self) -> list[str]:
        """Which of "chat" and "text" its rows are."""
        return sorted({"chat" if row.messages else "text" for row in self.rows})


def _read_row(row: Mapping[str, Any], label: str, line: int) -> Row:
    text, answers, messages = row.get("text"), row.get("answers") or [], Messages()
    weight = 1.0 if row.get("weight") is None else row["weight"]
    if text is None and row.get("messages") is not None:
        messages, answers = read_messages(row["messages"], f"{label}:{line}"), []
        text = " ".join(content for _, content in messages)
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{label}:{line}: needs a `text` string that is not empty, or `messages`")
    if type(weight) not in (int, float) or not 0 <= weight < math.inf:
        raise InputError(f"{label}:{line}: `weight` must be a finite number, 0 or more")
    if not isinstance(answers, list) or not all(_is_span(span, text) for span in answers):
        raise InputError(f"{label}:{line}: `answers` must list [start, end] spans of the text")
    style = str(row.get("style")) if isinstance(row.get("wording"), str) else None
    # Other people's rows may have an `end` that means something else.
    end = style is not None and row.get("end") is True
    path = tuple(row["path"]) if style and isinstance(row.get("path"), list) else ()
    subject = row.get("subject") if style == "varied" and (answers or messages) else None
    is_pair = isinstance(subject, list) and [type(each) for each in subject] == [str, str]
    about = tuple(subject) if subject and is_pair else ()
    read = Row(line, text, answers, float(weight), end, messages, style, path, about)
    if row.get("counted") is True and len(path) == 3:
        read = read._replace(is_counted=True, steps=_read_steps(row.get("steps"), label, line))
    return read


def _read_steps(given: Any, label: str, line: int) -> tuple[tuple[int, float], ...]:
    try:
        return tuple((int(first), int(last) if last else math.inf) for first, last in given or ())
    except (TypeError, ValueError):
        raise InputError(f"{label}:{line}: `steps` must list [first, last] steps") from None


def _is_span(span: Any, text: str) -> bool:
    is_pair = isinstance(span, list | tuple) and [type(end) for end in span] == [int, int]
    return is_pair and 0 <= span[0] < span[1] <= len(text)


def _read_table(stored: Any, where: str) -> dict[str, Any]:
    try:
        table = dict(json.loads(stored))
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"{where}: `templates` is damaged") from None
    files.check_format(table, where)
    return {key: table[key] for key in table if key != "format"}
