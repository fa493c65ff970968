"""The user's own test: a table of free-text questions and their answers."""

from collections.abc import Sequence
from pathlib import Path

from kg.common import files
from kg.common.errors import InputError
from kg.readers.dispatch import read_columns
from phrasing.tokens.prompts import as_prompt
from probes.answer_keys import AnswerKey, Phrase, Refusal, Verdict, is_refusal
from probes.query_sets import Query, QuerySet

NAME = "questions"
MAX_QUESTIONS, MAX_CHARACTERS = 10_000, 2000
_REPLY_TOKENS = 96
Questions = Sequence[tuple[str, str]]


def read_questions(path: files.PathLike) -> list[tuple[str, str]]:
    """The columns `question` and `answer` of any table that `import` reads."""
    rows = read_columns(Path(path), ("question", "answer"))
    if not 0 < len(rows) <= MAX_QUESTIONS:
        raise InputError(f"{path}: has {len(rows):,} questions; give from 1 to {MAX_QUESTIONS:,}")
    found = []
    for where, cells in rows:
        question, answer = (" ".join(cell.split()) for cell in cells)
        if not question or not answer.strip("| "):
            raise InputError(
                f'{where}: needs a question and an answer; write "I don\'t know" for one that '
                "should be refused"
            )
        if len(question) + len(answer) > MAX_CHARACTERS:
            raise InputError(f"{where}: has over {MAX_CHARACTERS:,} characters, the limit")
        found.append((question, answer))
    return found


def user_questions(questions: Questions, chat: bool) -> QuerySet:
    queries = [
        Query({"question": question}, key=_key(answer), prompt=as_prompt(question, chat))
        for question, answer in questions
    ]
    return QuerySet(NAME, queries, _REPLY_TOKENS)


def _key(answer: str) -> AnswerKey:
    if is_refusal(answer):
        return Refusal(answer)
    word = answer.lower().rstrip(".")
    return Verdict(word) if word in ("yes", "no") else Phrase(answer)
