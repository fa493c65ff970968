"""The commands that train or question a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import entailed
from entailed.cli import options
from entailed.display import counted, percent, say, show_table, span
from kg.common import files

app = Typer()
Chat = Annotated[
    bool | None,
    Option(
        "--chat/--no-chat", help="Ask through the chat template: as it was taught unless given."
    ),
]
_MORE_ACCURACIES = {
    "generated_accuracy": "generated",
    "accuracy_by_length": "by length",
    "accuracy_by_prior": "by prior",
}


@app.command()
def scratch(
    split: options.SplitFolder,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    architecture: Annotated[str, Option(help="transformer, gru, lstm or mamba.")] = "transformer",
    width: Annotated[int, Option(help="Units a layer.")] = 32,
    layers: Annotated[int, Option(help="How many layers.")] = 2,
    templates: Annotated[str, Option(metavar="FILE", help="The wording to read.")] = "symbolic",
    overrides: options.Overrides = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Make a small untrained model, with a token for each of a split's names."""
    from finetune.models.scratch.shape import Shape
    from kg.common.settings import parse_pairs, validate

    shape: dict[str, Any] = {"architecture": architecture, "width": width, "layers": layers}
    shape |= {k.removeprefix("model."): v for k, v in parse_pairs(overrides or ()).items()}
    validate(Shape, shape, "settings")
    options.prepare_libraries()
    entailed.scratch(split, out=out, templates=templates, seed=seed, force=force, **shape)
    say(f"The model is in {out}.")


@app.command()
def finetune(
    corpus: Annotated[
        Path, Argument(metavar="CORPUS.jsonl", help="JSON Lines with `text` or `messages`.")
    ],
    model: options.Model,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write, or to resume.")],
    steps: Annotated[int | None, Option(help="1000 unless given.")] = None,
    tokens: Annotated[int | None, Option(help="Train on this many tokens instead.")] = None,
    lr: Annotated[float | None, Option(help="Peak learning rate: 1e-4 unless given.")] = None,
    embedding_lr: Annotated[float | None, Option(help="The embeddings' own rate.")] = None,
    batch_size: Annotated[int | None, Option(help="Sentences a step, over all processes.")] = None,
    loss: Annotated[str | None, Option(help="On `all` tokens (the default) or `answers`.")] = None,
    lora: Annotated[int | None, Option(metavar="RANK", help="Train a LoRA adapter.")] = None,
    untie: Annotated[
        bool, Option("--untie", help="Give the output layer its own weights.")
    ] = False,
    trim_vocabulary: Annotated[
        bool, Option("--trim-vocabulary", help="Keep only the corpus's tokens: for the study only.")
    ] = False,
    split: Annotated[Path | None, Option(help="The split to probe during training.")] = None,
    probe_every: Annotated[int | None, Option(help="Steps between those probes.")] = None,
    save_every: Annotated[
        int | None, Option(help="Steps between checkpoints: five minutes' worth unless given.")
    ] = None,
    overrides: options.Overrides = None,
    revision: options.Revision = None,
    trust_remote_code: options.Trust = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Finetune a causal language model. Repeat the command to resume."""
    given = options.with_overrides("train", locals())
    options.prepare_libraries()
    entailed.finetune(**given)
    loss = files.read_json(out / "finetune.json").get("loss")
    say(f"{'' if loss is None else f'The final loss is {loss:.3f}. '}The model is in {out}.")


@app.command()
@options.file_flags
def probe(
    split: options.Sources,
    model: options.Model,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    facts: Annotated[
        str | None, Option(help="Of a split: held-out (the default) or train.")
    ] = None,
    limit: Annotated[int | None, Option(help="Ask about a sample of this many facts.")] = None,
    top: Annotated[
        int | None, Option(metavar="K", help="Stop at K better names: accuracy and hits@K only.")
    ] = None,
    relations: Annotated[
        list[str] | None, Option("--relation", metavar="NAME", help="Ask only this. Repeatable.")
    ] = None,
    wordings: Annotated[
        list[int] | None, Option("--wording", metavar="N", help="Of several, from 0. Repeatable.")
    ] = None,
    score: Annotated[
        str | None,
        Option(help="answer; sentence, the default in a graph's own wordings; or bare-sentence."),
    ] = None,
    normalize: Annotated[
        bool, Option("--normalize", help="Also rank by length and by the answer's prior.")
    ] = False,
    generate: Annotated[bool, Option("--generate", help="Also decode each answer.")] = False,
    questions: options.Questions = None,
    templates: options.TemplateFile = None,
    typed: options.Typed = False,
    chat: Chat = None,
    overrides: options.Overrides = None,
    revision: options.Revision = None,
    trust_remote_code: options.Trust = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    **more: Any,
) -> None:
    """Rank every name for each fact: as the model was trained, or else in plain wordings."""
    given = options.with_overrides("probe", locals())
    options.prepare_libraries()
    metrics = entailed.probe(**given).metrics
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
@options.file_flags
def ask(
    split: options.Source,
    subject: options.Entity,
    relation: Annotated[str, Argument(help="Or a path: manager/manager, ^manager.")],
    model: options.Model,
    top: Annotated[int, Option(min=1, metavar="K", help="How many names to show.")] = 10,
    templates: options.TemplateFile = None,
    typed: options.Typed = False,
    chat: Chat = None,
    revision: options.Revision = None,
    trust_remote_code: options.Trust = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    **more: Any,
) -> None:
    """Show the likeliest names for one question, and where the true ones stand."""
    options.prepare_libraries()
    answers = entailed.ask(**options.passed(locals(), "top"))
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
