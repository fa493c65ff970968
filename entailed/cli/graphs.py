"""The commands from a graph to a corpus."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import entailed
from entailed.cli import options
from entailed.display import say
from kg.split import SPLIT
from phrasing.paths import MAX_LENGTH, MAX_PATHS, MAX_STEPS
from phrasing.remedies import REMEDIES

app = Typer()


@app.command()
def split(
    graph: options.GraphFolder,
    out: Annotated[Path, Option(metavar="SPLIT", help="The folder to write.")],
    constraints: options.Constraints = None,
    relations: Annotated[
        list[str] | None, Option("--relation", metavar="NAME", help="Hold out only these.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="NAME", help="Drop other relations.")] = None,
    held_out: Annotated[float | None, Option(help="The share: 0.1 unless given.")] = None,
    derived: Annotated[bool, Option("--derived", help="Hold out what `import` derived.")] = False,
    max_depth: Annotated[int | None, Option(help="The deepest proof: 1 unless given.")] = None,
    per_depth: Annotated[
        int | None, Option(help="Hold out at least this many facts at each depth.")
    ] = None,
    by_law: Annotated[
        bool, Option("--by-law", help="For a room: mine its laws, and keep away from collisions.")
    ] = False,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Hold out facts that provably follow from the rest."""
    SPLIT.check(out, force, [graph])
    made = entailed.split(
        graph,
        constraints=constraints or (),
        relations=relations or (),
        keep=keep or (),
        held_out=held_out,
        derived=derived,
        max_depth=max_depth,
        per_depth=per_depth,
        by_law=by_law,
        seed=seed,
    )
    made.save(out, force=force)
    say(f"Wrote {len(made.train):,} training and {len(made.held_out):,} held-out facts to {out}.")
    for depth, count in sorted(Counter(made.held_out.values()).items()):
        say(f"  depth {depth}: {count:,}")


@app.command()
def explain(
    split: options.SplitFolder, subject: options.Entity, relation: str, object: options.Entity
) -> None:
    """Print the proof of a held-out fact."""
    say(entailed.explain(split, subject, relation, object))


@app.command()
def phrase(
    split: Annotated[Path, Argument(metavar="SPLIT|GRAPH", help="A split, or a whole graph.")],
    style: Annotated[str, Option(help="next-state, compositional, best or varied.")],
    out: Annotated[Path, Option(metavar="FILE.jsonl", help="The corpus to write.")],
    length: Annotated[int, Option(help="The most steps in a sentence.")] = 2,
    remedies: Annotated[
        list[str] | None,
        Option("--remedy", metavar="NAME", help=f"Repeatable: {', '.join(REMEDIES)}."),
    ] = None,
    chat: Annotated[bool, Option("--chat", help="Chat messages, for another trainer.")] = False,
    repeat: Annotated[
        bool, Option("--repeat", help="Repeat rows by weight, for another trainer.")
    ] = False,
    templates: options.TemplateFile = None,
    no_shortcuts: Annotated[
        bool, Option("--no-shortcuts", help="Drop the paths that span a held-out fact.")
    ] = False,
    max_paths: Annotated[int, Option(help="Sample a length with more paths.")] = MAX_PATHS,
    max_length: Annotated[int, Option(help="The most that --length may be.")] = MAX_LENGTH,
    max_steps: Annotated[int, Option(help="The most steps in all paths together.")] = MAX_STEPS,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Write the paths through the training facts as sentences."""
    entailed.phrase(
        split,
        style=style,
        out=out,
        length=length,
        remedies=remedies or (),
        chat=chat,
        repeat=repeat,
        templates=templates,
        no_shortcuts=no_shortcuts,
        max_paths=max_paths,
        max_length=max_length,
        max_steps=max_steps,
        seed=seed,
        force=force,
    )


@app.command()
def export(
    split: options.SplitFolder,
    format: Annotated[str, Option(help="lm-eval for a harness task, or hf for a dataset.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write: SPLIT-FORMAT unless given.")
    ] = None,
    name: Annotated[str, Option(help="The task's or the dataset's name.")] = "entailed",
    templates: options.TemplateFile = None,
    model: Annotated[
        str | None, Option(metavar="DIR", help="Use the wording that this model was trained on.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Write a split for lm-evaluation-harness, or for the Hugging Face hub."""
    out = out or Path(f"{split.resolve().name}-{format}")
    entailed.export(
        split, format=format, out=out, name=name, templates=templates, model=model, force=force
    )
    say(f"Wrote {out}.")
    if format == "lm-eval":
        model_args = f"--model hf --model_args pretrained={model or 'MODEL'},dtype=float32"
        say(f"Run it with: lm_eval {model_args} --include_path {out} --tasks {name}")
