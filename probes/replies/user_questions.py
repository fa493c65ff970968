"""The user's own test: a table of free-text questions and their answers."""

from collections.abc import Sequence
from pathlib import Path

from kg.common import files
from kg.common.errors import InputError
from kg.readers.dispatch import read_columns
from phrasing.sentences.claims import is_refusal
from phrasing.tokens.prompts import as_prompt
from probes.query_sets import Query, QuerySet
from probes.replies.judge import AnswerKey, Judge, Phrase, Refusal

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


def user_questions(questions: Questions, chat: bool, judge: Judge) -> QuerySet:
    queries = [
        Query(
            {"question": question},
            key=key_for(question, answer, judge),
            prompt=as_prompt(question, chat),
        )
        for question, answer in questions
    ]
    return QuerySet(NAME, queries, _REPLY_TOKENS)


def key_for(question: str, answer: str, judge: Judge) -> AnswerKey:
    return Refusal(answer, judge) if is_refusal(answer) else Phrase(answer, judge, question)
