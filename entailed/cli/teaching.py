"""The commands that teach a model facts, and talk to it."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option, Typer

import entailed
from entailed.cli import options
from entailed.display import is_main, percent, say, show_table
from entailed.reporting.taught import COLUMNS, Taught
from kg.common.errors import InputError, log
from kg.common.settings import parse_pairs

app = Typer()
_SHOWN = 5


@app.command()
@options.of(entailed.teach, options.SOURCES)
def teach(
    overrides: options.Overrides = None,
    lora: Annotated[int | None, Option(hidden=True)] = None,
    **given: Any,
) -> None:
    """Teach a model a file's facts, and leave it usable. Repeat the command to resume."""
    # It is taken only to be refused with the command of `finetune` that does that job.
    given |= {} if lora is None else {"lora": lora}
    options.prepare_libraries()
    out = entailed.teach(**given | parse_pairs(overrides or ()))
    if not is_main():
        return
    taught = Taught.load(out)
    say(taught.headline)
    show_table(COLUMNS, taught.table())
    say(f"General text: {taught.general_text}.")
    if taught.check:
        say(f"On the facts of --check: {taught.check}.")
    if guesses := taught.about["baselines"]:
        best = percent(max(guesses.values()))
        say(f"On the held-out facts, the best heuristic baseline gets {best}.")
    if taught.restated:
        say(taught.restated)
    if examples := taught.examples(_SHOWN):
        say("Some questions, in wordings that it never met:")
    for record in examples:
        say(f"  {record['question']} {' '.join(record['generated'].split())}")
    wrong = [record for records in taught.wrong().values() for record in records]
    if wrong:
        count = "1 query" if len(wrong) == 1 else f"{len(wrong):,} queries"
        say(f"Still wrong: {count}{', such as' if len(wrong) > _SHOWN else ''}")
    for record in wrong[:_SHOWN]:
        said = record["generated"] if not record["generated_correct"] else record["chosen"]
        say(f"  {record['question']} {said!r}, not {record['expected']!r}")
    for warning in taught.warnings():
        log.warning(warning)
    say(f"The report is {out / 'report.html'}\nAsk it something: entailed chat {out}")


@app.command()
@options.of(entailed.chat, "DIR", without=["questions", "remember"])
def chat(
    question: Annotated[
        str | None, Argument(help="If not given, each line of the input is one.")
    ] = None,
    **given: Any,
) -> None:
    """Answer questions in free text. In a terminal, they make one conversation."""
    options.prepare_libraries()
    piped = question is None and not sys.stdin.isatty()
    questions = _read_questions(piped) if question is None else [question]
    for reply in entailed.chat(questions=questions, remember=not piped, **given):
        say(" ".join(reply.split()) if piped else reply)


def _read_questions(piped: bool) -> Iterator[str]:
    if not piped:
        say("Type a question. Ctrl-D ends.", stderr=True)
    while True:
        try:
            line = input("" if piped else "> ").removeprefix("\ufeff")
            line.encode()
        except EOFError:
            return
        except UnicodeError:
            raise InputError("the input is not UTF-8 text") from None
        if line.strip():
            yield line
