"""The commands from a graph to a corpus."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import entailed
from entailed.cli import options
from entailed.display import say
from kg.holdout import SplitSettings
from kg.split import SPLIT
from phrasing.styles import PathSettings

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


@app.command()
def explain(
    split: options.SplitFolder, subject: options.Entity, relation: str, object: options.Entity
) -> None:
    """Print the proof of a held-out fact."""
    say(entailed.explain(split, subject, relation, object))


@app.command()
@options.flags(PathSettings)
def phrase(
    split: Annotated[Path, Argument(metavar="SPLIT|GRAPH", help="A split, or a whole graph.")],
    style: Annotated[str, Option(help="next-state, compositional, best or varied.")],
    out: Annotated[Path, Option(metavar="FILE.jsonl", help="The corpus to write.")],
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
    entailed.phrase(**options.passed(locals()))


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
    entailed.export(**options.passed(locals()))
    say(f"Wrote {out}.")
    if format == "lm-eval":
        model_args = f"--model hf --model_args pretrained={model or 'MODEL'},dtype=float32"
        say(f"Run it with: lm_eval {model_args} --include_path {out} --tasks {name}")
