"""The commands that make a graph, and that study its constraints."""

import json
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import entailed
from entailed.api.sources import paths_of
from entailed.cli import options
from entailed.display import percent, say, show_table
from kg.graph import GRAPH, Graph
from kg.split import SPLIT, Split
from phrasing.sentences.phrasebook import Phrasebook

app = Typer()
extract = Typer(no_args_is_help=True, help="Make a graph from Wikidata, or any SPARQL endpoint.")

GraphOut = Annotated[Path, Option(metavar="GRAPH", help="The folder to write.")]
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


@app.command("import")
@options.of(entailed.import_graph, "FILE...")
def import_(out: GraphOut, force: options.Force = False, **given: Any) -> None:
    GRAPH.check(out, force, paths_of(given["paths"], given))
    _save(entailed.import_graph(**given), out, force)


@app.command()
@options.of(entailed.world)
def world(out: GraphOut, force: options.Force = False, **given: Any) -> None:
    GRAPH.check(out, force)
    _save(entailed.world(**given), out, force)


@app.command()
@options.of(entailed.room)
def room(**given: Any) -> None:
    graph, out = entailed.room(**given), given["out"]
    say(f"Wrote {len(graph.entities):,} positions and {len(graph.facts):,} moves to {out}.")


@extract.command(epilog="Example: entailed extract wikidata family --entities 64 --out graph")
@options.of(entailed.extract_wikidata, "succession|family")
def wikidata(out: GraphOut, force: options.Force = False, **given: Any) -> None:
    """Fetch chains of office holders, or a connected family. Repeat the command to resume."""
    GRAPH.check(out, force)
    _save(entailed.extract_wikidata(**given), out, force)


@extract.command(epilog="Example: entailed extract sparql query.rq --endpoint URL --out graph")
@options.of(entailed.extract_sparql, "QUERY.rq")
def sparql(out: GraphOut, force: options.Force = False, **given: Any) -> None:
    GRAPH.check(out, force, paths_of(given["query"], given))
    _save(entailed.extract_sparql(**given), out, force)


app.add_typer(extract, name="extract")


@app.command()
@options.of(entailed.constraints, "GRAPH")
def constraints(as_json: Json = False, **given: Any) -> None:
    found = entailed.constraints(**given)
    if as_json:
        print(json.dumps(found, indent=2))
    elif not found:
        say(f"No constraint holds in {given.get('min_share', 0.5):.0%} of its cases.")
    else:
        say(f"{'share':>6} {'support':>9}")
        for each in found:
            flag = f"--constraint {shlex.quote(each['constraint'])}"
            say(f"{percent(each['share']):>6} {each['support']:>9,}  {flag}")


@app.command()
@options.of(entailed.audit, "TRAIN_FILE", "TEST_FILE")
def audit(
    out: Annotated[
        Path | None, Option(metavar="SPLIT", help="Write the entailed facts as a split to probe.")
    ] = None,
    as_json: Json = False,
    force: options.Force = False,
    **given: Any,
) -> None:
    if out:
        SPLIT.check(out, force, [given.get(key) for key in ("train", "test", "valid", "labels")])
    found = entailed.audit(**given)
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
