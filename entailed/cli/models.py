"""The commands that train or question a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import entailed
from entailed.cli import options
from entailed.display import counted, percent, say, show_table, span
from finetune.models.scratch.shape import Shape
from finetune.settings import TrainSettings
from kg.common import files
from probes.settings import ProbeSettings

app = Typer()
_MORE_ACCURACIES = {
    "generated_accuracy": "generated",
    "accuracy_by_length": "by length",
    "accuracy_by_prior": "by prior",
}


@app.command()
@options.of(entailed.scratch, "SPLIT")
def scratch(overrides: options.Overrides = None, **given: Any) -> None:
    given = options.with_overrides(given, overrides, Shape, "model.")
    options.prepare_libraries()
    say(f"The model is in {entailed.scratch(**given)}.")


@app.command()
@options.of(entailed.finetune, "CORPUS.jsonl", without=["tokenizer"])
def finetune(overrides: options.Overrides = None, **given: Any) -> None:
    """Finetune a causal language model. Repeat the command to resume."""
    given = options.with_overrides(given, overrides, TrainSettings, "train.")
    options.prepare_libraries()
    out = entailed.finetune(**given)
    if loss := files.read_json(out / "finetune.json").get("loss"):
        say(f"The final loss is {loss:.3f}.")
    say(f"The model is in {out}.")


@app.command()
@options.of(entailed.probe, options.SOURCES, without=["out"])
def probe(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    overrides: options.Overrides = None,
    **given: Any,
) -> None:
    given = options.with_overrides(given, overrides, ProbeSettings, "probe.")
    options.prepare_libraries()
    metrics = entailed.probe(out=out, **given).metrics
    title = "all facts" if metrics["facts"] == "all" else f"all {metrics['facts']} facts"
    groups = [(title, metrics), *metrics["by_relation"].items()]
    groups += [(f"wording {n}", each) for n, each in metrics.get("by_wording", {}).items()]
    further = {key: title for key, title in _MORE_ACCURACIES.items() if key in metrics}
    groups += [(f"depth {d}", each) for d, each in metrics["by_depth"].items() if d != "0"]
    hits = [k for k in metrics["hits"] if k != "1"]
    show_table(
        [
            "",
            "queries",
            "accuracy",
            "95% interval",
            "chance",
            "MRR",
            *(f"hits@{k}" for k in hits),
            *further.values(),
        ],
        (
            [
                name,
                str(each["queries"]),
                percent(each["accuracy"]),
                span(each["interval"]),
                percent(each["chance"]),
                "-" if each["mrr"] is None else f"{each['mrr']:.3f}",
                *(percent(each["hits"][k]) for k in hits),
                *(percent(each[key]) for key in further),
            ]
            for name, each in groups
        ),
    )
    facts_asked = counted(metrics["facts_asked"], "fact")
    too_few = "" if metrics["interval"] else ", which is too few for an interval"
    say(f"That is {facts_asked} in {counted(metrics['groups'], 'group')}{too_few}.")
    baselines = (f"{k.replace('_', ' ')} {percent(v)}" for k, v in metrics["baselines"].items())
    if across := metrics.get("wordings"):
        say(
            f"Mean of the wordings: {across['mean']:.2%} ± {across['standard_error']:.2%}. "
            f"All give the same answer for {percent(across['agreement'])} of the facts."
        )
    if own := metrics.get("questions"):
        say(f"Your questions: {percent(own['accuracy'])} of {own['queries']:,} are right.")
        for record in [each for each in own["records"] if not each["generated_correct"]][:5]:
            say(f"  {record['question']} {record['generated']!r}, not {record['expected']!r}")
    if general := metrics.get("general_text"):
        say(f"General text: {general['bits_per_byte']:.3f} bits a byte.")
    if metrics["facts"] == "held-out" and metrics["trained_on"] is None:
        say(f"Whether it was trained on these facts is not known: {metrics['trained_on_doubt']}.")
    if metrics["facts"] == "held-out" and (unguessed := metrics["unguessed"]):
        accuracy, count = percent(unguessed["accuracy"]), unguessed["queries"]
        say(f"On the queries that every guesser with no model misses ({count:,}): {accuracy}.")
    say(f"Baselines: {', '.join(baselines)}.\nThe records are in {out}.")


@app.command()
@options.of(entailed.ask, "FILE|GRAPH|SPLIT")
def ask(
    top: Annotated[int, Option(min=1, metavar="K", help="How many names to show.")] = 10,
    **given: Any,
) -> None:
    options.prepare_libraries()
    answers = entailed.ask(**given)
    show_table(
        ["", "name", "true", "log-probability"],
        (
            [str(place), each.name, _mark(each.truth), f"{each.log_prob:.2f}"]
            for place, each in enumerate(answers, 1)
            if place <= top or each.truth
        ),
        left=3,
    )


def _mark(truth: str | None) -> str:
    """Only a split has kinds of true answer to tell apart."""
    return "" if not truth else "✓" if truth == "graph" else f"✓ {truth}"
