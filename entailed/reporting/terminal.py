"""A probe's results as the terminal shows them."""

from collections.abc import Mapping
from typing import Any

from entailed.display import counted, percent, say, show_table, span
from entailed.reporting.curve import ProbeCurve
from probes.result import ProbeResult
from probes.summaries.baselines import BASELINES
from probes.summaries.grouping import PARTS

_MORE_ACCURACIES = {
    "generated_accuracy": "generated",
    "accuracy_by_length": "by length",
    "accuracy_by_prior": "by prior",
}
_SHOWN_ERRORS = 5


def show_probe(result: ProbeResult) -> None:
    metrics = result.metrics
    _show_accuracies(metrics)
    too_few = "" if metrics["interval"] else ", which is too few for an interval"
    facts, groups = counted(metrics["facts_asked"], "fact"), counted(metrics["groups"], "group")
    say(f"That is {facts} in {groups}{too_few}.")
    if across := metrics.get("wordings"):
        examples = {query["wording"]: query for query in reversed(result.queries)}
        for number, query in sorted(examples.items()):
            sentence = " ".join((query["prompt"] + query["continuation"]).split())
            say(f"  wording {number}: {query['question'] if query['prompt'] else sentence}")
        say(
            f"The mean of the wordings is {across['mean']:.1%}, with a standard error of "
            f"{100 * across['standard_error']:.1f} points. All give the same answer for "
            f"{percent(across['agreement'])} of the facts."
        )
    if parts := metrics.get("parts"):
        show_groups("", {PARTS[name]: each for name, each in parts.items()})
    for column, own in metrics.get("by_column", {}).items():
        show_groups(column, own)
    if parts or metrics["facts"] == "controls":
        say("Controls were held back at random and follow from nothing, so they should be guesses.")
    _show_others(metrics)
    baselines = metrics["baselines"].items()
    show_table(
        ["baseline", "accuracy"],
        ([BASELINES[name], percent(value)] for name, value in baselines if value is not None),
    )


def _show_accuracies(metrics: Mapping[str, Any]) -> None:
    titles = {"all": "all facts", "controls": "all controls"}
    groups = [(titles.get(metrics["facts"], f"all {metrics['facts']} facts"), metrics)]
    groups += metrics["by_relation"].items()
    groups += [(f"wording {n}", each) for n, each in metrics.get("by_wording", {}).items()]
    groups += [(f"depth {d}", each) for d, each in metrics["by_depth"].items() if d != "0"]
    further = {key: title for key, title in _MORE_ACCURACIES.items() if key in metrics}
    hits = [k for k in metrics["hits"] if k != "1"]
    columns = ["", "queries", "accuracy", "95% interval", "chance", "MRR"]
    show_table(
        [*columns, *(f"hits@{k}" for k in hits), *further.values()],
        (
            [
                *_usual_cells(name, each),
                "-" if each["mrr"] is None else f"{each['mrr']:.3f}",
                *(percent(each["hits"][k]) for k in hits),
                *(percent(each[key]) for key in further),
            ]
            for name, each in groups
        ),
    )


def _usual_cells(name: str, each: Mapping[str, Any]) -> list[str]:
    accuracy, chance = percent(each["accuracy"]), percent(each["chance"])
    return [name, f"{each['queries']:,}", accuracy, span(each["interval"]), chance]


def show_groups(heading: str, groups: Mapping[str, Mapping[str, Any]]) -> None:
    show_table(
        [heading, "queries", "accuracy", "95% interval", "chance", "confidence"],
        ([*_usual_cells(name, each), percent(each["confidence"])] for name, each in groups.items()),
    )


def _show_others(metrics: Mapping[str, Any]) -> None:
    if own := metrics.get("questions"):
        say(f"Your questions: {percent(own['accuracy'])} of {own['queries']:,} are right.")
        wrong = [each for each in own["records"] if not each["generated_correct"]]
        for record in wrong[:_SHOWN_ERRORS]:
            say(f"  {record['question']} {record['generated']!r}, not {record['expected']!r}")
    if bits := metrics.get("bits"):
        say(
            f"The loss is {bits['loss']:.2f} bits an answer; knowing only each relation's "
            f"frequencies gives {bits['baseline']:.2f}."
        )
        if bits.get("stored"):
            stored, each = bits["stored"], bits["per_parameter"]
            say(f"So the model stores {stored:,.0f} bits, or {each:.2g} for each parameter.")
    if general := metrics.get("general_text"):
        say(f"General text: {general['bits_per_byte']:.3f} bits a byte.")
    if metrics["facts"] == "held-out" and metrics["trained_on"] is None:
        say(f"Whether it was trained on these facts is not known: {metrics['trained_on_doubt']}.")
    if metrics["facts"] == "held-out" and (missed := metrics["unguessed"]):
        accuracy, count = percent(missed["accuracy"]), missed["queries"]
        say(f"On the queries that every heuristic baseline misses ({count:,}): {accuracy}.")


def show_curve(curve: ProbeCurve) -> None:
    cells = {(row["step"], row["group"]): percent(row["accuracy"]) for row in curve.rows}
    groups = list(dict.fromkeys(group for _, group in cells))
    show_table(
        ["step", *(PARTS.get(group, group) for group in groups)],
        ([str(step), *(cells.get((step, g), "-") for g in groups)] for step in curve.results),
    )
