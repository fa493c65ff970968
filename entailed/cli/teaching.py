"""The commands that teach a model facts, and talk to it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import entailed
from entailed.api.sources import default_out
from entailed.cli import options
from entailed.display import is_main, percent, say, show_table
from entailed.studies.facts.teaching.settings import DEFAULT_MODEL
from kg.common.errors import InputError, log
from kg.common.settings import parse_pairs

app = Typer()
_SHOWN = 5


@app.command()
@options.file_flags
def teach(
    graph: options.Sources,
    model: options.Model = DEFAULT_MODEL,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write or resume: FILE-model.")
    ] = None,
    lora: Annotated[int | None, Option(hidden=True)] = None,
    steps: Annotated[int | None, Option(help="Until the facts are learned, unless given.")] = None,
    chat: Annotated[
        bool | None, Option(help="Use the chat template: if there is one, unless given.")
    ] = None,
    templates: Annotated[
        Path | None, Option(metavar="FILE", help="Your own nouns and wordings, as TOML.")
    ] = None,
    check: Annotated[
        Path | None, Option(metavar="GRAPH", help="Probe these facts too, to see what it forgets.")
    ] = None,
    questions: options.Questions = None,
    overrides: options.Overrides = None,
    revision: options.Revision = None,
    trust_remote_code: options.Trust = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    **more: Any,
) -> None:
    """Teach a model a file's facts, and leave it usable. Repeat the command to resume."""
    out = out or default_out(graph, "model")
    given = options.passed(locals(), "overrides") | parse_pairs(overrides or ())
    from entailed.reporting.taught import COLUMNS, Taught

    options.prepare_libraries()
    entailed.teach(**given)
    if not is_main():
        return
    taught = Taught.load(out)
    say(taught.headline)
    show_table(COLUMNS, taught.table())
    say(f"General text: {taught.general_text}.")
    if taught.check:
        say(f"On the facts of --check: {taught.check}.")
    if guesses := taught.about["baselines"]:
        say(f"On the held-out facts, the best guesser gets {percent(max(guesses.values()))}.")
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
def chat(
    model: Annotated[str, Argument(metavar="DIR", help="A folder, or a Hugging Face name.")],
    question: Annotated[
        str | None, Argument(help="If not given, each line of the input is one.")
    ] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")] = None,
    raw: Annotated[bool, Option("--raw", help="The model's own words, with no check.")] = False,
    max_tokens: Annotated[int, Option(min=1, help="The longest reply.")] = 128,
    revision: options.Revision = None,
    trust_remote_code: options.Trust = False,
    device: options.Device = None,
) -> None:
    """Answer questions in free text. In a terminal, they make one conversation."""
    options.prepare_libraries()
    piped = question is None and not sys.stdin.isatty()
    for reply in entailed.chat(
        model,
        _read_questions(piped) if question is None else [question],
        system=system,
        remember=not piped,
        raw=raw,
        max_tokens=max_tokens,
        revision=revision,
        trust_remote_code=trust_remote_code,
        device=device,
    ):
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
