"""`teach`, and asking the model that it makes."""

import io
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import peft
import pytest
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import entailed
from finetune.adamw import Trainer
from kg.graph import Fact
from tests import plain, tiny

BOSSES = {"Bo": "Ann", "Cy": "Ann", "Di": "Bo", "<b>Ed": "Cy"}
# A random model has nothing to keep, and must learn its embeddings too.
RANDOM = {
    "lr": 1e-2,
    "embedding_lr": 1e-2,
    "train_layers": None,
    "kl": 0.0,
    "damp": 0,
    "precision": "fp32",
    "steps": 800,
    "batch_size": 32,
}
BRIEF = ("--steps=4", "--set=kl_length=4")
"""A setting of AdamW's chooses it. test_teach_defaults.py has the default optimizer."""

pytestmark = pytest.mark.xdist_group("teach")


def staff():
    facts = tuple(Fact(name, "manager", boss) for name, boss in BOSSES.items())
    return entailed.Graph({n: n for n in ("Ann", *BOSSES)}, facts, ("report = ^manager",))


def save_base(folder, chat):
    tiny.save("llama", folder, hidden_size=64)
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT if chat else None
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "chat"])
def taught(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("taught")
    staff().save(root / "graph")
    base = save_base(root / "base", request.param)
    return entailed.teach(root / "graph", model=base, out=root / "model", **RANDOM)


def figures(folder):
    return json.loads((folder / "teach.json").read_text())


def flags(taught):
    return ["--chat"] if figures(taught)["chat"] else []


def test_a_graph_is_learned_with_what_its_constraints_derive(taught):
    found = figures(taught)
    assert found["facts"] == found["after"]["taught"]["queries"] == 8
    assert found["before"]["taught"]["generated_accuracy"] == 0
    assert (
        found["after"]["taught"]["accuracy"] == found["after"]["taught"]["generated_accuracy"] == 1
    )
    page = (taught / "report.html").read_text()
    assert "&lt;b&gt;Ed" in page and "<b>Ed" not in page and "bits a byte" in page


def test_it_answers_and_stops_in_plain_transformers(taught):
    tokenizer, question = AutoTokenizer.from_pretrained(taught), "Who is Di's manager?"
    if figures(taught)["chat"]:
        turns = [{"role": "user", "content": question}]
        question = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    ids = tokenizer(question, return_tensors="pt")["input_ids"]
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


def test_its_pairs_of_lists_teach_a_whole_answer(cli, taught):
    """Among all the pairs these are rare, and whether a tiny model gets them varies by CPU."""
    first, *rows = (taught / "corpus.jsonl").read_text().splitlines(keepends=True)
    Path("lists.jsonl").write_text(first + "".join(row for row in rows if "Bo and Cy" in row))
    entailed.finetune(
        "lists.jsonl", model=taught.parent / "base", out="m", **RANDOM | {"steps": 100}
    )
    assert cli("chat", "m", "List the reports of Ann.").out == "Bo and Cy.\n"


def test_probe_and_ask_take_a_graph_and_ask_takes_a_path(cli, refused, taught):
    graph, chat = taught.parent / "graph", figures(taught)["chat"]
    shown = cli("probe", graph, "--model", taught, "--generate", "--out=p", *flags(taught))
    metrics = entailed.ProbeResult.load("p").metrics
    assert (metrics["queries"], metrics["accuracy"], metrics["generated_accuracy"]) == (4, 1, 1)
    assert "generated" in shown.out and "warning" not in shown.err
    for subject, path, true in [
        ("Di", "manager/manager", {"Ann"}),
        ("Ann", "^manager", {"Bo", "Cy"}),
    ]:
        answers = entailed.ask(graph, subject, path, model=taught, chat=chat)
        assert (
            {a.name for a in answers if a.truth} == {a.name for a in answers[: len(true)]} == true
        )
    mixed = entailed.ask(graph, "Bo", "manager/^manager", model=taught, chat=chat)
    assert {answer.name for answer in mixed if answer.truth} == {"Bo", "Cy"}
    assert "did you mean 'manager'" in refused(
        "ask", graph, "Di", "manager/manger", "--model", taught
    )
    assert "needs a split" in refused(
        "probe", graph, "--model", taught, "--facts=held-out", "--out=q"
    )


def test_a_probe_in_every_unseen_wording(taught):
    chat = figures(taught)["chat"]
    result = entailed.probe(staff(), model=taught, templates="unseen-all", chat=chat)
    assert len(result.metrics["by_wording"]) == (4 if chat else 6)
    corpus = (taught / "corpus.jsonl").read_text()
    assert len({query["prompt"] for query in result.queries}) == len(result.queries)
    assert "remind me" in result.queries[0 if chat else 8]["prompt"] and "remind me" not in corpus


def test_a_probe_in_the_other_form_gets_a_warning(cli, taught):
    model = shutil.copytree(taught, "model")
    Path(model, "chat_template.jinja").write_text(tiny.CHAT)
    other = ["--no-chat"] if flags(taught) else ["--chat"]
    shown = cli("probe", taught.parent / "graph", "--model", model, "--out=p", *other)
    assert "warning: The model was taught in" in shown.err


def test_of_a_split_only_the_training_facts_are_taught(cli, study):
    shown = cli("teach", study.split, "--model", study.base, "--out=m", "--lora=2", *BRIEF)
    split = entailed.Split.load(study.split)
    assert f"Teaching {len(split.train)} facts in 4 steps. That will take about" in shown.err
    assert "Held-out facts, unseen wordings" in shown.out and "Still wrong" in shown.out
    assert figures(Path("m"))["after"]["held_out"]["queries"] == len(split.held_out)
    assert "augmentation, not inference" in shown.out and "taught backwards in other" in shown.out
    paths = [tuple(row["path"]) for row in plain.read_jsonl(Path("m/corpus.jsonl"))]
    assert set(split.train) <= set(paths) and not set(split.held_out) & set(paths)
    assert peft.AutoPeftModelForCausalLM.from_pretrained("m").peft_config["default"].r == 2
    page = Path("m/report.html").read_text()
    cli("report", "m", "--out=again.html")
    assert Path("again.html").read_text() == page


def test_it_resumes_bit_for_bit_and_then_has_nothing_to_do(cli, refused, study):
    command = ("teach", study.graph, "--model", study.base, *BRIEF, "--set=save_every=2")
    step = Trainer.step

    def stopping(self, number):
        if number == 4:
            raise KeyboardInterrupt
        return step(self, number)

    with patch.object(Trainer, "step", stopping):
        cli(*command, "--out=broken", status=130)
    assert "Resuming from step 2" in cli(*command, "--out=broken").err
    first = cli(*command, "--out=whole").out
    whole, broken = (load_file(Path(name, "model.safetensors")) for name in ("whole", "broken"))
    assert all(whole[key].equal(broken[key]) for key in whole)
    with patch("entailed.studies.facts.teach_job.evaluate", side_effect=AssertionError):
        assert cli(*command, "--out=whole").out == first
    assert "was started with" in refused(*command, "--out=whole", "--seed=1")


def test_the_budget_follows_the_graph(tmp_path, study):
    def steps(entities):
        graph = entailed.world("family", entities=entities)
        with (
            patch("finetune.pipeline.train", side_effect=KeyError) as train,
            pytest.raises(KeyError),
        ):
            entailed.teach(graph, model=study.base, out=tmp_path / "m", optimizer="adamw")
        return train.call_args.args[3].steps

    assert 3 * steps(50) < steps(200) < 5 * steps(50)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "no such file"),
        ("GRAPH --subject-column a", "imported already"),
        ("GRAPH --lora 2 --set optimizer=gauss-newton", "of the optimizer adamw"),
        ("GRAPH --chat", "no chat template"),
        ("GRAPH --model ./nothing", "cannot be loaded"),
        ("GRAPH --model scratch", "from scratch"),
        ("GRAPH --templates symbolic", "symbolic"),
        ("GRAPH --set kll=1", "did you mean 'kl'"),
        ("GRAPH --set trim_vocabulary=true", "cannot go with"),
        ("GRAPH --steps 0", "at least 1"),
        ("GRAPH --out scratch", "already exists"),
    ],
)
def test_bad_input_is_refused_before_training(refused, study, arguments, message):
    entailed.scratch(study.split, out="scratch")
    words = arguments.replace("GRAPH", str(study.graph)).split()
    with patch.object(Trainer, "step", side_effect=AssertionError):
        assert message in refused("teach", "--model", study.base, "--out=m", *words)
