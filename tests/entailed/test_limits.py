"""Past a limit there is a refusal, below it a result; and messages point to what was meant."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import entailed
from entailed import Graph, InputError
from kg import closure
from kg.constraints import compile_rules, parse
from kg.graph import Fact
from kg.index import Index
from kg.reachability import implies_more_than
from tests import plain

CONSTRAINTS = ["a/a -> a", "^a/a -> b", "b = ^a", "a -> c", "a/c -> c", "c/b -> c", "a -> ^a"]
nodes = st.sampled_from("pqrstu")


def rules_of(texts, facts):
    return compile_rules(map(parse, texts), Index(facts), {})


@given(
    st.sets(st.builds(Fact, nodes, st.sampled_from("ab"), nodes), min_size=1, max_size=8),
    st.sets(st.sampled_from(CONSTRAINTS), min_size=1, max_size=3),
)
def test_the_quick_bound_never_refuses_what_is_within_the_limit(facts, texts):
    derived = plain.depths(facts, [*map(parse, texts)], facts, within=False)
    assert not implies_more_than(facts, rules_of(texts, facts), len(derived))


@pytest.mark.parametrize(
    "texts",
    [
        ["a/a -> a"],
        ["a -> c", "a/c -> c"],
        ["a -> c", "c/a -> c"],
        ["a -> ^a", "a/a -> a"],
        ["b/^b -> c"],
    ],
)
def test_the_quick_bound_is_exact_for_chains_cliques_and_hubs(texts):
    facts = [Fact(str(n), "a", str(n + 1)) for n in range(30)]
    facts += [Fact(str(n), "b", "hub") for n in range(30)]
    count = len(closure.close(facts, rules := rules_of(texts, facts)))
    assert implies_more_than(facts, rules, count - 1) and not implies_more_than(facts, rules, count)


def test_a_closure_past_the_limit_stops_early(monkeypatch):
    facts, added = [Fact(str(n), "a", str(n + 1)) for n in range(300)], []
    monkeypatch.setattr(closure, "_FORESEE", 100)
    monkeypatch.setattr(closure, "as_fact", lambda parts: added.append(0) or Fact(*parts))
    with pytest.raises(InputError, match="--max-derived"):
        closure.close(facts, rules_of(["a/a -> a"], facts), max_derived=40_000)
    assert len(added) < 2000


def test_a_proof_of_any_depth(cli):
    Path("train").write_text("0\tin\tX\n" + "".join(f"{n + 1}\tboss\t{n}\n" for n in range(1500)))
    Path("test").write_text("".join(f"{n + 1}\tin\tX\n" for n in range(1500)))
    shown = cli("audit", "train", "test", "--constraint=boss/in -> in", "--out=s").out
    assert "depth 1500: 1" in shown
    assert len(entailed.explain("s", "1500", "in", "X").splitlines()) == 3001


def test_long_paths(cli, refused, study):
    cycle = tuple(Fact(a, "r", b) for a, b in ("ab", "ba"))
    Graph({"a": "a", "b": "b"}, cycle).save("cycle")
    long = ("--style=compositional", "--out=c", "--max-length=1000000")
    assert "--max-hops" in refused("phrase", "cycle", *long, "--length=1000000")
    assert "--max-hops" in refused("phrase", study.graph, *long, "--length=32")
    cli("phrase", "cycle", *long, "--length=1100")
    assert len(plain.read_jsonl(Path("c"))[-1]["path"]) == 2201


def test_a_sweep_of_a_million(refused):
    values = json.dumps(list(range(1, 101)))
    sweeps = [f"--set=sweep.{key}={values}" for key in ("steps", "warmup", "batch_size")]
    assert "--max-jobs" in refused("run", "quickstart", "--dry-run", *sweeps)


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("import t.json --out g", "t.json", "[" * 100_000),
        ("import t.jsonl --out g", "t.jsonl", '{"a":' * 100_000),
        ("finetune t --model m --out o", "t", '{"text":' + "[" * 100_000),
        ("run t.toml", "t.toml", "a = " + "[" * 100_000),
        ("run t.toml", "t.toml", "a" + ".a" * 2000 + " = 1"),
    ],
    ids=range(5),
)
def test_deep_nesting(refused, command, name, text):
    Path(name).write_text(text)
    assert "nested too deeply" in refused(*command.split())


@pytest.mark.parametrize("command", ["probe", "teach"])
def test_a_name_of_40000_words(refused, study, command):
    Graph({"a": "word " * 40_000 + "end", "b": "b"}, (Fact("b", "r", "a"),)).save("g")
    assert "has over 1,0" in refused(command, "g", "--model", study.base, "--out=o")


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["import", "t", "--constraint=report = ^manger", "--out=g"], "manager"),
        (["import", "t", "--constraint=manager/manger -> grandboss", "--out=g"], "manager"),
        (["finetune", "t", "--model=m", "--out=o", "--set=learning_rate=1"], "lr"),
        (["run", "quickstart", "--set=train.learning_rate=1"], "train.lr"),
        (["run", "quickstart", "--set=epochs=1"], "steps"),
        (["train"], "finetune"),
        (["prob"], "probe"),
    ],
)
def test_a_slip_gets_a_suggestion(refused, words, meant):
    Path("t").write_text("a,manager,b\nb,manager,c\n")
    assert f"did you mean {meant!r}?" in refused(*words)
