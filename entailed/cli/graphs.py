"""The commands from a source to a corpus."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import entailed
from entailed.cli import options
from entailed.display import say
from kg.closure import MAX_DERIVED
from kg.files import check_free
from kg.graph import Graph
from phrasing.paths import MAX_PATHS

app = Typer()

GraphOut = Annotated[Path, Option(metavar="GRAPH", help="The folder to write.")]
Constraints = Annotated[
    list[str] | None,
    Option("--constraint", metavar="TEXT", help="Such as 'child = ^parent'. Repeatable."),
]


def _save(graph: Graph, out: Path, force: bool) -> None:
    graph.save(out, force=force)
    facts = Counter(fact.relation for fact in graph.facts)
    derived = Counter(fact.relation for fact in graph.derived)
    say(f"Wrote {len(graph.entities):,} entities and {len(graph.facts):,} facts to {out}.")
    for relation, count in facts.most_common(20):
        say(
            f"  {relation}: {count:,}" + f" ({derived[relation]:,} derived)" * (relation in derived)
        )


@app.command("import")
def import_(
    paths: Annotated[list[Path], Argument(metavar="FILE...", help="Subject, relation, object.")],
    out: GraphOut,
    labels: Annotated[Path | None, Option(metavar="FILE", help="Id and name.")] = None,
    mapping: Annotated[
        list[str] | None,
        Option("--map", metavar="OLD=NEW", help="Keep and rename a relation; ^NEW reverses it."),
    ] = None,
    constraints: Constraints = None,
    one_to_one: Annotated[bool, Option("--one-to-one", help="Drop branching pairs.")] = False,
    entities: Annotated[int | None, Option(help="Keep a connected sample of this size.")] = None,
    rename: Annotated[bool, Option("--rename", help="Invent a name for each entity.")] = False,
    tokenizer: options.Tokenizer = None,
    max_derived: Annotated[int, Option(help="The most facts to derive.")] = MAX_DERIVED,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Make a graph from tab-separated triples, and add what its constraints imply."""
    from kg.settings import split_pairs

    check_free(out, force)
    graph = entailed.import_graph(
        paths,
        labels=labels,
        map=split_pairs(mapping or (), "--map"),
        constraints=constraints or (),
        one_to_one=one_to_one,
        entities=entities,
        rename=rename,
        tokenizer=tokenizer,
        max_derived=max_derived,
        seed=seed,
    )
    _save(graph, out, force)


@app.command()
def world(
    shape: Annotated[str, Argument(help="succession, family or grandparents.")],
    out: GraphOut,
    entities: Annotated[int, Option("--entities", "--states", help="How many people.")] = 512,
    children: Annotated[
        float | None, Option(help="Mean children of a parent: 2.5 unless given; 1 is a line.")
    ] = None,
    tokenizer: options.Tokenizer = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Generate a graph of invented people."""
    check_free(out, force)
    graph = entailed.world(
        shape, entities=entities, children=children, tokenizer=tokenizer, seed=seed
    )
    _save(graph, out, force)


@app.command()
def split(
    graph: Annotated[Path, Argument(help="A folder that `import` or `world` wrote.")],
    out: Annotated[Path, Option(metavar="SPLIT", help="The folder to write.")],
    constraints: Constraints = None,
    relations: Annotated[
        list[str] | None, Option("--relation", metavar="NAME", help="Hold out only these.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="NAME", help="Drop other relations.")] = None,
    held_out: Annotated[float | None, Option(help="The share: 0.1 unless given.")] = None,
    derived: Annotated[bool, Option("--derived", help="Hold out what `import` derived.")] = False,
    max_depth: Annotated[int | None, Option(help="The deepest proof: 1 unless given.")] = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Hold out facts that provably follow from the rest."""
    check_free(out, force)
    made = entailed.split(
        graph,
        constraints=constraints or (),
        relations=relations or (),
        keep=keep or (),
        held_out=held_out,
        derived=derived,
        max_depth=max_depth,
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
    split: options.SplitFolder,
    style: Annotated[str, Option(help="next-state or compositional.")],
    out: Annotated[Path, Option(metavar="FILE.jsonl", help="The corpus to write.")],
    length: Annotated[int, Option(help="The most steps in a sentence.")] = 2,
    templates: options.TemplateFile = None,
    no_shortcuts: Annotated[
        bool, Option("--no-shortcuts", help="Drop the paths that span a held-out fact.")
    ] = False,
    max_paths: Annotated[int, Option(help="Sample a length with more paths.")] = MAX_PATHS,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Write the paths through the training facts as sentences."""
    entailed.phrase(
        split,
        style=style,
        out=out,
        length=length,
        templates=templates,
        no_shortcuts=no_shortcuts,
        max_paths=max_paths,
        seed=seed,
        force=force,
    )
