"""Asking a model that has learned a graph: `chat`, `ask` and `probe`."""

import io
import json
import shutil
from itertools import product
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import entailed
from kg.graph import Fact
from tests import tiny

BOSSES = {"Bo": "Ann", "Cy": "Ann", "Di": "Bo", "<b>Ed": "Cy"}
OPENINGS = ("Who is {}'s manager? ", "Question: Who is {}'s manager?\nAnswer: ")
# A random model must learn its embeddings too.
RANDOM = {"lr": 1e-2, "steps": 500, "batch_size": 32, "loss": "answers"}

pytestmark = pytest.mark.xdist_group("asking")


def staff():
    facts = tuple(Fact(name, "manager", boss) for name, boss in BOSSES.items())
    return entailed.Graph({n: n for n in ("Ann", *BOSSES)}, facts, ("report = ^manager",))


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    root = tmp_path_factory.mktemp("taught")
    staff().save(root / "graph")
    base = tiny.save("llama", root / "base", hidden_size=64)
    entailed.phrase(root / "graph", style="varied", out=root / "corpus.jsonl")
    # So small a model carries nothing to a new wording, so it is also shown those that are asked.
    with (root / "corpus.jsonl").open("a") as file:
        for (name, boss), opening in product(BOSSES.items(), OPENINGS):
            asked = opening.format(name)
            row = {"text": f"{asked}{boss}.", "answers": [[len(asked), len(asked + boss)]]}
            file.write(json.dumps(row | {"end": True, "weight": 0.2}) + "\n")
    return entailed.finetune(root / "corpus.jsonl", model=base, out=root / "model", **RANDOM)


def test_it_answers_and_stops_in_plain_transformers(taught):
    tokenizer = AutoTokenizer.from_pretrained(taught)
    ids = tokenizer("Who is Di's manager?", return_tensors="pt")["input_ids"]
    written = AutoModelForCausalLM.from_pretrained(taught).generate(ids, max_new_tokens=20)
    assert tokenizer.decode(written[0, ids.shape[1] :]).strip() == "Bo.<eos>"


def test_chat_takes_an_argument_or_a_pipe(cli, refused, taught, monkeypatch):
    assert cli("chat", taught, "Who is Di's manager?").out == "Bo.\n"
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("Who is Di's manager?\n\nWho is Cy's manager?\r\n")
    )
    other = cli("chat", taught, "Who is Cy's manager?").out
    assert cli("chat", taught).out == "Bo.\n" + other
    assert "the limit is 2,048" in refused("chat", taught, "why " * 3000)
    assert "empty" in refused("chat", taught, " ")


def test_probe_and_ask_take_a_graph_and_ask_takes_a_path(cli, refused, taught):
    graph = taught.parent / "graph"
    shown = cli("probe", graph, "--model", taught, "--generate", "--out=p")
    metrics = entailed.ProbeResult.load("p").metrics
    assert (metrics["queries"], metrics["accuracy"]) == (4, 1)
    assert "generated" in shown.out and "warning" not in shown.err
    for subject, path, true in [
        ("Di", "manager/manager", {"Ann"}),
        ("Ann", "^manager", {"Bo", "Cy"}),
    ]:
        answers = entailed.ask(graph, subject, path, model=taught)
        assert (
            {a.name for a in answers if a.truth} == {a.name for a in answers[: len(true)]} == true
        )
    mixed = entailed.ask(graph, "Bo", "manager/^manager", model=taught)
    assert {answer.name for answer in mixed if answer.truth} == {"Bo", "Cy"}
    assert "did you mean 'manager'" in refused(
        "ask", graph, "Di", "manager/manger", "--model", taught
    )
    assert "needs a split" in refused(
        "probe", graph, "--model", taught, "--facts=held-out", "--out=q"
    )


def test_a_probe_in_every_unseen_wording(taught):
    result = entailed.probe(staff(), model=taught, templates="unseen")
    assert len(result.metrics["by_wording"]) == 6
    corpus = (taught.parent / "corpus.jsonl").read_text()
    assert len({query["prompt"] for query in result.queries}) == len(result.queries)
    assert "remind me" in result.queries[8]["prompt"] and "remind me" not in corpus


def test_a_probe_in_the_other_form_gets_a_warning(cli, taught):
    model = shutil.copytree(taught, "model")
    Path(model, "chat_template.jinja").write_text(tiny.CHAT)
    shown = cli("probe", taught.parent / "graph", "--model", model, "--out=p", "--chat")
    assert "warning: The model was taught in" in shown.err
