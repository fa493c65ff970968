import json
import random
import shlex
from itertools import product
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given

import entailed
from entailed import Split
from kg.constraints import compile_rules, parse, spell
from kg.index import Index, Step
from probes.queries import Candidates
from tests import plain
from tests.kg.test_constraints import functions, graph_of, graphs, world


def mined(graph, **options):
    return [found["constraint"] for found in entailed.constraints(graph, **options)]


def torus(moves):
    cells = list(product(range(11), range(13)))
    ends = {
        name: [cells.index(((x + dx) % 11, (y + dy) % 13)) for x, y in cells]
        for name, (dx, dy) in moves.items()
    }
    return graph_of(functions(**ends))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("A/B = 1", {"A/B = 1", "B/A = 1"}),
        ("A/B = C", {"A/B = C"}),
        ("A/A/A = 1", {"A/A/A = 1"}),
        ("A = B", {"A = B"}),
    ],
)
def test_a_world_gives_its_constraint_and_nothing_that_follows_from_it(kind, expected):
    assert set(mined(world(kind, 99, random.Random(1)), min_share=0.9)) == expected


def test_commutativity_converse_and_symmetry():
    assert mined(torus({"F": (1, 0), "R": (0, 1)})) == ["F/R = R/F"]
    found = mined(torus({"F": (1, 0), "B": (-1, 0), "R": (0, 1), "L": (0, -1)}))
    assert found[:4] == ["B/F = 1", "F/B = 1", "L/R = 1", "R/L = 1"]
    assert {"B/L = L/B"} <= set(found[4:]) < {f"{a}/{b} = {b}/{a}" for a in "BF" for b in "LR"}
    assert mined(entailed.world("family", entities=99), min_share=0.9) == ["child = ^parent"]
    ring = [(str(n), "near", str((n + d) % 30)) for n in range(30) for d in (1, -1)]
    assert mined(graph_of(ring)) == ["near = ^near"]


@given(graphs())
def test_shares_equal_a_plain_count(graph):
    for found in entailed.constraints(graph, min_share=0.3):
        rules = compile_rules([parse(found["constraint"])], Index(graph.facts), graph.entities)
        firings = {
            (body, (start, relation, end))
            for body, relation, *_ in rules
            for start in graph.entities
            for end in plain.walks(graph.facts, start, body)
        }
        confirmed = sum(fact in graph.facts for _, fact in firings)
        shares = [
            fmean(fact in graph.facts for own, fact in firings if (own, fact[1]) == rule)
            for rule in {(body, fact[1]) for body, fact in firings}
        ]
        assert (found["support"], found["share"]) == (confirmed, pytest.approx(min(shares)))


def test_odd_names_are_spelt_so_that_they_parse():
    steps = tuple(Step(name, True) for name in ("1", "a/b", 'say "x"', "a->b", "two words"))
    made = spell(steps, (), True)
    assert parse(made.text) == made


def test_a_constraint_that_mostly_holds_is_printed_ready_for_split(cli):
    rows = [f"{n},boss,{n + 100}" for n in range(10)] + [f"{n + 100},leads,{n}" for n in range(8)]
    Path("t").write_text("\n".join([*rows, "100,leads,9"]))
    cli("import", "t", "--out", "g")
    assert json.loads(cli("constraints", "g", "--json").out) == [
        {"constraint": "^leads -> boss", "share": 8 / 9, "support": 8},
        {"constraint": "boss = ^leads", "share": 8 / 10, "support": 16},
    ]
    flags = shlex.split(cli("constraints", "g").out.splitlines()[2])[2:]
    cli("split", "g", *flags, "--relation", "leads", "--held-out", 1, "--out", "s")
    assert {fact.object for fact in Split.load("s").held_out} == set("01234567")


def test_an_audit_recovers_a_splits_depths(cli):
    split = entailed.split(
        torus({"F": (1, 0), "R": (0, 1)}), constraints="F/R = R/F", held_out=0.4, max_depth=4
    )
    split.save("s")
    found = json.loads(cli("audit", "s/train.tsv", "s/held_out.tsv", "--json", "--out", "a").out)
    assert (
        found["test"] == found["entailed"] == len(split.held_out) == sum(found["by_depth"].values())
    )
    assert len(found["by_depth"]) > 2 and found["by_constraint"] == {"F/R = R/F": found["test"]}
    assert Split.load("a").held_out == split.held_out


def test_an_audited_split_still_filters_the_facts_it_does_not_ask(cli, study):
    for name, text in {
        "train": "a,p,b\nc,p,d\nx,p,c",
        "test": "b,c,a\nb,c,x\na,p,b",
        "valid": "b,c,d",
    }.items():
        Path(name).write_text(text)
    shown = cli(
        "audit", "train", "test", "--valid", "valid", "--constraint", "c = ^p", "--out", "s"
    ).out
    assert "At least 1 of 3" in shown and "Another 1 are training facts" in shown
    split = Split.load("s")
    assert split.held_out == {("b", "c", "a"): 1} and len(split.other) == 2
    assert Candidates(split, False).count(*split.held_out) == 3
    assert entailed.probe("s", model=study.base).queries[0]["candidates"] == 3


def test_codex(shared_data):
    folder = shared_data / "codex-s"
    found = entailed.audit(folder / "train.tsv", folder / "test.tsv", constraints="P530 = ^P530")
    train, test = (
        {tuple(x.split()) for x in (folder / n).read_text().splitlines()}
        for n in ("train.tsv", "test.tsv")
    )
    assert found.split.held_out.keys() == {
        (s, r, o) for s, r, o in test if r == "P530" and (o, r, s) in train
    }


def test_a_rule_that_always_holds_is_not_hidden_by_a_false_one(cli, refused):
    parents = ["Cy,father,Al", "Di,father,Al", "Ed,father,Bo", "Cy,mother,Ann", "Ed,mother,Bea"]
    children = [",child,".join(row.split(",")[::-2]) for row in parents]
    Path("f.csv").write_text("\n".join(["subject,relation,object", *parents, *children]))
    cli("import", "f.csv", "--out=g")
    shares = {each["constraint"]: each["share"] for each in entailed.constraints("g")}
    assert shares["^father -> child"] == 1 and shares["child = ^father"] == 0.6
    line = refused("split", "g", "--constraint=child = ^father", "--held-out=0.5", "--out=s")
    assert "would give Cy a second father (Al and Ann)" in line
    said = cli("split", "g", "--constraint=^father -> child", "--held-out=0.3", "--out=s").out
    assert "^father -> child holds in 100.0% of 3 cases" in said
    cli("export", "s", "--format=hf", "--out=d")
    assert "| `^father -> child` | 3 | 100.0% |" in Path("d/README.md").read_text()
