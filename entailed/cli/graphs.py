"""The commands from a graph to a corpus."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer, echo

import entailed
from entailed.api.sources import default_out, part_keywords
from entailed.cli import options
from entailed.display import counted, percent, say
from entailed.exporting.dataset import DatasetSettings
from kg.common.errors import InputError
from kg.holdout import SplitSettings
from kg.split import SPLIT
from phrasing.corpora.styles import PathSettings

app = Typer()


@app.command()
@options.flags(SplitSettings)
def split(
    graph: options.GraphFolder,
    out: Annotated[Path, Option(metavar="SPLIT", help="The folder to write.")],
    seed: options.Seed = 0,
    force: options.Force = False,
    **more: Any,
) -> None:
    """Hold out facts that provably follow from the rest."""
    SPLIT.check(out, force, [graph])
    made = entailed.split(graph, seed=seed, **more)
    made.save(out, force=force)
    say(f"Wrote {len(made.train):,} training and {len(made.held_out):,} held-out facts to {out}.")
    for depth, count in sorted(Counter(made.held_out.values()).items()):
        say(f"  depth {depth}: {count:,}")
    for each in made.settings.get("support", ()):
        say(f"  {each['rule']} holds in {percent(each['share'])} of {each['cases']:,} cases")
    from kg.leakage_groups import held_out_groups
    from probes.intervals import FEWEST_GROUPS

    groups = len(set(held_out_groups(made.facts, made.held_out).values()))
    too_few = ", which is too few for an interval" if groups < FEWEST_GROUPS else ""
    say(f"That is {counted(len(made.held_out), 'fact')} in {counted(groups, 'group')}{too_few}.")
    from probes.baselines import best_guesser

    guesser, score, asked = best_guesser(made)
    facts = "the held-out facts" if asked == len(made.held_out) else f"a sample of {asked:,}"
    say(f"The best guesser that uses no model, {guesser}, scores {percent(score)} on {facts}.")


@app.command()
def explain(
    split: options.SplitFolder,
    subject: options.Entity,
    relation: Annotated[str, Argument(help="A relation's name.")],
    object: options.Entity,
) -> None:
    """Print the proof of a held-out fact."""
    say(entailed.explain(split, subject, relation, object))


@app.command()
@options.file_flags
@options.flags(PathSettings)
def phrase(
    split: options.Sources,
    style: Annotated[str | None, Option(help="next-state, compositional, best or varied.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.jsonl", help="The corpus to write.")] = None,
    preview: Annotated[
        bool, Option("--preview", help="Print each relation's sentences, in a file to edit.")
    ] = False,
    chat: Annotated[bool, Option("--chat", help="Chat messages, for another trainer.")] = False,
    repeat: Annotated[
        bool, Option("--repeat", help="Repeat rows by weight, for another trainer.")
    ] = False,
    templates: options.TemplateFile = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    **more: Any,
) -> None:
    """Write the paths through the training facts as sentences."""
    if preview and out:
        raise InputError("--preview prints its file, and takes no --out; save it with > FILE.toml")
    if preview:
        # TOML is UTF-8, whatever the terminal's encoding.
        reading, _ = part_keywords(options.passed(more))
        echo(entailed.preview(split, templates=templates, seed=seed, **reading).encode(), nl=False)
    elif style is None or out is None:
        raise InputError(f"missing option {'--out' if style else '--style'}; or pass --preview")
    else:
        entailed.phrase(**options.passed(locals(), "preview"))


@app.command()
@options.file_flags
@options.flags(DatasetSettings)
def export(
    split: options.Sources,
    format: Annotated[str, Option(help="lm-eval for a harness task, or hf for a dataset.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write: NAME-FORMAT unless given.")
    ] = None,
    name: Annotated[str, Option(help="The task's or the dataset's name.")] = "entailed",
    templates: options.TemplateFile = None,
    model: Annotated[
        str | None, Option(metavar="DIR", help="Use the wording that this model was trained on.")
    ] = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    **more: Any,
) -> None:
    """Write a split for lm-evaluation-harness, or for the Hugging Face hub."""
    out = out or default_out(split, format)
    entailed.export(**options.passed(locals()))
    say(f"Wrote {out}.")
    if format == "lm-eval":
        model_args = f"--model hf --model_args pretrained={model or 'MODEL'},dtype=float32"
        say(f"Run it with: lm_eval {model_args} --include_path {out} --tasks {name}")
