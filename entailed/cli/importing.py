"""The commands that make a graph, and that study its constraints."""

import json
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import entailed
from entailed.api.sources import paths_of
from entailed.cli import options
from entailed.display import percent, say, show_table
from kg.graph import GRAPH, Graph
from kg.settings import FileSettings
from kg.split import SPLIT, Split
from phrasing.sentences.phrasebook import Phrasebook
from synthetic.worlds import WORLDS

app = Typer()
extract = Typer(no_args_is_help=True, help="Make a graph from Wikidata, or any SPARQL endpoint.")

GraphOut = Annotated[Path, Option(metavar="GRAPH", help="The folder to write.")]
Labels = Annotated[Path | None, Option(metavar="FILE", help="A table of ids and names.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="A,B,C", help="The subject, relation and object columns, by name or number."),
]
Rename = Annotated[bool, Option("--rename", help="Invent a name for each entity.")]
Contact = Annotated[
    str | None,
    Option(help="Your e-mail address or URL, which Wikidata requires: ENTAILED_CONTACT."),
]
Refresh = Annotated[bool, Option("--refresh", help="Ask again, rather than use cached replies.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _save(graph: Graph, out: Path, force: bool) -> None:
    graph.save(out, force=force)
    facts = Counter(fact.relation for fact in graph.facts)
    derived = Counter(fact.relation for fact in graph.derived)
    say(f"Wrote {len(graph.entities):,} entities and {len(graph.facts):,} facts to {out}.")
    links = graph.source.get("links")
    examples = _examples(graph) if links else {}
    for relation, count in facts.most_common(None if links else 20):
        how_many = _links_and_values(links[relation], count) if links else f"{count:,}"
        how_many += f" ({derived[relation]:,} derived)" if relation in derived else ""
        say(f"  {relation}: {how_many}" + (f". {examples[relation]}" if links else ""))
    for what, count in graph.source.get("counts", {}).items():
        say(f"{what[0].upper()}{what[1:]}: {count:,}")


def _links_and_values(links: int, count: int) -> str:
    kinds = (("link", links), ("value", count - links))
    return " and ".join(f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in kinds if n)


def _examples(graph: Graph) -> dict[str, str]:
    """A sentence for each relation."""
    wording = Phrasebook.of_graph(Split.whole(graph)).templates
    first = {fact.relation: fact for fact in reversed(graph.facts)}
    ends = {r: (graph.entities[f.subject], graph.entities[f.object]) for r, f in first.items()}
    return {r: wording.statements(r)[-1].fill(ends[r]).text.strip() for r in first}


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    return options.passed(arguments, "out", "force", "as_json")


@app.command("import")
@options.flags(FileSettings, "Reading")
def import_(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="FILE...", help=f"Tables, RDF, SPARQL results, GEDCOM, {options.OR_SAMPLE}."
        ),
    ],
    out: GraphOut,
    seed: options.Seed = 0,
    force: options.Force = False,
    **more: Any,
) -> None:
    """Make a graph from files, and add what its constraints imply."""
    GRAPH.check(out, force, paths_of(paths, more))
    _save(entailed.import_graph(**_keywords(locals())), out, force)


@app.command()
def world(
    shape: Annotated[str, Argument(help=", ".join(WORLDS))],
    out: GraphOut,
    entities: Annotated[int, Option("--entities", "--states", help="How many states.")] = 512,
    children: Annotated[
        float | None, Option(help="Mean children of a parent: 2.5 unless given; 1 is a line.")
    ] = None,
    period: Annotated[int | None, Option(help="Of periodicity: 3 unless given.")] = None,
    beta: Annotated[
        float | None, Option(help="Of branching, a second child's chance: 0.5 unless given.")
    ] = None,
    tokenizer: options.Tokenizer = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Generate a world, with invented names."""
    GRAPH.check(out, force)
    _save(entailed.world(**_keywords(locals())), out, force)


@app.command()
def room(
    out: GraphOut,
    source: Annotated[str, Argument(help="pybullet, ai2thor or a folder of frames.")] = "pybullet",
    side: Annotated[int | None, Option(help="Cells each way: 20 unless given.")] = None,
    pixels: Annotated[int, Option(help="The side of a frame.")] = 64,
    scene: Annotated[str | None, Option(help="Of AI2-THOR: FloorPlan212 unless given.")] = None,
    headless: Annotated[
        bool, Option("--headless", help="Run AI2-THOR with no display (CloudRendering).")
    ] = False,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Make a graph of positions and moves, with a first-person frame for each position."""
    graph = entailed.room(**options.passed(locals()))
    say(f"Wrote {len(graph.entities):,} positions and {len(graph.facts):,} moves to {out}.")


@extract.command(epilog="Example: entailed extract wikidata family --entities 64 --out graph")
def wikidata(
    kind: Annotated[str, Argument(metavar="succession|family", help="The kind of graph.")],
    out: GraphOut,
    root: Annotated[str | None, Option(metavar="QID", help="Where the family starts.")] = None,
    offices: Annotated[
        list[str] | None, Option("--office", metavar="QID", help="An office. Repeatable.")
    ] = None,
    entities: Annotated[int, Option(help="How many people.")] = 512,
    endpoint: Annotated[str | None, Option(metavar="URL", help="Another query service.")] = None,
    contact: Contact = None,
    refresh: Refresh = False,
    rename: Rename = False,
    tokenizer: options.Tokenizer = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Fetch chains of office holders, or a connected family. Repeat the command to resume."""
    GRAPH.check(out, force)
    _save(entailed.extract_wikidata(**_keywords(locals())), out, force)


@extract.command(epilog="Example: entailed extract sparql query.rq --endpoint URL --out graph")
@options.flags(
    FileSettings, "Reading the rows", without=["sheet", "hidden", "separator", "max_bytes"]
)
def sparql(
    query: Annotated[Path, Argument(metavar="QUERY.rq", help="Selects subject, relation, object.")],
    endpoint: Annotated[str, Option(metavar="URL", help="The query service.")],
    out: GraphOut,
    contact: Contact = None,
    refresh: Refresh = False,
    seed: options.Seed = 0,
    force: options.Force = False,
    **more: Any,
) -> None:
    """Make a graph from the rows of any SELECT query."""
    GRAPH.check(out, force, paths_of(query, more))
    _save(entailed.extract_sparql(**_keywords(locals())), out, force)


app.add_typer(extract, name="extract")


@app.command()
def constraints(
    graph: options.GraphFolder,
    min_share: Annotated[float, Option(help="The least share of cases that must hold.")] = 0.5,
    min_support: Annotated[
        int | None, Option(help="The fewest cases: 2 to 20, by the graph's size, unless given.")
    ] = None,
    limit: Annotated[int | None, Option(help="The most constraints: 200 unless given.")] = None,
    max_paths: Annotated[int | None, Option(help="The most paths of two relations.")] = None,
    as_json: Json = False,
) -> None:
    """Find the constraints that a graph obeys, ready for `split`."""
    found = entailed.constraints(**_keywords(locals()))
    if as_json:
        print(json.dumps(found, indent=2))
    elif not found:
        say(f"No constraint holds in {min_share:.0%} of its cases.")
    else:
        say(f"{'share':>6} {'support':>9}")
        for each in found:
            flag = f"--constraint {shlex.quote(each['constraint'])}"
            say(f"{percent(each['share']):>6} {each['support']:>9,}  {flag}")


@app.command()
def audit(
    train: Annotated[Path, Argument(metavar="TRAIN_FILE", help="Anything that `import` reads.")],
    test: Annotated[Path, Argument(metavar="TEST_FILE", help="The test facts.")],
    constraints: options.Constraints = None,
    min_share: Annotated[float, Option(help="Of the constraints mined if none is given.")] = 0.8,
    valid: Annotated[
        Path | None, Option(metavar="FILE", help="More true facts, for mining and filtering.")
    ] = None,
    labels: Labels = None,
    columns: Columns = None,
    out: Annotated[
        Path | None, Option(metavar="SPLIT", help="Write the entailed facts as a split to probe.")
    ] = None,
    as_json: Json = False,
    force: options.Force = False,
) -> None:
    """Tell which test facts follow from the training facts, by what, and at which depth."""
    if out:
        SPLIT.check(out, force, [train, test, valid, labels])
    found = entailed.audit(**_keywords(locals()))
    summary = found.summary
    if out:
        found.split.save(out, force=force)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    share = percent(summary["entailed"] / summary["test"])
    say(f"At least {summary['entailed']:,} of {summary['test']:,} test facts follow ({share}).")
    if summary["in_train"]:
        say(f"Another {summary['in_train']:,} are training facts themselves.")
    for depth, count in summary["by_depth"].items():
        say(f"  depth {depth}: {count:,}")
    if summary["entailed"]:
        show_table(
            ["last step of the proof", "facts", "share"],
            (
                [text, f"{count:,}", percent(summary["shares"].get(text))]
                for text, count in summary["by_constraint"].items()
            ),
        )
