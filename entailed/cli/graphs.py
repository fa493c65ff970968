"""The commands from a graph to a corpus."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer, echo

import entailed
from entailed.api.sources import part_keywords
from entailed.cli import options
from entailed.display import counted, percent, say
from kg.common.errors import InputError
from kg.graph import mentioned
from kg.split import SPLIT, Split

app = Typer()


@app.command()
@options.of(entailed.split, "GRAPH")
def split(
    out: Annotated[Path, Option(metavar="SPLIT", help="The folder to write.")],
    force: options.Force = False,
    **given: Any,
) -> None:
    SPLIT.check(out, force, [given["graph"]])
    made = entailed.split(**given)
    made.save(out, force=force)
    if made.has_controls:
        _describe_controls(made, out)
        return
    say(f"Wrote {len(made.train):,} training and {len(made.held_out):,} held-out facts to {out}.")
    for depth, count in sorted(Counter(made.held_out.values()).items()):
        say(f"  depth {depth}: {count:,}")
    for each in made.settings.get("support", ()):
        say(f"  {each['rule']} holds in {percent(each['share'])} of {each['cases']:,} cases")
    from kg.leakage_groups import held_out_groups
    from probes.summaries.intervals import FEWEST_GROUPS

    groups = len(set(held_out_groups(made.facts, made.held_out).values()))
    too_few = ", which is too few for an interval" if groups < FEWEST_GROUPS else ""
    say(f"That is {counted(len(made.held_out), 'fact')} in {counted(groups, 'group')}{too_few}.")
    from probes.summaries.baselines import BASELINES, best_guesser

    guesser, score, asked = best_guesser(made)
    facts = "the held-out facts" if asked == len(made.held_out) else f"a sample of {asked:,}"
    say(f"The best heuristic baseline ({BASELINES[guesser]}) scores {percent(score)} on {facts}.")


def _describe_controls(made: Split, out: Path) -> None:
    unseen = {fact.subject for fact in made.held_out} - mentioned(made.train)
    say(f"Wrote {len(made.train):,} training facts and {len(made.held_out):,} controls to {out}.")
    say("No constraint is given, so the controls are held back at random and follow from nothing.")
    if unseen:
        say(f"They include all the facts of {counted(len(unseen), 'subject')}.")
    say("To hold out facts that do follow, see `entailed constraints`, and pass --constraint.")


@app.command()
@options.of(entailed.explain, "SPLIT")
def explain(**given: Any) -> None:
    say(entailed.explain(**given))


@app.command()
@options.of(entailed.phrase, options.SOURCES, optional=["style", "out"])
def phrase(
    preview: Annotated[
        bool, Option("--preview", help="Print each relation's sentences, in a file to edit.")
    ] = False,
    **given: Any,
) -> None:
    if not preview:
        for name in sorted({"style", "out"} - given.keys(), reverse=True):
            raise InputError(f"missing option --{name}; or pass --preview")
        entailed.phrase(**given)
        return
    if "out" in given:
        raise InputError("--preview prints its file, and takes no --out; save it with > FILE.toml")
    reading, _ = part_keywords(given)
    reading |= {key: given[key] for key in given.keys() & {"templates", "seed"}}
    # TOML is UTF-8, whatever the terminal's encoding.
    echo(entailed.preview(given["split"], **reading).encode(), nl=False)


@app.command()
@options.of(entailed.export, options.SOURCES)
def export(**given: Any) -> None:
    out = entailed.export(**given)
    say(f"Wrote {out}.")
    if given["format"] == "lm-eval":
        model, name = given.get("model", "MODEL"), given.get("name", "entailed")
        model_args = f"--model hf --model_args pretrained={model},dtype=float32"
        say(f"Run it with: lm_eval {model_args} --include_path {out} --tasks {name}")
